//! The syntax of a traced call.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The first line of a call that can block.
    Entry,
    Return,
    /// The only line of any other call.
    Whole,
}

pub struct Call<'a> {
    pub phase: Phase,
    pub name: &'a str,
    /// As they are shown, with the commas between them.
    pub arguments: &'a str,
    /// Empty on entry.
    pub result: &'a str,
    pub error: Option<&'a str>,
    /// Where each relative path starts.
    directories: &'a str,
}

/// The first of the `stops` that is outside quotes and brackets.
fn find_outside(text: &str, stops: &[u8]) -> Option<usize> {
    let (mut bytes, mut depth, mut is_quoted) = (text.bytes().enumerate(), 0u32, false);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(bytes.next()),
            _ if is_quoted => {}
            _ if depth == 0 && stops.contains(&byte) => return Some(at),
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// The bytes of the quoted string that `text` begins with, and what follows it.
fn unquote(text: &str) -> Option<(Vec<u8>, &str)> {
    let (mut rest, mut bytes) = (text.strip_prefix('"')?, Vec::new());
    loop {
        let at = rest.find(['"', '\\'])?;
        bytes.extend(rest[..at].bytes());
        let (byte, len) = match rest.as_bytes()[at..] {
            [b'"', ..] => return Some((bytes, &rest[at + 1..])),
            [_, b'x', ..] => (u8::from_str_radix(rest.get(at + 2..at + 4)?, 16).ok()?, 4),
            [_, b'n', ..] => (b'\n', 2),
            [_, b'r', ..] => (b'\r', 2),
            [_, b't', ..] => (b'\t', 2),
            [_, byte, ..] => (byte, 2),
            _ => return None,
        };
        bytes.push(byte);
        rest = rest.get(at + len..)?;
    }
}

/// Every quoted string in `text`.
pub fn strings(mut text: &str) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let bytes;
        (bytes, text) = unquote(&text[text.find('"')?..])?;
        Some(bytes)
    })
}

pub fn first_quoted(text: &str) -> Option<PathBuf> {
    strings(text).next().map(to_path)
}

fn to_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// The value of a field in a struct as it is shown.
fn field<'a>(shown: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = split(shown.strip_prefix('{')?.strip_suffix('}')?);
    fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

fn split(mut list: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (item, rest) = list.split_at(find_outside(list, b",").unwrap_or(list.len()));
        list = rest.strip_prefix(", ").unwrap_or_default();
        (!item.is_empty()).then_some(item)
    })
}

impl<'a> Call<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let returned = text.strip_prefix("return from ");
        let (name, rest) = returned.unwrap_or(text).split_once('(')?;
        if name.len() > 32 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return None;
        }
        let (arguments, rest) = rest.split_at(find_outside(rest, b")")?);
        let (outcome, directories) = rest.split_once(" (in ").unwrap_or((rest, ""));
        let mut words = outcome.split(' ').skip(1);
        let phase = match words.next()? {
            "..." => Phase::Entry,
            _ if returned.is_some() => Phase::Return,
            _ => Phase::Whole,
        };
        let result = words.next().unwrap_or_default();
        let error = words.next().filter(|word| word.starts_with('E'));
        Some(Self { phase, name, arguments, result, error, directories })
    }

    pub fn argument(&self, index: usize) -> &'a str {
        split(self.arguments).nth(index).unwrap_or_default()
    }

    /// Whether a flag or constant is among the arguments, outside the guest's strings.
    pub fn has(&self, flag: &str) -> bool {
        let plain = split(self.arguments).filter(|argument| !argument.contains('"'));
        plain.flat_map(|argument| argument.split(['|', '=', ',', '}'])).any(|word| word == flag)
    }

    /// The paths that the call names, each as it was given and as an absolute one.
    pub fn paths(&self) -> Vec<(PathBuf, PathBuf)> {
        let (skipped, count) = match self.name {
            "rename" | "renameat" | "renameat2" | "link" | "linkat" => (0, 2),
            "symlink" | "symlinkat" => (1, 1),
            "open" | "openat" | "openat2" | "creat" | "stat" | "lstat" | "newfstatat" | "statx"
            | "statfs" | "access" | "faccessat" | "faccessat2" | "readlink" | "readlinkat"
            | "chdir" | "execve" | "execveat" | "inotify_add_watch" | "getxattr" | "lgetxattr"
            | "listxattr" | "llistxattr" => (0, 1),
            "bind" | "connect" => return self.socket_path().into_iter().collect(),
            _ if self.changes_entry() || self.changes_file() => (0, 1),
            _ => return Vec::new(),
        };
        let mut directories = strings(self.directories).map(to_path);
        let quoted = split(self.arguments).filter(|argument| argument.starts_with('"'));
        let resolve = |argument| {
            let (bytes, rest) = unquote(argument).filter(|(bytes, _)| !bytes.is_empty())?;
            let given = to_path(bytes);
            let whole =
                if given.is_absolute() { given.clone() } else { directories.next()?.join(&given) };
            (rest.is_empty() && whole.is_absolute()).then_some((given, whole))
        };
        quoted.skip(skipped).take(count).filter_map(resolve).collect()
    }

    fn socket_path(&self) -> Option<(PathBuf, PathBuf)> {
        let path = to_path(unquote(field(self.argument(1), "sun_path")?)?.0);
        path.is_absolute().then(|| (path.clone(), path))
    }

    /// The IP address and port that the call binds, connects or sends to.
    pub fn endpoint(&self) -> Option<(&'a str, u16)> {
        let address = match self.name {
            "bind" | "connect" => self.argument(1),
            "sendto" => self.argument(4),
            _ => return None,
        };
        let either = |four, six| field(address, four).or_else(|| field(address, six));
        Some((either("sin_addr", "sin6_addr")?, either("sin_port", "sin6_port")?.parse().ok()?))
    }

    /// Whether the call may add a name to a directory or take one away.
    pub fn changes_entry(&self) -> bool {
        match self.name {
            "open" | "openat" | "openat2" => self.has("O_CREAT"),
            "creat" | "mkdir" | "mkdirat" | "mknod" | "mknodat" | "rmdir" | "unlink"
            | "unlinkat" | "rename" | "renameat" | "renameat2" | "link" | "linkat" | "symlink"
            | "symlinkat" | "bind" => true,
            _ => false,
        }
    }

    /// Whether the call may change the file that it names.
    pub fn changes_file(&self) -> bool {
        match self.name {
            "open" | "openat" | "openat2" => self.has("O_WRONLY") || self.has("O_RDWR"),
            "access" | "faccessat" | "faccessat2" => self.has("W_OK"),
            "truncate" | "chmod" | "fchmodat" | "fchmodat2" | "chown" | "lchown" | "fchownat"
            | "utime" | "utimes" | "futimesat" | "utimensat" | "setxattr" | "lsetxattr"
            | "removexattr" | "lremovexattr" => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_cannot_pass_for_syntax() {
        let text = r#"renameat(3, "a\") = 0, \xff", AT_FDCWD, "b|O_CREAT") = -30 EROFS (in "/x (in ", "/y")"#;
        let call = Call::parse(text).unwrap();
        assert_eq!((call.phase, call.result, call.error), (Phase::Whole, "-30", Some("EROFS")));
        let paths: Vec<_> = call.paths().into_iter().map(|(_, whole)| whole).collect();
        assert_eq!(paths, [to_path(b"/x (in /a\") = 0, \xff".to_vec()), "/y/b|O_CREAT".into()]);
        assert!(!call.has("O_CREAT") && call.has("AT_FDCWD"));
    }

    #[test]
    fn no_prefix_of_a_line_panics() {
        let text =
            r#"return from connect(3, {sa_family=AF_UNIX, sun_path="/é\xff\é"}, 9) = -2 ENOENT"#;
        let parsed = text.char_indices().filter_map(|(end, _)| Call::parse(&text[..end]));
        let facts: Vec<_> = parsed.map(|call| (call.paths(), call.endpoint())).collect();
        assert!(facts.len() > 5);
    }
}
