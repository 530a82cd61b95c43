//! The words in which Sedge advises options of `sedge exec`.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The directories in which an installation keeps programs.
const PROGRAM_DIRECTORIES: [&str; 4] = ["bin", "sbin", "libexec", "shims"];

/// `text` as one word for a shell, with nothing in it that a terminal would obey.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    let bytes = text.as_ref().as_bytes();
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,:@%=".contains(c);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Ok(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => {
            let mut word = String::from("$'");
            for &byte in bytes {
                match byte.is_ascii() && is_plain(byte.into()) {
                    true => word.push(byte.into()),
                    false => _ = write!(word, r"\x{byte:02x}"),
                }
            }
            word + "'"
        }
    }
}

/// The option that shows a host path at a guest path, as in `--ro SRC:DST`.
pub fn mount_option(option: &str, host: &Path, guest: &Path) -> String {
    let both = [host.as_os_str(), guest.as_os_str()].join(":".as_ref());
    format!("--{option} {}", shell_word(if host == guest { host.as_os_str() } else { &both }))
}

/// The host directories that an installed `program` probably needs: the one above its `bin`. Where
/// that also holds the data of other programs, as a home or its `.local` does, only those for code.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let directory =
        program.parent().filter(|it| PROGRAM_DIRECTORIES.iter().any(|n| it.ends_with(n)));
    let Some((directory, prefix)) = directory.and_then(|it| Some((it, it.parent()?))) else {
        return Vec::new();
    };
    let home = std::env::var_os("HOME").map(PathBuf::from).unwrap_or("/".into());
    if !home.starts_with(prefix) && !prefix.ends_with(".local") && prefix != std::env::temp_dir() {
        return vec![prefix.into()];
    }
    let own_data = Path::new("share").join(program.file_name().unwrap_or_default());
    let others = ["lib".as_ref(), "libexec".as_ref(), &*own_data].map(|name| prefix.join(name));
    let others = others.into_iter().filter(|path| path.is_dir() && path != directory);
    [directory.into()].into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bash_reads_a_word_back() {
        for text in [&b"/a/b.c"[..], b"", b"it's $HOME", b"\xff\n\x1b[0m'a", "é ü".as_bytes()] {
            let script = format!("printf %s {}", shell_word(OsStr::from_bytes(text)));
            let echoed = std::process::Command::new("bash").args(["-c", &script]).output();
            assert_eq!(echoed.unwrap().stdout, text);
            assert!(!script.contains(char::is_control));
        }
    }
}
