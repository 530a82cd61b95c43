//! TOML syntax, with fixes for the usual slips.

use toml_parser::lexer::TokenKind;
use toml_spanner::{Arena, Error, ErrorKind, Item, Table};

use super::reader::Reader;
use crate::Diagnostic;

/// Each costs up to 200 bytes while it is read. A hashed file of `sgx.trusted_files` takes eight.
const MAX_PARTS: usize = 2_000_000;

/// What walks the tree recurses, so the depth has a limit.
const MAX_DEPTH: usize = 80;

/// The document, or `None` once what keeps it from being read has been reported.
pub(super) fn parse<'a>(reader: &Reader<'a>, arena: &'a Arena) -> Option<Table<'a>> {
    let text = reader.text();
    let refuse = |offset, message: String, fix: &str| {
        reader.report(Diagnostic::error(&reader.locate(offset), "", message, fix));
        None
    };
    if has_too_many_parts(text) {
        let message = format!("it is over the limit of {MAX_PARTS} keys, values and brackets");
        return refuse(None, message, "shorten it; a list of files can name their directories");
    }
    let document = toml_spanner::parse_recoverable(text, arena);
    if document.has_errors() {
        report(reader, document.errors());
        return None;
    }
    match too_deep(document.table().as_item(), MAX_DEPTH) {
        Some(item) => {
            refuse(Some(item.span().range().start), "it nests too deep".into(), NEST_LESS)
        }
        None => Some(document.into_table()),
    }
}

const NEST_LESS: &str = "nest arrays, tables and dotted keys less than 80 deep";

fn has_too_many_parts(text: &str) -> bool {
    use TokenKind::*;
    let is_filling = |kind| {
        matches!(kind, Dot | Equals | Comma | Whitespace | Comment | Newline | Eof)
            || matches!(kind, RightSquareBracket | RightCurlyBracket)
    };
    let mut parts = toml_parser::Source::new(text).lex().filter(|token| !is_filling(token.kind()));
    text.len() > MAX_PARTS && parts.nth(MAX_PARTS).is_some()
}

/// The first item that lies more than `depth` levels beneath `item`.
fn too_deep<'a>(item: &'a Item<'a>, depth: usize) -> Option<&'a Item<'a>> {
    let entries = item.as_table().into_iter().flatten().map(|(_, value)| value);
    let mut children = entries.chain(item.as_array().into_iter().flatten());
    children
        .find_map(|child| depth.checked_sub(1).map_or(Some(child), |left| too_deep(child, left)))
}

fn report(reader: &Reader<'_>, errors: &[Error]) {
    const MAX_REPORTED: usize = 20;
    let text = reader.text();
    let mut lines = Vec::new();
    for error in errors {
        let offset = text.floor_char_boundary(error.span().range().start);
        let (location, line) = (reader.locate(Some(offset)), line_at(text, offset));
        let key = line.split_once('=').map(|(key, _)| key.trim());
        let key = key.filter(|key| key.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)));
        // The parser goes on at the next line, and finds fault with the rest of a broken array.
        let is_echo = !lines.is_empty() && key.is_none();
        if is_echo || lines.contains(&location.line) || lines.len() == MAX_REPORTED {
            continue;
        }
        lines.push(location.line);
        let message = format!("not valid TOML: {}", error.message(text));
        let column = 1 + text[..offset].chars().rev().take_while(|&c| c != '\n').count();
        let fix = fix(line, column, error.kind());
        reader.report(Diagnostic::error(&location, key.unwrap_or(""), message, fix));
    }
}

fn line_at(text: &str, offset: usize) -> &str {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    text[start..].lines().next().unwrap_or("")
}

/// It never quotes the line, which may hold a key or, once rendered, a variable's value.
fn fix(line: &str, column: usize, error: ErrorKind<'_>) -> String {
    use ErrorKind::*;
    let invisible =
        |c: &char| !c.is_ascii() && c.is_whitespace() || "\u{200b}\u{feff}".contains(*c);
    if matches!(error, OutOfRange { .. }) {
        NEST_LESS.into()
    } else if matches!(error, DuplicateKey { .. } | DuplicateTable { .. } | RedefineAsArray { .. })
    {
        "give each key once; entries of a list such as fs.mounts go in one array".into()
    } else if line.contains("{{") || line.contains("{%") {
        "this is a template: render it first, or end its name in .template".into()
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones (\")".into()
    } else if let Some(c) = line.chars().find(invisible) {
        format!("replace the invisible character U+{:04X} with a plain space", c as u32)
    } else if let Some(c) = line.chars().find(|&c| c.is_control() && c != '\t') {
        format!("remove the control character U+{:04X}; a terminal's colours leave these", c as u32)
    } else if matches!(error, InvalidEscape(_) | InvalidHexEscape(_) | InvalidEscapeValue(_)) {
        "write a backslash as \\\\, or put the string in single quotes".into()
    } else if matches!(error, Unexpected(_) | UnquotedString) && !line.contains(['"', '\'']) {
        "put the text in quotes: \"...\"".into()
    } else if line.trim().is_empty() {
        "check that each [, { and \" before this line is closed".into()
    } else {
        format!("check the quotes, commas and brackets up to column {column}")
    }
}
