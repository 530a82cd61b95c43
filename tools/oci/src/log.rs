//! Errors and warnings, in the shape in which engines read runc's.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FILE: OnceLock<(File, Format)> = OnceLock::new();

pub fn open(path: &Path, format: Format) -> Result<()> {
    let file = File::options().append(true).create(true).open(path);
    let file = file.with_context(|| format!("cannot open the log {path:?}"))?;
    FILE.get_or_init(|| (file, format));
    Ok(())
}

/// Returns whether there is a file.
fn to_file(level: &str, message: &str) -> bool {
    let Some((file, format)) = FILE.get() else { return false };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let line = match format {
        Format::Text => format!("time={time:?} level={level} msg={message:?}\n"),
        Format::Json => {
            format!("{}\n", serde_json::json!({ "level": level, "msg": message, "time": time }))
        }
    };
    let _ = (&*file).write_all(line.as_bytes());
    true
}

fn to_stderr(level: &str, message: &str) {
    let _ = std::io::stderr().write_all(format!("sedge-oci: {level}: {message}\n").as_bytes());
}

/// Stderr is the container's too, so a warning goes there only if it has no other place.
pub fn warn(message: impl std::fmt::Display) {
    let message = message.to_string();
    if !to_file("warning", &message) {
        to_stderr("warning", &message);
    }
}

pub fn error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    to_file("error", &message);
    to_stderr("error", &message);
}
