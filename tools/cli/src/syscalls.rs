//! `sedge syscalls`: the LibOS's syscall table, as text or as the page docs/syscalls.md.

use std::collections::BTreeMap;
use std::fmt::Write;

use sedge_libos::{Support, SyscallInfo, syscalls};

use crate::output::{self, Outcome};

const INTRODUCTION: &str = "# Syscalls

`sedge syscalls --markdown` writes this page from the table that dispatches the calls.
`sedge syscalls [NAME...]` prints the same facts, a call a line. The classes are those that
[`--trace`](trace.md#selecting-calls) takes.
";

/// Prints the calls that have one of these names or classes, or all of them.
pub fn command(names: &[String], markdown: bool) -> Outcome<()> {
    if markdown {
        return output::write(None, page().as_bytes());
    }
    let is_called = |call: &SyscallInfo, name: &String| call.name == name || class(call) == name;
    if let Some(name) = names.iter().find(|name| !syscalls().any(|call| is_called(&call, name))) {
        return Err(format!("Linux has no syscall named {name:?}, and it is not a class").into());
    }
    let mut table = format!("NUMBER  {:24}CLASS    SUPPORT\n", "NAME");
    for call in syscalls() {
        if names.is_empty() || names.iter().any(|name| is_called(&call, name)) {
            let (number, name, class) = (call.number, call.name, class(&call));
            let _ = writeln!(table, "{number:6}  {name:23} {class:8} {}", support(&call));
        }
    }
    output::write(None, table.as_bytes())
}

fn class(call: &SyscallInfo) -> &'static str {
    call.class_and_support.map_or("-", |(class, _)| class)
}

fn support(call: &SyscallInfo) -> String {
    match call.class_and_support {
        Some((_, Support::Full)) => "full".into(),
        Some((_, Support::Partial(difference))) => format!("partial: {difference}"),
        Some((_, Support::Refused(error, reason))) => format!("refused with {error}: {reason}"),
        None => "missing: fails with ENOSYS".into(),
    }
}

fn page() -> String {
    const SECTIONS: [(&str, &str); 4] = [
        ("Supported", "| Class | Calls |"),
        ("Supported with differences", "| Difference from Linux | Calls |"),
        ("Refused", "| Error and reason | Calls |"),
        ("Missing", "| Error | Calls |"),
    ];
    let mut sections: [BTreeMap<String, Vec<String>>; 4] = Default::default();
    for call in syscalls() {
        let (section, row) = match call.class_and_support {
            Some((class, Support::Full)) => (0, class.into()),
            Some((_, Support::Partial(difference))) => (1, difference.into()),
            Some((_, Support::Refused(error, reason))) => (2, format!("`{error}`: {reason}")),
            None => (3, "`ENOSYS`".into()),
        };
        sections[section].entry(row).or_default().push(format!("`{}`", call.name));
    }
    let mut page = String::from(INTRODUCTION);
    for ((title, head), rows) in SECTIONS.into_iter().zip(sections) {
        let count: usize = rows.values().map(Vec::len).sum();
        if count > 0 {
            let _ = write!(page, "\n## {title} ({count})\n\n{head}\n|---|---|\n");
        }
        for (row, mut calls) in rows {
            calls.sort();
            let _ = writeln!(page, "| {} | {} |", row.replace('|', "\\|"), calls.join(", "));
        }
    }
    page
}
