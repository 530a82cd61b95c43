//! A traced syscall, and what its arguments say.

use std::path::PathBuf;

use sedge_libos::DIRECTORY_KEYS;
use serde_json::Value;

use super::fields::{Fields, to_bytes, to_path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The first line of a call that can block.
    Entry,
    Return,
    /// The only line of any other call.
    Whole,
}

pub struct Call {
    pub phase: Phase,
    pub name: String,
    /// An object with each argument by name.
    pub args: Value,
    /// `None` on entry.
    pub result: Option<i64>,
    /// The errno's name.
    pub error: Option<String>,
    /// In nanoseconds. Only JSON has it.
    pub duration: Option<u64>,
}

impl Call {
    pub(super) fn take_from(fields: &mut Fields, phase: Phase) -> Option<Self> {
        let is_name = |name: &String| {
            name.len() <= 32 && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        Some(Self {
            phase,
            name: fields.syscall.take().filter(is_name)?,
            args: fields.args.take(),
            result: fields.result,
            error: fields.errno.take().filter(is_name),
            duration: fields.duration_ns,
        })
    }

    /// Whether the call was given a flag or constant, such as `O_CREAT` or `AT_FDCWD`.
    pub fn has(&self, flag: &str) -> bool {
        let args = &self.args;
        let plain =
            ["flags", "mode", "kind", "protocol", "directory", "old_directory", "new_directory"];
        let in_structs = ["how", "args"].map(|name| &args[name]["flags"]);
        let words = plain.iter().map(|name| &args[name]).chain(in_structs);
        words.filter_map(Value::as_str).flat_map(|word| word.split('|')).any(|name| name == flag)
    }

    /// The start of the data that a `write` or `writev` was given.
    pub fn data(&self) -> Vec<u8> {
        let parts = self.args["vector"].as_array().into_iter().flatten();
        let parts = parts.map(|part| &part["iov_base"]).chain([&self.args["buffer"]]);
        parts.filter_map(Value::as_str).flat_map(to_bytes).collect()
    }

    /// A path argument, and whether it is whole.
    fn path(&self, name: &str) -> Option<(PathBuf, bool)> {
        let is_cut = self.args["cut"].as_array().is_some_and(|cut| cut.iter().any(|it| it == name));
        Some((to_path(self.args[name].as_str().filter(|path| !path.is_empty())?), !is_cut))
    }

    /// The paths that the call names, each as it was given and as an absolute one.
    pub fn paths(&self) -> Vec<(PathBuf, PathBuf)> {
        if let Some(path) = self.args["address"]["sun_path"].as_str().map(to_path) {
            let is_named = path.is_absolute() && matches!(&*self.name, "bind" | "connect");
            return Vec::from_iter(is_named.then(|| (path.clone(), path)));
        }
        let mut directories = DIRECTORY_KEYS.into_iter().map(|key| self.path(key));
        let resolve = |(given, is_whole): (PathBuf, bool)| {
            let (start, is_start_whole) =
                if given.is_absolute() { ("/".into(), true) } else { directories.next()?? };
            let whole = start.join(&given);
            (is_whole && is_start_whole && whole.is_absolute()).then_some((given, whole))
        };
        ["path", "old", "new"]
            .into_iter()
            .filter_map(|it| self.path(it))
            .filter_map(resolve)
            .collect()
    }

    /// The IP address and port that the call binds, connects or sends to.
    pub fn endpoint(&self) -> Option<(&str, u16)> {
        let address = match &*self.name {
            "bind" | "connect" => &self.args["address"],
            "sendto" => &self.args["to"],
            _ => return None,
        };
        let either = |four, six| address.get(four).or_else(|| address.get(six));
        let port = either("sin_port", "sin6_port")?.as_u64()?.try_into().ok()?;
        Some((either("sin_addr", "sin6_addr")?.as_str()?, port))
    }

    /// Whether it asks for an IP socket.
    pub fn makes_ip_socket(&self) -> bool {
        self.name == "socket"
            && matches!(self.args["family"].as_str(), Some("AF_INET" | "AF_INET6"))
    }

    /// Whether the call may add a name to a directory or take one away.
    pub fn changes_entry(&self) -> bool {
        match &*self.name {
            "open" | "openat" | "openat2" => self.has("O_CREAT"),
            "creat" | "mkdir" | "mkdirat" | "mknod" | "mknodat" | "rmdir" | "unlink"
            | "unlinkat" | "rename" | "renameat" | "renameat2" | "link" | "linkat" | "symlink"
            | "symlinkat" | "bind" => true,
            _ => false,
        }
    }

    /// Whether the call may change the file that it names.
    pub fn changes_file(&self) -> bool {
        match &*self.name {
            "open" | "openat" | "openat2" => self.has("O_WRONLY") || self.has("O_RDWR"),
            "access" | "faccessat" | "faccessat2" => self.has("W_OK"),
            "truncate" | "chmod" | "fchmodat" | "fchmodat2" | "chown" | "lchown" | "fchownat"
            | "utime" | "utimes" | "futimesat" | "utimensat" | "setxattr" | "lsetxattr"
            | "removexattr" | "lremovexattr" => true,
            _ => false,
        }
    }
}
