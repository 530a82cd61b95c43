//! Which of the caller's variables a program needs.
//!
//! Reading a variable is no syscall. But whoever reads one must know its name, so a variable counts
//! as needed if its name is in the command or in a file that the run read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::read::ReadCache;
use object::{Object, ObjectSection};

use super::usage::{Usage, Use};

/// How much of one file is searched, and how much of all together.
const MOST_OF_ONE: u64 = 8 << 20;
const MOST_OF_ALL: usize = 128 << 20;

/// These hold no secret, and the mounts depend on them, so their values are written down.
const SETTINGS: [&str; 8] =
    ["HOME", "LANG", "LANGUAGE", "LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "TMPDIR", "TZ"];
/// A shell sets these anew.
const TRANSIENT: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
const SECRET_WORDS: [&str; 7] = ["AUTH", "CREDENTIAL", "KEY", "PASS", "PRIVATE", "SECRET", "TOKEN"];

/// By name: a value to write down, or `None` to take the caller's at each run.
pub(super) fn needed(usage: &Usage, words: &[OsString]) -> BTreeMap<String, Option<String>> {
    let (mut needed, mut unseen) = (BTreeMap::new(), Vec::new());
    for (name, value) in std::env::vars_os() {
        let Ok(name) = name.into_string() else { continue };
        if SETTINGS.contains(&&*name) || is_locale(&name) {
            needed.insert(name, value.into_string().ok());
        } else if !name.is_empty() && !TRANSIENT.contains(&&*name) {
            unseen.push(name);
        }
    }
    let files = usage
        .paths
        .iter()
        .filter(|(path, how)| **how == Use::Read && !path.starts_with("/proc") && path.is_file());
    let words = words.iter().map(|word| word.as_encoded_bytes().to_vec());
    let mut searched = 0;
    for text in words.chain(files.filter_map(|(path, _)| text_of(path))) {
        needed.extend(unseen.extract_if(.., |name| mentions(&text, name)).map(|name| (name, None)));
        searched += text.len();
        if unseen.is_empty() || searched > MOST_OF_ALL {
            break;
        }
    }
    needed
}

fn is_locale(name: &str) -> bool {
    "LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME"
        .split(' ')
        .any(|known| known == name)
}

/// An ELF file's constants, or the start of any other file.
fn text_of(path: &Path) -> Option<Vec<u8>> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let elf = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&cache).ok();
    if let Some(constants) = elf.as_ref().and_then(|elf| elf.section_by_name(".rodata")) {
        return Some(constants.data().ok()?.to_vec());
    }
    let mut text = Vec::new();
    File::open(path).ok()?.take(MOST_OF_ONE).read_to_end(&mut text).ok()?;
    Some(text)
}

fn mentions(text: &[u8], name: &str) -> bool {
    let is_word =
        |byte: Option<&u8>| byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let length = name.len();
    let mut rest = text;
    while let Some(at) = find(rest, name.as_bytes()) {
        let start = text.len() - rest.len() + at;
        if !is_word(text.get(start + length)) && !is_word(text[..start].last()) {
            return true;
        }
        rest = &rest[at + 1..];
    }
    false
}

fn find(text: &[u8], word: &[u8]) -> Option<usize> {
    // SAFETY: reads the two slices, and gives null or a pointer into the first.
    let found =
        unsafe { libc::memmem(text.as_ptr().cast(), text.len(), word.as_ptr().cast(), word.len()) };
    (!found.is_null()).then(|| found as usize - text.as_ptr() as usize)
}

/// Whether an argument holds the value of a variable whose name suggests a secret, or is an option
/// whose name does.
pub(super) fn holds_secret(word: &str) -> bool {
    let is_secret =
        |name: &str| SECRET_WORDS.iter().any(|secret| name.to_uppercase().contains(secret));
    let is_value = |(name, value): (OsString, OsString)| {
        value.len() >= 4
            && is_secret(&name.to_string_lossy())
            && word.contains(&*value.to_string_lossy())
    };
    let option = word.strip_prefix("--").and_then(|option| option.split('=').next());
    option.is_some_and(is_secret) || std::env::vars_os().any(is_value)
}
