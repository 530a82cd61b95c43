//! The `sedge` command.

mod check;
mod cli;
mod gramine;
mod launch;
mod load;
mod output;
mod run;

fn main() {
    std::process::exit(cli::main(std::env::args_os().collect()));
}
