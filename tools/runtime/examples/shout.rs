//! Runs `tr` in one instance for each argument, all at once, and prints what each makes of it.
//!
//! With `sedge` in `PATH`: `cargo run --example shout -- one two`

use std::error::Error;
use std::io::Write;
use std::process::Stdio;

use sedge_runtime::Command;
use sedge_runtime::manifest::{ExecRequest, Manifest};

fn shout(text: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    let manifest = Manifest::for_exec(&ExecRequest::new("tr")?)?;
    let command = Command::new(manifest).args(["a-z", "A-Z"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    for notice in child.take_notices() {
        eprintln!("{notice}");
    }
    child.stdin.take().ok_or("no stdin")?.write_all(text.as_bytes())?;
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("tr has failed ({})", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let spawn = |text: String| std::thread::spawn(move || shout(&text));
    for thread in Vec::from_iter(std::env::args().skip(1).map(spawn)) {
        println!("{}", thread.join().expect("no thread panics")?);
    }
    Ok(())
}
