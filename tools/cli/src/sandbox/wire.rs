//! The frames on a connection to the Python package, whose side is `tools/python/sedge/_wire.py`.
//!
//! A frame is a letter for its kind, its length in eight bytes from the lowest, and its content.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use sedge_runtime::Error;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value, json};

use crate::output::Failed;

/// From the client: JSON, which comes first.
pub const REQUEST: u8 = b'r';
/// From the client: bytes for stdin, or for a file. An empty frame closes stdin.
pub const INPUT: u8 = b'i';
/// From the client: one byte.
pub const SIGNAL: u8 = b's';
/// Empty, once a command runs.
pub const STARTED: u8 = b'b';
/// Also the content of a file, and a patch.
pub const STDOUT: u8 = b'o';
pub const STDERR: u8 = b'e';
/// The text of a warning.
pub const NOTICE: u8 = b'n';
/// JSON. Either of these ends an answer.
pub const DONE: u8 = b'd';
pub const FAILED: u8 = b'f';

/// What the client raises.
pub struct Failure {
    message: String,
    errno: Option<i32>,
    has_ended: bool,
}

pub type Answer<T = Value> = Result<T, Failure>;

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, errno: None, has_ended: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let errno =
            if let Error::Host { error, .. } = &error { error.raw_os_error() } else { None };
        let has_ended = matches!(error, Error::SandboxEnded(_));
        Self { message: error.to_string(), errno, has_ended }
    }
}

impl From<Failed> for Failure {
    fn from(failed: Failed) -> Self {
        match failed {
            Failed::Manifest(diagnostics) => Error::Manifest(diagnostics).into(),
            Failed::Other(message) => message.into(),
        }
    }
}

/// What comes before a frame's content.
pub fn head(kind: u8, content: &[u8]) -> [u8; 9] {
    let mut head = [kind; 9];
    head[1..].copy_from_slice(&(content.len() as u64).to_le_bytes());
    head
}

/// If the client has gone, its reader finds that out.
pub fn send(mut client: &UnixStream, kind: u8, content: &[u8]) {
    let _ = client.write_all(&head(kind, content)).and_then(|()| client.write_all(content));
}

pub fn answer(client: &UnixStream, notices: Vec<String>, answer: Answer) {
    notices.iter().for_each(|notice| send(client, NOTICE, notice.as_bytes()));
    let (kind, value) = match answer {
        Ok(value) => (DONE, value),
        Err(Failure { message, errno, has_ended }) => {
            (FAILED, json!({"message": message, "errno": errno, "has_ended": has_ended}))
        }
    };
    send(client, kind, value.to_string().as_bytes());
}

/// `None` once the client has shut its side down.
pub fn receive(mut client: &UnixStream) -> Option<(u8, Vec<u8>)> {
    let (mut head, mut content) = ([0; 9], Vec::new());
    client.read_exact(&mut head).ok()?;
    let [kind, len @ ..] = head;
    let len = u64::from_le_bytes(len);
    (client.take(len).read_to_end(&mut content).ok()? as u64 == len).then_some((kind, content))
}

pub fn expect(client: &UnixStream, kind: u8) -> Answer<Vec<u8>> {
    let frame = receive(client).filter(|frame| frame.0 == kind);
    Ok(frame.ok_or_else(|| String::from("the request has broken off"))?.1)
}

/// From the next request. An error names the field, and no place in a text that the user never saw.
pub fn settings<T: DeserializeOwned>(client: &UnixStream) -> Answer<T> {
    let text = expect(client, REQUEST)?;
    serde_path_to_error::deserialize(&mut Deserializer::from_slice(&text)).map_err(|error| {
        let message = error.to_string();
        message.rsplit_once(" at line ").map_or(&*message, |it| it.0).to_owned().into()
    })
}
