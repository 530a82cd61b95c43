//! The command that runs the conformance suite.

use std::process::ExitCode;

use clap::Parser;
use sedge_tests::conformance::{self, Options};

fn main() -> ExitCode {
    match conformance::run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("sedge-conformance: {error:#}");
            ExitCode::from(2)
        }
    }
}
