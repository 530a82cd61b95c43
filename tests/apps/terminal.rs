//! Interactive programs, typed at through a pseudo-terminal.

use std::time::Duration;

use anyhow::Result;
use sedge_tests::workload::{CTRL_C, CTRL_Z, Runner, Stage, Terminal};

pub fn python(runner: &Runner) -> Result<String> {
    const PROMPT: &str = ">>> ";
    let stage = Stage::of("python")?;
    let mut terminal = Terminal::start(runner.command(&stage, "python", &[])?)?;
    terminal.ask("", PROMPT)?;
    terminal.ask("import os; 6 * 7, os.isatty(0)\n", "(42, True)")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("print('busy'.upper()); exec('while True: pass')\n", "BUSY")?;
    terminal.ask(CTRL_C, "KeyboardInterrupt")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("half a line", "half a line")?;
    // Python misses a SIGINT that comes between echoing a key and waiting for the next.
    terminal.ask_every(Duration::from_secs(5), CTRL_C, "KeyboardInterrupt")?;
    terminal.ask("", PROMPT)?;
    terminal.leave("exit(3)\n")
}

pub fn bash(runner: &Runner) -> Result<String> {
    const PROMPT: &str = "ready> ";
    let stage = Stage::of("bash")?;
    stage.write("reader", "echo reading; read -r line; echo \"got $line\"")?;
    let mut terminal = Terminal::start(runner.command(&stage, "bash", &["--norc"])?)?;
    terminal.ask("PS1='ready''> '\n", PROMPT)?;

    terminal.ask("sh reader\n", "reading")?;
    terminal.ask(CTRL_Z, "Stopped")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("echo status $?\n", "status 148")?;
    terminal.ask("", PROMPT)?;
    // In the background, its read of the terminal stops it again.
    terminal.ask("bg; wait %1; echo status $?\n", "status 149")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("fg\n", "sh reader")?;
    terminal.ask("this\n", "got this")?;
    terminal.ask("", PROMPT)?;

    terminal.ask("echo waiting | cat - /dev/tty | sed -u 's/w/W/'\n", "Waiting")?;
    terminal.ask(CTRL_C, PROMPT)?;
    terminal.ask("echo status $?\n", "status 130")?;
    terminal.ask("", PROMPT)?;
    terminal.leave("exit 3\n")
}
