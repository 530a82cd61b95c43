//! `sedge oci`, and a link named `sedge-oci`. Both hand over to the executable of that name.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use sedge_manifest::path::quote;

use crate::output::{FAILURE, Failed, cannot};

pub const PROGRAM: &str = "sedge-oci";

/// Returns only if it fails.
pub fn hand_over(arguments: &[OsString]) -> i32 {
    let own = std::env::current_exe().unwrap_or_default();
    let program = own.with_file_name(PROGRAM);
    let error = match program.canonicalize() {
        Ok(found) if found == own => ErrorKind::NotFound.into(),
        _ => Command::new(&program).args(arguments).exec(),
    };
    let failed = match error.kind() {
        ErrorKind::NotFound => Failed::Other(format!(
            "containers need {}, which is built with sedge and must be installed beside it",
            quote(&program)
        )),
        _ => cannot("run", &program, &error),
    };
    failed.report("sedge", FAILURE)
}
