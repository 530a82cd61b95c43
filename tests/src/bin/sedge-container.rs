//! Runs a command as under Docker's defaults.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use clap::Parser;

/// Runs a command as pid 1 of a container like Docker's, with the host's files and network.
#[derive(Parser)]
#[command(name = "sedge-container")]
struct Options {
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    let words = Options::parse().command;
    match sedge_tests::in_container(Command::new(&words[0]).args(&words[1..])).status() {
        Ok(status) => ExitCode::from(status.code().unwrap_or(125) as u8),
        Err(error) => {
            let hint =
                if sedge_tests::can_make_containers() { "" } else { "; it needs namespaces" };
            eprintln!("sedge-container: cannot start {:?}: {error}{hint}", words[0]);
            ExitCode::from(125)
        }
    }
}
