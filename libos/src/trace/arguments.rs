//! A call's arguments as text, short enough that a pipe takes the whole line at once.

use core::fmt::{self, Write};
use core::ops::Range;

use smallvec::SmallVec;

use crate::base::abi::{Arg, Call, Hex, JsonArguments, Quoted, StringList};
use crate::base::config::LogFormat;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::syscall::{Parameter, Parameters, Support, Syscall};
use crate::vfs;
use crate::vfs::{File, Location};

/// How many bytes of a line all arguments may take, how many one may, and how many each still gets
/// when the room is used up.
const ROOM: usize = 2400;
const MOST: usize = 1200;
const LEAST: usize = 80;

/// The keys of the directories that a call's relative paths start from.
pub const DIRECTORY_KEYS: [&str; 2] = ["in", "second_in"];

/// Inputs are read before the call can change or unmap them.
pub(crate) struct Arguments<'a> {
    registers: &'a [u64; 6],
    parameters: Parameters,
    text: Text,
    parts: SmallVec<[Range<usize>; 6]>,
    /// Where each relative path starts.
    directories: SmallVec<[Range<usize>; 2]>,
    /// Variables often hold secrets, so their values show only on request.
    hides_environment: bool,
    /// What the call reads is such values.
    hides_output: bool,
}

struct Text {
    all: String,
    room: usize,
    format: LogFormat,
}

impl Text {
    /// Appends a value, cut to fit, and says where it is.
    fn push(&mut self, value: impl fmt::Display) -> Range<usize> {
        let start = self.all.len();
        let _ = write!(self.all, "{value}");
        let (limit, is_json) = match self.format {
            LogFormat::Text => (self.room.clamp(LEAST, MOST), false),
            LogFormat::Json => (self.room.clamp(LEAST, 2 * MOST), true),
        };
        if !is_json && self.all.len() - start <= limit {
            self.room = self.room.saturating_sub(self.all.len() - start);
            return start..self.all.len();
        }
        // JSON has each value twice, and escapes it again. The line has room for the rest.
        let cost = |byte: &u8| match byte {
            _ if !is_json => 1,
            b'"' | b'\\' => 4,
            _ => 2,
        };
        let mut used = 0;
        let is_over = |byte| {
            used += cost(byte);
            used > limit
        };
        if let Some(len) = self.all.as_bytes()[start..].iter().position(is_over) {
            cut(&mut self.all, start..start + len);
        }
        self.room = self.room.saturating_sub(used);
        start..self.all.len()
    }
}

/// Ends `text` within `kept`, and closes the quotes and brackets that are open there. Otherwise a
/// reader would take the next string for syntax.
fn cut(text: &mut String, kept: Range<usize>) {
    let (mut open, mut is_quoted) = (String::new(), false);
    let mut end = kept.start;
    while let Some(character) = text[end..].chars().next() {
        let len = match character {
            '\\' if text[end..].starts_with("\\x") => 4,
            '\\' => 2,
            _ => character.len_utf8(),
        };
        if end + len > kept.end || !text.is_char_boundary(end + len) {
            break;
        }
        match character {
            '"' => is_quoted = !is_quoted,
            '[' if !is_quoted => open.push(']'),
            '{' if !is_quoted => open.push('}'),
            '(' if !is_quoted => open.push(')'),
            ']' | '}' | ')' if !is_quoted => drop(open.pop()),
            _ => {}
        }
        end += len;
    }
    text.truncate(end);
    text.push_str(if is_quoted { "\"..." } else { "..." });
    text.extend(open.chars().rev());
}

/// Whether it is `/proc/PID/environ` or `/dev/sedge/environment`.
fn is_environment(file: &File) -> bool {
    let Location::Virtual(node) = file.operations().location() else { return false };
    node.path.ends_with(b"/environ") || node.path.ends_with(b"/sedge/environment")
}

fn parameters_of(call: Option<&Syscall>) -> Parameters {
    match call.filter(|call| !matches!(call.support, Support::Refused(..))) {
        Some(call) => call.parameters(),
        None => Parameters(["a0", "a1", "a2", "a3", "a4", "a5"].map(Parameter::of::<Hex>).into()),
    }
}

/// The keys that a call's arguments have in the JSON trace, in order.
pub fn parameter_names(number: u64) -> Vec<&'static str> {
    parameters_of(crate::dispatch::find(number)).0.iter().map(|parameter| parameter.name).collect()
}

impl<'a> Arguments<'a> {
    pub fn before(task: &Task, call: Option<&Syscall>, registers: &'a [u64; 6]) -> Self {
        let parameters = parameters_of(call);
        let format = task.config().log_format;
        let text = Text { all: String::with_capacity(512), room: ROOM, format };
        let hides_environment = !task.config().trace.shows_environment;
        let hides_output = hides_environment
            && parameters.0.first().is_some_and(|first| first.name == "fd")
            && task.file(Fd::from_register(registers[0])).is_ok_and(|file| is_environment(&file));
        let mut this = Self {
            registers,
            parameters,
            text,
            parts: SmallVec::new(),
            directories: SmallVec::new(),
            hides_environment,
            hides_output,
        };
        for index in 0..this.parameters.0.len() {
            if this.is_unused_mode(index) {
                break;
            }
            let part = this.render(index, None);
            this.parts.push(part);
            if let Some(directory) = this.start_of_path(task, index) {
                this.directories.push(this.text.push(Quoted(&directory)));
            }
        }
        this
    }

    /// An `open` that makes no file has whatever was in the register for a mode.
    fn is_unused_mode(&self, index: usize) -> bool {
        let flags = self.parts.last().map_or("", |part| &self.text.all[part.clone()]);
        self.parameters.0[index].name == "mode"
            && flags.starts_with("O_")
            && !flags.contains("O_CREAT")
            && !flags.contains("O_TMPFILE")
    }

    /// The directory that an argument starts from, if it is a relative path.
    fn start_of_path(&self, task: &Task, index: usize) -> Option<Vec<u8>> {
        let text = self.text.all[self.parts[index].clone()].strip_prefix('"')?;
        if text.starts_with(['/', '"'])
            || !matches!(self.parameters.0[index].name, "path" | "old" | "new")
        {
            return None;
        }
        let before =
            index.checked_sub(1).filter(|&at| self.parameters.0[at].name.ends_with("directory"));
        let directory = before.map_or(Fd::AT_FDCWD, |at| Fd::from_register(self.registers[at]));
        vfs::start(task, directory).and_then(|node| node.name(task)).ok()
    }

    pub fn after(&mut self, result: Result<u64>) {
        for index in 0..self.parts.len() {
            if self.parameters.0[index].is_output && !(self.hides_output && self.is_data(index)) {
                self.parts[index] = self.render(index, Some(result));
            }
        }
    }

    fn is_data(&self, index: usize) -> bool {
        matches!(self.parameters.0[index].name, "buffer" | "vector")
    }

    fn render(&mut self, index: usize, result: Option<Result<u64>>) -> Range<usize> {
        if self.hides_environment && self.parameters.0[index].name == "environment" {
            return self.text.push(StringList::from_register(self.registers[index]).names());
        }
        let call = Call { registers: self.registers, index, result };
        let show = self.parameters.0[index].show;
        self.text.push(fmt::from_fn(|f| show(&call, f)))
    }

    fn joined(&self, parts: &[Range<usize>], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        parts.iter().enumerate().try_for_each(|(index, part)| {
            f.write_str(if index == 0 { "" } else { ", " })?;
            f.write_str(&self.text.all[part.clone()])
        })
    }

    /// What follows a call that has relative paths.
    pub fn directories(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            if self.directories.is_empty() {
                return Ok(());
            }
            f.write_str(" (in ")?;
            self.joined(&self.directories, f)?;
            f.write_char(')')
        })
    }

    /// An object with each argument by name.
    pub fn json(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let mut json = JsonArguments::default();
            let arguments = self.parameters.0.iter().map(|it| it.name).zip(&self.parts);
            for (name, part) in arguments.chain(DIRECTORY_KEYS.into_iter().zip(&self.directories)) {
                json.add(name, &self.text.all[part.clone()]);
            }
            f.write_str(&json.finish())
        })
    }
}

impl fmt::Display for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.joined(&self.parts, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_splits_no_escape_and_closes_what_is_open() {
        let cut_at = |len| {
            let mut text = String::from(r#"[{a="x]\"\xffé"}, 12]"#);
            cut(&mut text, 0..len);
            text
        };
        assert_eq!(cut_at(8), r#"[{a="x]"...}]"#);
        assert_eq!(cut_at(12), r#"[{a="x]\""...}]"#);
        assert_eq!(cut_at(14), r#"[{a="x]\"\xff"...}]"#);
        assert_eq!(cut_at(20), r#"[{a="x]\"\xffé"}, 1...]"#);
    }
}
