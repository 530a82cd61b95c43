//! A manifest's text, from bytes as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::{Diagnostic, Location};

/// The largest manifest that is read. Hashes of whole trees make real ones of several megabytes.
pub const MAX_SOURCE_BYTES: usize = 32 << 20;

/// The text of a manifest or template, with `\n` line ends.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    text: String,
    /// For rendered text, the template's line behind each line. Otherwise empty.
    origins: Vec<u32>,
}

impl Source {
    /// Text that messages will call `name`.
    pub fn new(name: &str, text: impl Into<String>) -> Self {
        let mut text: String = text.into();
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        Self { name: name.into(), text, origins: Vec::new() }
    }

    /// Reads a file.
    pub fn open(path: &Path) -> Result<Self, Diagnostic> {
        let name = path.to_string_lossy();
        let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
        let expected = file.metadata().map_or(0, |about| about.len());
        Self::read_expecting(&name, file, expected)
    }

    /// Reads a stream to its end, or to the size limit.
    pub fn read(name: &str, reader: impl Read) -> Result<Self, Diagnostic> {
        Self::read_expecting(name, reader, 8192)
    }

    fn read_expecting(name: &str, reader: impl Read, len: u64) -> Result<Self, Diagnostic> {
        let mut reader = reader.take(MAX_SOURCE_BYTES as u64 + 1);
        let mut bytes = Vec::with_capacity(len.min(reader.limit()) as usize);
        reader.read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
        Self::decode(name, &bytes)
    }

    /// Decodes UTF-8, or what a byte order mark names.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let refuse = |line: usize, message: &str, fix: &str| {
            let location = Location { file: name.into(), line: line as u32 };
            Diagnostic::error(&location, "", message, fix)
        };
        let line_after = |good: &str| 1 + good.matches('\n').count();
        const RESAVE: &str = "save the file as UTF-8";
        if bytes.len() > MAX_SOURCE_BYTES {
            let message = format!("the file is over the limit of {} MiB", MAX_SOURCE_BYTES >> 20);
            return Err(refuse(0, &message, "check that this is the manifest, or shorten it"));
        }
        if bytes.starts_with(b"\x7fELF") {
            let fix = "give a manifest, or run a program without one: sedge exec -- PROGRAM";
            return Err(refuse(0, "this is a program, not a manifest", fix));
        }
        let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        if is_damaged {
            let good = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            let message = format!("this line is not {}", encoding.name());
            return Err(refuse(line_after(good), &message, RESAVE));
        }
        if let Some((good, _)) = text.split_once('\0') {
            return Err(refuse(line_after(good), "the file holds a NUL byte", RESAVE));
        }
        Ok(Self::new(name, text))
    }

    /// The name that messages use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that this template rendered to. `origins` has the template's line for each line.
    pub(crate) fn rendered(&self, text: String, origins: Vec<u32>) -> Self {
        Self { name: self.name.clone(), text, origins }
    }

    /// Where the user wrote the text's line `line`, counted from 1.
    pub(crate) fn locate(&self, line: usize) -> Location {
        let origin = line.checked_sub(1).and_then(|index| self.origins.get(index));
        Location { file: self.name.clone(), line: origin.copied().unwrap_or(line as u32) }
    }
}

fn unreadable(name: &str, error: &io::Error) -> Diagnostic {
    let message = format!("cannot read the file: {error}");
    Diagnostic::error(&Location::whole(name), "", message, "check its name and permissions")
}
