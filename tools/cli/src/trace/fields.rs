//! The keys of a JSON line, as `docs/trace.md` lists them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Error,
    Warning,
    Debug,
    Trace,
}

#[derive(Default, Deserialize)]
pub struct Fields {
    /// A float would lose the nanoseconds.
    pub time: Option<Box<RawValue>>,
    pub pid: i32,
    pub tid: i32,
    pub exe: String,
    pub level: Level,
    pub message: String,
    pub event: Option<String>,
    pub syscall: Option<String>,
    #[serde(default)]
    pub args: Value,
    pub result: Option<i64>,
    pub errno: Option<String>,
    pub duration_ns: Option<u64>,
    pub status: Option<u8>,
    pub signal: Option<String>,
    pub path: Option<String>,
    pub source: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub overlay: bool,
    pub unsupported: Option<String>,
    pub allow: Option<String>,
}

/// The guest's bytes that a string stands for.
pub fn to_bytes(mut string: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = string.split_once('\\') {
        let code = rest.strip_prefix('x').and_then(|it| u8::from_str_radix(it.get(..2)?, 16).ok());
        bytes.extend(plain.bytes().chain([code.unwrap_or(b'\\')]));
        string = if code.is_some() { &rest[3..] } else { rest.strip_prefix('\\').unwrap_or(rest) };
    }
    bytes.extend(string.bytes());
    bytes
}

pub fn to_path(string: &str) -> PathBuf {
    OsString::from_vec(to_bytes(string)).into()
}
