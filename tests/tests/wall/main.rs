//! The wall, the limits, faults and bad input. All that is aimed at is set up by the test itself.
//!
//! These tests need a host on which `sedge doctor` finds the wall whole.

mod faults;
mod lines;
mod random;
mod scene;
mod settings;
