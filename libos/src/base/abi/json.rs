//! Turns what [`Show`](super::Show) writes into JSON values, so that a type says only once how it is shown.
//!
//! | Shown | JSON |
//! |---|---|
//! | `12`, `0x1f` | A number |
//! | `NULL` | `null` |
//! | `"text"`, and `@"name"` for one that begins with a NUL | A string |
//! | `[a, b]`, `~[a, b]` | An array, and `{"except": [a, b]}` |
//! | `{name=value}` | An object |
//! | Anything else, such as `O_RDONLY\|O_CLOEXEC` or the mode `0644` | A string |
//! | `...` | Nothing. It marks the value as cut. |
//!
//! Any text gives valid JSON, since `sedge explain` passes the lines of a stored trace through this.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt::Write;

use super::show::is_printable;

const DEEPEST: u32 = 16;

/// A JSON object with a call's arguments.
#[derive(Default)]
pub struct JsonArguments<'a> {
    json: String,
    cut: Vec<&'a str>,
}

impl<'a> JsonArguments<'a> {
    /// Adds the value that `shown` begins with, and returns what follows it. `name` needs no escaping.
    pub fn add<'t>(&mut self, name: &'a str, shown: &'t str) -> &'t str {
        let _ = write!(self.json, r#"{}"{name}":"#, if self.json.is_empty() { "" } else { "," });
        let mut decoder = Decoder { rest: shown, json: &mut self.json, is_cut: false };
        decoder.value(DEEPEST);
        self.cut.extend(decoder.is_cut.then_some(name));
        decoder.rest
    }

    /// The key `cut` names the arguments that are not whole, if there are any.
    pub fn finish(self) -> String {
        let Self { json, cut } = self;
        match cut[..] {
            [] => format!("{{{json}}}"),
            _ => format!(r#"{{{json},"cut":["{}"]}}"#, cut.join(r#"",""#)),
        }
    }
}

/// Appends one value.
pub(crate) fn append_json(json: &mut String, shown: &str) {
    Decoder { rest: shown, json, is_cut: false }.value(DEEPEST);
}

struct Decoder<'t, 'j> {
    rest: &'t str,
    json: &'j mut String,
    is_cut: bool,
}

impl<'t> Decoder<'t, '_> {
    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: u32) {
        if self.take("\"") {
            self.string(Vec::new());
        } else if self.take("@\"") {
            self.string(vec![0]);
        } else if depth > 0 && self.take("[") {
            self.members(['[', ']'], depth - 1);
        } else if depth > 0 && self.take("~[") {
            self.json.push_str(r#"{"except":"#);
            self.members(['[', ']'], depth - 1);
            self.json.push('}');
        } else if depth > 0 && self.take("{") {
            self.members(['{', '}'], depth - 1);
        } else {
            self.scalar();
        }
        while self.take(".") {
            self.is_cut = true;
        }
    }

    /// The items of a list or the fields of a struct, after the opening bracket.
    fn members(&mut self, [open, close]: [char; 2], depth: u32) {
        self.json.push(open);
        let mut separator = "";
        loop {
            self.rest = self.rest.trim_start_matches([',', ' ']);
            if self.rest.is_empty() || self.take("]") || self.take("}") || self.take(")") {
                return self.json.push(close);
            }
            let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let after_name = self.rest.trim_start_matches(is_in_name);
            let name = &self.rest[..self.rest.len() - after_name.len()];
            match after_name.strip_prefix('=') {
                Some(value) if open == '{' => {
                    let _ = write!(self.json, r#"{separator}"{name}":"#);
                    self.rest = value;
                }
                _ if open == '[' && !after_name.starts_with("...") => self.json.push_str(separator),
                _ => {
                    self.word();
                    self.is_cut = true;
                    continue;
                }
            }
            self.value(depth);
            separator = ",";
        }
    }

    /// All up to the end of a value. A macro such as `IOPRIO_PRIO_VALUE(a, b)` is one word.
    fn word(&mut self) -> &'t str {
        let mut open = 0_usize;
        let end = self.rest.bytes().position(|byte| {
            let is_end = open == 0 && matches!(byte, b',' | b']' | b'}' | b')');
            open = (open + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
            is_end
        });
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word
    }

    fn scalar(&mut self) {
        let word = self.word();
        let number = match word.as_bytes() {
            [b'0', b'x', ..] => i128::from_str_radix(&word[2..], 16).ok(),
            [b'0', _, ..] => None,
            _ => word.parse().ok(),
        };
        let is_cut = word.contains("...");
        self.is_cut |= is_cut;
        match number {
            Some(number) => write!(self.json, "{number}").unwrap_or(()),
            _ if is_cut || word == "NULL" => self.json.push_str("null"),
            _ => append_string(self.json, word.as_bytes()),
        }
    }

    /// What [`Quoted`](super::Quoted) has written, after the opening quote.
    fn string(&mut self, mut bytes: Vec<u8>) {
        while let Some(at) = self.rest.bytes().position(|byte| matches!(byte, b'"' | b'\\')) {
            let (plain, rest) = self.rest.split_at(at);
            bytes.extend_from_slice(plain.as_bytes());
            let code = || u8::from_str_radix(rest.get(2..4)?, 16).ok();
            let (byte, len) = match rest.as_bytes() {
                [b'"', ..] => {
                    self.rest = &rest[1..];
                    return append_string(self.json, &bytes);
                }
                [_, b'x', ..] if let Some(byte) = code() => (byte, 4),
                [_, b'n', ..] => (b'\n', 2),
                [_, b'r', ..] => (b'\r', 2),
                [_, b't', ..] => (b'\t', 2),
                [_, byte @ (b'"' | b'\\'), ..] => (*byte, 2),
                _ => (b'\\', 1),
            };
            bytes.push(byte);
            self.rest = &rest[len..];
        }
        (self.rest, self.is_cut) = ("", true);
        append_string(self.json, &bytes);
    }
}

/// In the string that a JSON reader gets, `\\` is a backslash and `\xNN` a byte that is not UTF-8.
fn append_string(json: &mut String, bytes: &[u8]) {
    json.push('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' => json.push_str(r#"\""#),
                '\\' => json.push_str(r"\\\\"),
                '\n' => json.push_str(r"\n"),
                '\r' => json.push_str(r"\r"),
                '\t' => json.push_str(r"\t"),
                _ if is_printable(character) => json.push(character),
                _ => (character.encode_utf16(&mut [0; 2]).iter())
                    .for_each(|unit| write!(json, r"\u{unit:04x}").unwrap_or(())),
            }
        }
        chunk.invalid().iter().for_each(|byte| write!(json, r"\\x{byte:02x}").unwrap_or(()));
    }
    json.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::abi::Quoted;

    fn json(shown: &str) -> String {
        let mut arguments = JsonArguments::default();
        assert_eq!(arguments.add("a", &format!("{shown}, 1)")), ", 1)");
        arguments.finish()
    }

    #[test]
    fn each_notation_has_its_value() {
        for (shown, value) in [
            ("-3", "-3"),
            ("0644", r#""0644""#),
            ("0xff", "255"),
            ("NULL", "null"),
            (r#""NULL""#, r#""NULL""#),
            ("S_IFREG|0644", r#""S_IFREG|0644""#),
            ("VALUE(A, 1)", r#""VALUE(A, 1)""#),
            ("~[SIGINT, SIGHUP]", r#"{"except":["SIGINT","SIGHUP"]}"#),
            (r#"[{a=::1, b=@"}"}, []]"#, r#"[{"a":"::1","b":"\u0000}"},[]]"#),
        ] {
            assert_eq!(json(shown), format!(r#"{{"a":{value}}}"#));
        }
    }

    #[test]
    fn what_is_cut_is_left_out_and_named() {
        for (shown, value) in [
            (r#""ab"..."#, r#""ab""#),
            ("[1, ...]", "[1]"),
            ("[1, 2...]", "[1]"),
            ("{a=1, b...}", r#"{"a":1}"#),
            ("[{a=1}...]", r#"[{"a":1}]"#),
            ("{a=O_R...}", r#"{"a":null}"#),
        ] {
            assert_eq!(json(shown), format!(r#"{{"a":{value},"cut":["a"]}}"#));
        }
    }

    #[test]
    fn only_backslashes_and_bytes_that_are_not_utf8_stay_escaped() {
        let bytes = ["é\"\n\u{2028}\\xff".as_bytes(), &[0xff]].concat();
        assert_eq!(json(&format!("{}", Quoted(&bytes))), r#"{"a":"é\"\n\u2028\\\\xff\\xff"}"#);
    }
}
