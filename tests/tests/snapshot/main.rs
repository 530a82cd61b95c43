//! Snapshots, taken and restored by an unprivileged user.

mod faults;
mod files;
mod format;
mod kinds;
mod owners;
mod random;
mod scene;
mod wall;
