//! Names what a test could not judge on this host.

use std::fmt::Display;
use std::io::Write;

/// Prints `not judged TEST: why`. The test goes on, or returns and passes.
pub fn not_judged(why: impl Display) {
    let line = format!("not judged {}: {why}\n", std::thread::current().name().unwrap_or("here"));
    // The test runner hides what `eprintln!` writes in a test that passes.
    std::io::stderr().write_all(line.as_bytes()).expect("stderr can be written");
}
