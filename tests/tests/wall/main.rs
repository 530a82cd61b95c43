//! The wall, the limits, faults and bad input. All that is aimed at is set up by the test itself.
//!
//! Each names what it cannot judge on a host that lacks a layer.

mod broker;
mod faults;
mod host;
mod line;
mod lines;
mod origins;
mod random;
mod scene;
mod settings;
mod tmpfs;
