//! Every failure here ends as one line for the user, so an error is an [`io::Error`] with that text.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sedge_manifest::path::quote;

/// Returns an error with this text.
macro_rules! fail {
    ($($text:tt)*) => { return Err(std::io::Error::other(format!($($text)*))) };
}
pub(crate) use fail;

pub trait Context<T>: Sized {
    /// Puts what was being done before the cause.
    fn context<S: Display>(self, what: impl FnOnce() -> S) -> io::Result<T>;

    fn cannot(self, verb: &str, path: &Path) -> io::Result<T> {
        self.context(|| format!("cannot {verb} {}", quote(path)))
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<S: Display>(self, what: impl FnOnce() -> S) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{}: {error}", what())))
    }
}

/// `None` for a file that is not there.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A path in an image, in quotes, and cut short if it is very long.
pub fn shown(path: &[u8]) -> String {
    let start = &path[..path.len().min(300)];
    quote(OsStr::from_bytes(start)) + if start.len() < path.len() { "..." } else { "" }
}
