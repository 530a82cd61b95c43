//! Typed access to a TOML tree, which reports mistakes and notices the keys that nobody asked for.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use toml_spanner::{Item, Key, Value};

use super::unknown::{KnownKeys, UnknownKey};
use crate::diagnostic::nearest;
use crate::path::quote;
use crate::{Diagnostic, Located, Location, Severity, Source, units};

/// Findings of one severity past this many are counted, not shown.
const MAX_FINDINGS: usize = 100;

/// The longest array, or table of the user's own keys. Each entry costs memory until the launch.
const MAX_ENTRIES: usize = 500_000;

/// Lines are counted ahead for each block of this many bytes.
const BLOCK: usize = 128;

/// The state of one parse.
pub(super) struct Reader<'a> {
    source: &'a Source,
    /// The line on which each block starts.
    block_lines: Vec<usize>,
    /// By severity: the findings kept, and how many there were.
    findings: RefCell<[(Vec<Diagnostic>, usize); 3]>,
    known: RefCell<KnownKeys>,
    unknown: RefCell<Vec<UnknownKey>>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source) -> Self {
        let ends = source.text().as_bytes().chunks(BLOCK).scan(1, |line, block| {
            *line += line_ends(block);
            Some(*line)
        });
        Self {
            source,
            block_lines: [1].into_iter().chain(ends).collect(),
            findings: RefCell::default(),
            known: RefCell::default(),
            unknown: RefCell::default(),
        }
    }

    pub fn text(&self) -> &'a str {
        self.source.text()
    }

    pub fn root(&'a self, document: &'a toml_spanner::Table<'a>) -> Table<'a> {
        Table::new(self, String::new(), None, Some(document))
    }

    pub fn locate(&self, offset: Option<usize>) -> Location {
        let line = |offset: usize| {
            let in_block = &self.text().as_bytes()[offset - offset % BLOCK..offset];
            self.block_lines[offset / BLOCK] + line_ends(in_block)
        };
        self.source.locate(offset.map_or(0, line))
    }

    pub fn report(&self, diagnostic: Diagnostic) {
        let (kept, count) = &mut self.findings.borrow_mut()[diagnostic.severity as usize];
        *count += 1;
        if kept.len() < MAX_FINDINGS {
            kept.push(diagnostic);
        }
    }

    /// An unknown key is reported at the end, when all the keys that it may stand for are known.
    fn note_unknown(&self, key: impl FnOnce() -> UnknownKey) {
        let mut unknown = self.unknown.borrow_mut();
        if unknown.len() < MAX_FINDINGS {
            unknown.push(key());
        } else {
            self.findings.borrow_mut()[Severity::Error as usize].1 += 1;
        }
    }

    /// Every finding, in order of line, with those that have no line last.
    pub fn finish(&self) -> Vec<Diagnostic> {
        for key in self.unknown.take() {
            self.report(key.diagnose(&self.known.borrow()));
        }
        let mut all = Vec::new();
        for (mut kept, count) in self.findings.take() {
            if count > kept.len() {
                let message = format!("{} more are not shown", count - kept.len());
                let more = Diagnostic::error(&self.locate(None), "", message, "fix those above");
                kept.push(more.with_severity(kept[0].severity));
            }
            all.append(&mut kept);
        }
        all.sort_by_key(|found| found.location.line.wrapping_sub(1));
        all
    }
}

fn line_ends(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'\n').count()
}

fn start_of(key: &Key<'_>) -> usize {
    key.span.range().start
}

fn join(table: &str, name: &str) -> String {
    if table.is_empty() { name.into() } else { [table, name].join(".") }
}

/// A table with a fixed set of keys, which may be absent. When it is dropped, its keys that were
/// never asked for are unknown.
pub(super) struct Table<'a> {
    reader: &'a Reader<'a>,
    key: String,
    offset: Option<usize>,
    entries: Option<&'a toml_spanner::Table<'a>>,
    current: RefCell<Vec<&'static str>>,
    outdated: RefCell<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    fn new(
        reader: &'a Reader<'a>,
        key: String,
        offset: Option<usize>,
        entries: Option<&'a toml_spanner::Table<'a>>,
    ) -> Self {
        let (current, outdated) = Default::default();
        Self { reader, key, offset, entries, current, outdated }
    }

    fn lookup(&self, name: &str) -> Option<Node<'a>> {
        let (key, value) = self.entries?.get_key_value(name)?;
        Some(Node { reader: self.reader, key: join(&self.key, name), offset: start_of(key), value })
    }

    pub fn get(&self, name: &'static str) -> Option<Node<'a>> {
        self.current.borrow_mut().push(name);
        self.lookup(name)
    }

    /// An older key, which is accepted but never suggested.
    pub fn get_old(&self, name: &'static str) -> Option<Node<'a>> {
        self.outdated.borrow_mut().push(name);
        self.lookup(name)
    }

    /// A key, or else the older one of the same meaning.
    pub fn get_renamed(&self, name: &'static str, old: &'static str) -> Option<Node<'a>> {
        let old = self.get_old(old);
        old.iter().for_each(|old| old.outdated(format!("write {}", join(&self.key, name))));
        self.get(name).or(old)
    }

    /// A key that must be there.
    pub fn require(&self, name: &'static str, fix: &str) -> Option<Node<'a>> {
        let node = self.get(name);
        if node.is_none() && self.entries.is_some() {
            self.missing(name, fix);
        }
        node
    }

    pub fn missing(&self, name: &str, fix: &str) {
        let key = join(&self.key, name);
        self.reader.report(Diagnostic::error(&self.location(), key, "this key is required", fix));
    }

    pub fn table(&self, name: &'static str) -> Table<'a> {
        self.table_or_empty(name, self.get(name))
    }

    fn table_or_empty(&self, name: &str, node: Option<Node<'a>>) -> Table<'a> {
        match node {
            Some(node) => node.table(),
            None => Table::new(self.reader, join(&self.key, name), None, None),
        }
    }

    pub fn flag(&self, name: &'static str) -> Option<bool> {
        self.get(name)?.boolean()
    }

    /// The elements of an array, or none if it is absent.
    pub fn array(&self, name: &'static str) -> Vec<Node<'a>> {
        self.get(name).map_or_else(Vec::new, |node| node.array())
    }

    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Option<T> {
        self.get(name)?.choice(choices)
    }

    /// A table that only older manifests have.
    pub fn old_table(&self, name: &'static str) -> Table<'a> {
        self.table_or_empty(name, self.get_old(name))
    }

    /// Accepts keys that are older spellings with no effect.
    pub fn ignore_old(&self, names: &[&'static str]) {
        for node in names.iter().filter_map(|name| self.get_old(name)) {
            node.ignore("remove it: it has no effect");
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.lookup(name).is_some()
    }

    /// That of a key, or of the table if it lacks the key.
    pub fn location_of(&self, name: &str) -> Location {
        self.lookup(name).map_or_else(|| self.location(), |node| node.location())
    }

    pub fn report(&self, diagnostic: Diagnostic) {
        self.reader.report(diagnostic);
    }

    pub fn is_present(&self) -> bool {
        self.entries.is_some()
    }

    pub fn location(&self) -> Location {
        self.reader.locate(self.offset)
    }

    pub fn located<T>(&self, value: T) -> Located<T> {
        Located { value, location: self.location() }
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let (current, outdated) = (self.current.take(), self.outdated.take());
        for (key, value) in self.entries.into_iter().flatten() {
            let name = key.name;
            if !current.contains(&name) && !outdated.contains(&name) {
                self.reader.note_unknown(|| {
                    let location = self.reader.locate(Some(start_of(key)));
                    UnknownKey::new(&self.key, name, value, &current, location)
                });
            }
        }
        self.reader.known.borrow_mut().add(std::mem::take(&mut self.key), current);
    }
}

/// A value that is present. Each typed getter reports a mismatch and gives `None`.
pub(super) struct Node<'a> {
    reader: &'a Reader<'a>,
    key: String,
    offset: usize,
    pub value: &'a Item<'a>,
}

impl<'a> Node<'a> {
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn location(&self) -> Location {
        self.reader.locate(Some(self.offset))
    }

    pub fn located<T>(&self, value: T) -> Located<T> {
        Located { value, location: self.location() }
    }

    pub fn report(&self, severity: Severity, message: impl Into<String>, fix: impl Into<String>) {
        let diagnostic = Diagnostic::error(&self.location(), &self.key, message, fix);
        self.reader.report(diagnostic.with_severity(severity));
    }

    pub fn error(&self, message: impl Into<String>, fix: impl Into<String>) {
        self.report(Severity::Error, message, fix);
    }

    /// Reports an error in place of a value.
    pub fn reject<T>(&self, message: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.error(message, fix);
        None
    }

    pub fn outdated(&self, fix: impl Into<String>) {
        self.report(Severity::Note, "this is an older spelling", fix);
    }

    /// Accepts an older key that has no effect: one value, or a table with a made-up key for each.
    /// Nothing deeper, or a key that follows its `[table]` header by mistake would be lost in it.
    pub fn ignore(&self, fix: &str) {
        self.outdated(fix);
        let entries = if self.is_table() { self.entries() } else { Vec::new() };
        for (name, entry) in entries.iter().filter(|(_, entry)| entry.is_table()) {
            entry.error(
                "unknown key",
                format!("move {name} above the [table] header, or remove it"),
            );
        }
    }

    pub fn mismatch<T>(&self, expected: &str, fix: impl Into<String>) -> Option<T> {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.reject(format!("expected {expected}, but found {article} {found}"), fix)
    }

    pub fn table(&self) -> Table<'a> {
        let entries = self.value.as_table();
        let entries = entries.or_else(|| self.mismatch("a table", "write { key = value, ... }"));
        Table::new(self.reader, self.key.clone(), Some(self.offset), entries)
    }

    /// The entries of a table whose keys are the user's own, in written order.
    pub fn entries(&self) -> Vec<(&'a str, Node<'a>)> {
        let fix = || format!("write one line for each: {}.NAME = ...", self.key);
        let table = self.value.as_table().or_else(|| self.mismatch("a table", fix()));
        let table = table.filter(|table| self.is_short_enough(table.len()));
        let entry = |(key, value): &'a (Key<'a>, Item<'a>)| {
            (key.name, self.child(join(&self.key, key.name), start_of(key), value))
        };
        table.map_or(&[][..], |table| table.entries()).iter().map(entry).collect()
    }

    pub fn array(&self) -> Vec<Node<'a>> {
        let array = self.value.as_array();
        let array = array.or_else(|| self.mismatch("an array", "put it in brackets: [ ... ]"));
        let array = array.filter(|array| self.is_short_enough(array.len()));
        let element = |(index, value): (usize, &'a Item<'a>)| {
            self.child(format!("{}[{index}]", self.key), value.span().range().start, value)
        };
        array.map_or(&[][..], |array| array.as_slice()).iter().enumerate().map(element).collect()
    }

    fn is_short_enough(&self, len: usize) -> bool {
        if len > MAX_ENTRIES {
            let message = format!("it is over the limit of {MAX_ENTRIES} entries");
            self.error(message, "shorten it; a list of files can name their directories");
        }
        len <= MAX_ENTRIES
    }

    pub fn is_string(&self) -> bool {
        self.value.as_str().is_some()
    }

    pub fn is_table(&self) -> bool {
        self.value.as_table().is_some()
    }

    fn child(&self, key: String, offset: usize, value: &'a Item<'a>) -> Node<'a> {
        Node { reader: self.reader, key, offset, value }
    }

    pub fn string(&self) -> Option<&'a str> {
        match self.value.as_str() {
            Some(text) if text.contains('\0') => self.reject("it holds a NUL", "remove the NUL"),
            Some(text) => Some(text),
            None => self.mismatch("a string", "write one value in quotes: \"...\""),
        }
    }

    pub fn nonempty_string(&self) -> Option<&'a str> {
        match self.string()? {
            "" => self.reject("it is empty", "give it a value"),
            text => Some(text),
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.value.value() {
            Value::Boolean(value) => Some(*value),
            Value::Integer(number) if matches!(number.as_i128(), 0 | 1) => {
                let value = number.as_i128() == 1;
                self.outdated(format!("write {value}"));
                Some(value)
            }
            _ => self.mismatch("a boolean", "write true or false, without quotes"),
        }
    }

    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let Some(number) = self.value.as_i128() else {
            return self.mismatch("an integer", "write a whole number, without quotes");
        };
        T::try_from(number).ok().filter(|v| range.contains(v)).or_else(|| {
            let fix = format!("write a number from {} to {}", range.start(), range.end());
            self.reject(format!("{number} is out of range"), fix)
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let names = || choices.iter().map(|&(name, _)| name);
        let list = || names().map(quote).collect::<Vec<_>>().join(", ");
        let Some(text) = self.value.as_str() else {
            return self.mismatch("a string", format!("write one of {}", list()));
        };
        choices.iter().find(|&&(name, _)| name == text).map(|&(_, value)| value).or_else(|| {
            let fix = nearest(text, names()).map_or_else(|| "one of those".into(), quote);
            self.reject(format!("{} is not one of {}", quote(text), list()), format!("write {fix}"))
        })
    }

    pub fn size(&self) -> Option<u64> {
        let fix = |text: &str| match units::respell_size(text) {
            Some(right) => format!("write \"{right}\""),
            None => "write digits and at most one of K, M or G, as in \"512M\"".into(),
        };
        let Some(text) = self.value.as_str() else {
            let number = self.value.as_i128().map(|number| number.to_string()).unwrap_or_default();
            return self.mismatch("a size in quotes", fix(&number));
        };
        units::size(text)
            .or_else(|| self.reject(format!("{} is not a size", quote(text)), fix(text)))
    }

    pub fn nonzero_size(&self) -> Option<u64> {
        match self.size()? {
            0 => self.reject("the size is zero", "write a larger size, or remove the key"),
            size => Some(size),
        }
    }

    /// A URI that starts with one of `schemes`, as that scheme and a host path.
    pub fn uri(&self, schemes: &[&'static str]) -> Option<(&'static str, PathBuf)> {
        let text = self.string()?;
        let found = schemes.iter().find_map(|&scheme| Some((scheme, text.strip_prefix(scheme)?)));
        let Some((scheme, path)) = found else {
            let message = format!("{} does not start with {}", quote(text), schemes.join(" or "));
            let path = text.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
            let right = [schemes[0], path.map_or(text, |(_, path)| path)].concat();
            return self.reject(message, format!("write {}", quote(right)));
        };
        Some((scheme, if path.is_empty() { "." } else { path }.into()))
    }

    pub fn file_uri(&self) -> Option<PathBuf> {
        self.uri(&["file:"]).map(|(_, path)| path)
    }

    /// A host path that is written without `file:`.
    pub fn host_path(&self) -> Option<PathBuf> {
        let text = self.nonempty_string()?;
        match text.strip_prefix("file:") {
            Some(path) => {
                self.reject("this is a path, not a URI", format!("write {}", quote(path)))
            }
            None => Some(text.into()),
        }
    }

    /// `N` bytes in hex. The text is never shown, since it may be a key.
    pub fn hex<const N: usize>(&self) -> Option<[u8; N]> {
        units::hex(self.string()?).or_else(|| {
            let fix = format!("write exactly {} digits from 0-9 and a-f", 2 * N);
            self.reject(format!("it is not {N} bytes in hex"), fix)
        })
    }
}
