//! What Sedge's trace says about the cases: which calls they reach, and what it could not name.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::known::KnownDifferences;

const NAMELESS: &str = "nameless-values.txt";

/// Options of `sedge run`. The limit keeps the cases that repeat a call quick.
pub const TRACE_OPTIONS: [&str; 4] = ["--log-format", "json", "--trace", "first=100"];

/// How the names of the arguments and fields end that hold flags or a constant.
const NAMED: &str = "advice clock command events family flags how level operation option options
    persona policy protection request resolve resource scope signal signo whence which";

#[derive(Deserialize)]
struct Line {
    level: String,
    syscall: Option<String>,
    #[serde(default)]
    args: Map<String, Value>,
    result: Option<i64>,
    errno: Option<String>,
}

#[derive(Default)]
pub struct Record {
    reached: Mutex<BTreeSet<String>>,
    /// The cases that pass values which Linux accepts and has no name for.
    pub nameless: KnownDifferences,
}

impl Record {
    pub fn new(suite: &Path) -> Result<Self> {
        Ok(Self { nameless: KnownDifferences::read(&suite.join(NAMELESS))?, ..Self::default() })
    }

    /// Takes the trace of the case `id` out of its `stderr`, and says what is wrong with it.
    pub fn check(&self, id: &str, stderr: &mut Vec<u8>) -> Option<String> {
        let unnamed = Vec::from_iter(self.absorb(stderr));
        (!unnamed.is_empty() && !self.nameless.ids().any(|listed| listed == id)).then(|| {
            let advice = format!("declare its name, or list the case in {NAMELESS}");
            format!("a bare number in the trace: {advice}\n{}", unnamed.join("\n"))
        })
    }

    /// Takes the trace out of `stderr`. Returns each argument that shows a bare number in a call
    /// that succeeded: a value that Linux accepts has a name, unless Linux ignores it.
    fn absorb(&self, stderr: &mut Vec<u8>) -> BTreeSet<String> {
        let (mut reached, mut unnamed) = (BTreeSet::new(), BTreeSet::new());
        for text in std::mem::take(stderr).split_inclusive(|&byte| byte == b'\n') {
            match serde_json::from_slice::<Line>(text) {
                Ok(Line { syscall: Some(call), args, result, errno, .. }) => {
                    if result.is_some() && errno.is_none() {
                        let bare = args.iter().filter(|(name, value)| is_bare(name, value));
                        unnamed.extend(bare.map(|(name, value)| format!("{call} {name}={value}")));
                    }
                    reached.insert(call);
                }
                Ok(line) if matches!(&*line.level, "trace" | "debug") => {}
                _ => stderr.extend_from_slice(text),
            }
        }
        self.reached.lock().expect("no thread panics while it records").extend(reached);
        unnamed
    }

    /// The calls that `sedge syscalls` shows as supported, and that no case has made.
    pub fn unreached(self, sedge: &Path) -> Result<Vec<String>> {
        let reached = self.reached.into_inner().expect("no thread panics while it records");
        let table = Command::new(sedge).arg("syscalls").output().context("cannot run sedge")?;
        let table = String::from_utf8(table.stdout)?;
        let supported: Vec<&str> = table.lines().filter_map(supported_call).collect();
        ensure!(!supported.is_empty(), "`sedge syscalls` shows no supported call");
        Ok(supported.into_iter().filter(|call| !reached.contains(*call)).map(Into::into).collect())
    }
}

/// A row is `NUMBER NAME CLASS SUPPORT`.
fn supported_call(row: &str) -> Option<&str> {
    match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, name, _, "full" | "partial:", ..] => Some(name),
        _ => None,
    }
}

/// Whether there is a number beside flags, or one other than 0 where a name belongs.
fn is_bare(name: &str, value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(name, value)| is_bare(name, value)),
        Value::Array(items) => items.iter().any(|item| is_bare("", item)),
        // An address is wider than a flag word.
        Value::Number(number) => {
            NAMED.split_whitespace().any(|ending| name.ends_with(ending))
                && number.as_u64().is_some_and(|number| (1..=u32::MAX.into()).contains(&number))
        }
        Value::String(text) => {
            let is_name = |word: &str| {
                word.len() > 3 && word.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
            };
            // Permissions are in octal.
            let is_number = |word: &str| {
                word.starts_with("0x") || word.starts_with(|first| matches!(first, '1'..='9'))
            };
            // Without O_CREAT, the mode of `open` is whatever the register held.
            name != "mode"
                && text.contains('|')
                && text.split('|').any(is_name)
                && text.split('|').any(is_number)
        }
        Value::Null | Value::Bool(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_is_bare_only_where_a_name_belongs() {
        for (name, value) in [
            ("flags", json!(4)),
            ("word", json!("O_RDONLY|0x4000000")),
            ("entries", json!([{ "fd": 3, "events": 0x400 }])),
        ] {
            assert!(is_bare(name, &value), "{value}");
        }
        for (name, value) in [
            ("flags", json!(0)),
            ("len", json!(4)),
            ("status", json!({ "st_mode": "S_IFREG|0644", "st_size": 1 })),
            ("buffer", json!("flags=4 A|1")),
        ] {
            assert!(!is_bare(name, &value), "{value}");
        }
    }

    #[test]
    fn the_trace_leaves_stderr_and_failed_calls_may_have_numbers() {
        let mut stderr =
            br#"{"level":"trace","syscall":"dup3","args":{"flags":1},"result":-22,"errno":"EINVAL"}
from the case
{"level":"trace","syscall":"pipe2","args":{"flags":2},"result":0}
"#
            .to_vec();
        let record = Record::default();
        assert_eq!(Vec::from_iter(record.absorb(&mut stderr)), ["pipe2 flags=2"]);
        assert_eq!(stderr, b"from the case\n");
        assert_eq!(Vec::from_iter(record.reached.into_inner().unwrap()), ["dup3", "pipe2"]);
        assert_eq!(supported_call("   0  read    desc     full"), Some("read"));
        assert_eq!(supported_call(" 101  ptrace  process  refused with EPERM: no"), None);
    }
}
