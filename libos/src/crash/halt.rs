//! Holds the other threads while one writes a core file.

use crate::process::Subsystem;

#[derive(Default)]
pub(crate) struct Halted;

stateless!(Halted);

impl Subsystem for Halted {
    fn name() -> &'static str {
        "core dump"
    }
}
