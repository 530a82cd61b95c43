//! A guest among the jobs of the caller's shell, whose process groups it cannot name.

use std::process::Command;

use anyhow::Result;
use sedge_tests::sedge_binary;
use sedge_tests::workload::{CTRL_C, CTRL_Z, Terminal};

const OUTER: &str = "outer> ";
const INNER: &str = "inner> ";
/// An interactive shell for the guest. Its prompt is spelled so that an echo does not show it.
const SHELL: &str = "env PS1=inner\\>\\  bash --norc";

/// Runs `session` at an interactive shell, in which `$run` starts a program natively, and then under Sedge.
fn at_a_shell(session: impl Fn(&mut Terminal) -> Result<()>) {
    for run in ["env", &format!("{} exec --", sedge_binary().display())] {
        let mut shell = Command::new("bash");
        shell.args(["--norc", "--noediting"]).env("PS1", OUTER).env("HISTFILE", "").env("run", run);
        let mut terminal = Terminal::start(shell).unwrap();
        terminal.ask("set -b; echo $((6 * 7))\n", "42").unwrap();
        session(&mut terminal).unwrap_or_else(|error| panic!("with {run}: {error:#}"));
        terminal.leave("exit\n").unwrap();
    }
}

#[test]
fn a_guest_shares_the_terminal_with_its_pipeline() {
    at_a_shell(|terminal| {
        let reader = "sh -c 'read up; echo $up; read line </dev/tty; echo got $line; cat'";
        terminal
            .ask(&format!("$run sh -c 'echo $((2 * 50)); exec sleep 99' | {reader}\n"), "100")?;
        terminal.ask("this\n", "got this")?;
        terminal.ask(CTRL_C, OUTER)?;
        terminal.ask("echo ${PIPESTATUS[*]}\n", "130 130")
    });
}

#[test]
fn a_shell_in_the_background_waits_for_the_terminal() {
    at_a_shell(|terminal| {
        terminal.ask(&format!("$run {SHELL} &\n"), "Stopped")?;
        terminal.ask("fg\n", INNER)?;
        terminal.ask("sh -c 'echo $((2 * 50)); exec sleep 99'\n", "100")?;
        terminal.ask(CTRL_Z, "Stopped")?;
        terminal.ask("kill -9 %1; wait; suspend\n", OUTER)?;
        terminal.ask("fg\n", INNER)?;
        terminal.ask("echo $((3 * 50))\n", "150")?;
        terminal.ask("exit 7\n", OUTER)?;
        terminal.ask("echo status $?\n", "status 7")
    });
}

#[test]
fn a_shell_gives_the_terminal_back_to_the_scripts_around_it() {
    at_a_shell(|terminal| {
        let inside =
            format!("$run sh -c \"{SHELL}; echo \\$((3 * 50)); read a; echo inside \\$a\"");
        terminal.ask(&format!("sh -c '{inside}; read b; echo outside $b'\n"), INNER)?;
        // `exec` has the shell join the group that it came from.
        terminal.ask("exec sh -c 'echo $((2 * 50)); read c; echo last $c'\n", "100")?;
        terminal.ask("one\n", "last one")?;
        terminal.ask("", "150")?;
        terminal.ask("two\n", "inside two")?;
        terminal.ask("three\n", "outside three")
    });
}
