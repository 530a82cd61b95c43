//! Gives a line of a text trace the fields that it would have in JSON.

use std::collections::HashMap;

use sedge_libos::{DIRECTORY_KEYS, JsonArguments};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value;

use super::fields::{Fields, Level};

pub struct Reader {
    /// The names of each syscall's arguments.
    parameters: HashMap<&'static str, Vec<&'static str>>,
}

/// Adds values with commas between them, and returns what follows their closing parenthesis.
fn add_all<'t>(
    json: &mut JsonArguments<'static>,
    names: &[&'static str],
    mut text: &'t str,
) -> Option<&'t str> {
    for name in names {
        if !text.starts_with(')') {
            text = json.add(name, text.strip_prefix(", ").unwrap_or(text));
        }
    }
    text.strip_prefix(')')
}

/// The first quoted string in `text`, and what follows it.
fn first_string(text: &str) -> Option<(String, &str)> {
    let mut json = JsonArguments::default();
    let rest = json.add("string", &text[text.find('"')?..]);
    let object: Value = serde_json::from_str(&json.finish()).ok()?;
    Some((object["string"].as_str()?.into(), rest))
}

impl Reader {
    pub fn new() -> Self {
        let calls = sedge_libos::syscalls();
        let parameters = calls.map(|call| (call.name, sedge_libos::parameter_names(call.number)));
        Self { parameters: parameters.collect() }
    }

    pub fn read(&self, line: &str) -> Option<Fields> {
        let mut fields = Fields::default();
        // What ends a process is written without a prefix, whatever the format.
        let message = if let Some(message) = line.strip_prefix("sedge: ") {
            fields.exe = "sedge".into();
            message.trim_start_matches("error: ")
        } else {
            let (pid, rest) = line.strip_prefix("[P")?.split_once(":T")?;
            let (tid, rest) = rest.split_once(':')?;
            let (exe, rest) = rest.split_once(']')?;
            let (level, message) = rest.strip_prefix(' ')?.split_once(": ")?;
            let level: Result<_, serde_json::Error> = Level::deserialize(level.into_deserializer());
            (fields.pid, fields.tid) = (pid.parse().ok()?, tid.parse().ok()?);
            (fields.exe, fields.level) = (exe.into(), level.ok()?);
            message
        };
        fields.event = match fields.level {
            Level::Trace => self.read_call(message, &mut fields),
            Level::Debug => read_debug(message, &mut fields),
            _ if let Some((_, exit)) =
                message.split_once("; it needs --allow ").filter(|_| fields.pid == 0) =>
            {
                fields.allow = Some(exit.into());
                Some("refusal")
            }
            Level::Warning | Level::Error => {
                fields.unsupported = message.strip_prefix("Unsupported ").map(String::from);
                fields.path = first_string(message).map(|(path, _)| path);
                fields.errno = message.contains("ENOENT").then(|| "ENOENT".into());
                None
            }
        }
        .map(String::from);
        Some(Fields { message: message.into(), ..fields })
    }

    /// Returns the kind of event.
    fn read_call(&self, message: &str, fields: &mut Fields) -> Option<&'static str> {
        let text = message.strip_prefix("---- ")?;
        let returned = text.strip_prefix("return from ");
        let (name, rest) = returned.unwrap_or(text).split_once('(')?;
        let unknown =
            || name.starts_with("syscall_").then(|| sedge_libos::parameter_names(u64::MAX));
        let (names, mut json) =
            (self.parameters.get(name).cloned().or_else(unknown)?, JsonArguments::default());
        let rest = add_all(&mut json, &names, rest)?;
        let (outcome, directories) = rest.split_once(" (in ").unwrap_or((rest, ")"));
        add_all(&mut json, &DIRECTORY_KEYS, directories)?;
        fields.syscall = Some(name.into());
        fields.args = serde_json::from_str(&json.finish()).ok()?;
        let Some(outcome) = outcome.strip_prefix(" = ") else {
            return outcome.starts_with(" ...").then_some("enter");
        };
        let mut words = outcome.split(' ');
        fields.result = words.next().and_then(|result| match result.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => result.parse().ok(),
        });
        fields.errno = words.next().filter(|word| word.starts_with('E')).map(String::from);
        Some(if returned.is_some() { "return" } else { "call" })
    }
}

/// Returns the kind of event.
fn read_debug(message: &str, fields: &mut Fields) -> Option<&'static str> {
    let (kind, rest) = message.split_once(' ')?;
    if kind == "process" {
        let (_pid, ending) = rest.split_once(' ')?;
        fields.status = ending.strip_prefix("exited with status ").and_then(|it| it.parse().ok());
        fields.signal = ending.strip_prefix("was killed by ").map(String::from);
        return Some("exit");
    }
    let (path, rest) = first_string(rest)?;
    fields.path = Some(path);
    fields.source = first_string(rest).map(|(source, _)| source);
    fields.overlay = rest.trim_start().starts_with("as overlay");
    fields.read_only = rest.ends_with(", read-only");
    ["mount", "interpreter"].into_iter().find(|known| *known == kind)
}
