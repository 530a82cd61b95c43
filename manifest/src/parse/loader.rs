//! The `loader` table.

use std::path::PathBuf;

use super::reader::{Node, Table};
use crate::{Argv, Env, Located, LogLevel, OuterEnv};

/// Keys that name Gramine's own binaries.
pub(super) fn check_ignored(loader: &Table<'_>) {
    loader.ignore_old(&["preload", "pal_internal_mem_size", "syscall_symbol"]);
    match loader.get("entrypoint") {
        Some(node) if node.is_string() => {
            node.outdated(
                "remove it, or write loader.entrypoint.uri; the program is libos.entrypoint",
            );
        }
        Some(node) => {
            let table = node.table();
            table.get("uri").and_then(|uri| uri.file_uri());
            table.get("sha256").and_then(|hash| hash.string());
        }
        None => {}
    }
}

pub(super) fn id(loader: &Table<'_>, name: &'static str) -> Option<u32> {
    // All ones means "no id" to Linux.
    loader.get(name).and_then(|node| node.integer(0..=u32::MAX - 1))
}

pub(super) fn log(loader: &Table<'_>) -> (LogLevel, Option<PathBuf>) {
    let old_type = loader.get_old("debug_type").and_then(|node| {
        node.outdated("write loader.log_level, and loader.log_file for a file");
        let (off, on) = (LogLevel::None, LogLevel::Debug);
        node.choice(&[("none", (off, false)), ("inline", (on, false)), ("file", (on, true))])
    });
    let old_file = loader.get_old("debug_file").inspect(|n| n.outdated("write loader.log_file"));
    let old_file = old_file.filter(|_| old_type.is_none_or(|(_, to_file)| to_file));
    let file = loader.get("log_file").or(old_file).and_then(|node| node.host_path());
    let level = loader.choice("log_level", &LogLevel::NAMES);
    (level.or(old_type.map(|(level, _)| level)).unwrap_or_default(), file)
}

pub(super) fn argv(loader: &Table<'_>) -> Located<Argv> {
    let command_line = loader.get("insecure__use_cmdline_argv");
    let command_line = command_line.filter(|node| node.boolean() == Some(true));
    let fixed = loader.get("argv").and_then(|node| {
        if node.value.as_array().is_some_and(|array| array.is_empty()) {
            return node.reject("it is empty", "list argv[0], the program's name, and the rest");
        }
        let argv = node.array().iter().filter_map(Node::string).map(Vec::from).collect();
        Some((Argv::Fixed(argv), node))
    });
    let file = loader.get("argv_src_file").and_then(|n| Some((Argv::File(n.file_uri()?), n)));
    let command_line = command_line.map(|node| (Argv::CommandLine, node));
    let mut sources = [command_line, fixed, file].into_iter().flatten();
    let Some((argv, first)) = sources.next() else {
        return loader.located(Argv::Entrypoint);
    };
    for (_, other) in sources {
        conflict(&other, &first, "arguments");
    }
    first.located(argv)
}

pub(super) fn argv0(loader: &Table<'_>) -> Option<Vec<u8>> {
    let node = loader.get_old("argv0_override").or(loader.get_old("execname"))?;
    node.outdated("write the name as the first element of loader.argv");
    node.string().map(Vec::from)
}

fn conflict(node: &Node<'_>, other: &Node<'_>, what: &str) {
    let message = format!("{} (line {}) also gives the {what}", other.key(), other.location().line);
    node.error(message, "keep only one of the two");
}

pub(super) fn env(loader: &Table<'_>) -> Env {
    let host = loader.get("insecure__use_host_env").filter(|node| node.boolean() == Some(true));
    let outer = match (host, loader.get("env_src_file")) {
        (Some(host), Some(file)) => {
            conflict(&file, &host, "environment");
            OuterEnv::Host
        }
        (Some(_), None) => OuterEnv::Host,
        (None, Some(file)) => {
            file.file_uri().map_or(OuterEnv::Filtered, |path| OuterEnv::File(file.located(path)))
        }
        (None, None) => OuterEnv::Filtered,
    };
    let mut env = Env { outer, ..Env::default() };
    let mut from_tables = Vec::new();
    for (name, node) in loader.get("env").map(|node| node.entries()).unwrap_or_default() {
        if name.is_empty() || name.contains(['=', '\0']) {
            node.error("this cannot be a variable's name", "use a name without = or NUL");
        } else if node.is_table() {
            let table = node.table();
            match (table.get("value"), table.get("passthrough")) {
                (Some(value), None) => {
                    from_tables.extend(value.string().map(|value| (name.into(), value.into())));
                }
                (None, Some(passthrough)) => match passthrough.boolean() {
                    Some(false) => passthrough.error("it can only be true", "remove the variable"),
                    _ => env.passthrough.push(name.into()),
                },
                _ => node.error(
                    "it needs exactly one of value and passthrough",
                    "write \"text\", or { passthrough = true } for the host's value",
                ),
            }
        } else {
            env.values.extend(node.string().map(|value| (name.into(), value.into())));
        }
    }
    env.values.append(&mut from_tables);
    env
}
