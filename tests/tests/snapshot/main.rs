//! Snapshots, taken and restored by an unprivileged user.

mod faults;
mod format;
mod kinds;
mod scene;
mod wall;
