//! Runs a script on a view of the working directory, and shows what it has changed there. Then a
//! copy of the sandbox removes every file, which touches neither the first nor the host.
//!
//! With `sedge` in `PATH`: `cargo run --example sandbox -- 'make test' [IMAGE]`

use std::error::Error;
use std::io::{Write, stderr, stdout};
use std::time::Duration;

use sedge_runtime::sandbox::{ForkSettings, Job, Sandbox, Settings, Stream};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let script = arguments.next().ok_or("give a script, and perhaps an image")?;
    let sandbox = Sandbox::start(&Settings {
        image: arguments.next(),
        cow: vec![".".into()],
        memory: Some("1G".into()),
        ..Settings::default()
    })?;

    let mut running = sandbox.spawn(Job::shell(script).timeout(Duration::from_secs(60)))?;
    running.stdin = None;
    while let Some((stream, bytes)) = running.read() {
        match stream {
            Stream::Stdout => stdout().write_all(bytes)?,
            Stream::Stderr => stderr().write_all(bytes)?,
        }
    }
    let finished = running.wait();
    sandbox.take_notices().iter().for_each(|notice| eprintln!("{notice}"));
    println!("{} ({:?})", finished.status, finished.reason);

    sandbox.write("note", b"hello")?;
    for overlay in sandbox.diff()? {
        overlay.changes.iter().for_each(|change| println!("{:?} differs", overlay.path_of(change)));
    }

    let copy = sandbox.fork(&ForkSettings::default())?;
    copy.run(Job::shell("rm -r ./*"))?;
    println!("the copy's note: {:?}", copy.read("note").map_err(|error| error.to_string()));
    println!("the first's note: {}", sandbox.read("note")?.escape_ascii());
    Ok(())
}
