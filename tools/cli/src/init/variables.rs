//! Which of the caller's variables the manifest passes on, and which others the program may want.
//!
//! Reading a variable is no syscall, so a run does not show what it needs. A name in one of its
//! files is a hint for the user, and no reason to give the program a secret.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::read::ReadCache;
use object::{Object, ObjectSection};
use sedge_manifest::Env;

use super::usage::{Usage, Use};

/// How much of one file is searched, and how much of all together.
const MOST_OF_ONE: u64 = 8 << 20;
const MOST_OF_ALL: usize = 128 << 20;

/// These say where files are, so the mounts depend on them.
const PLACES: [&str; 3] = ["LD_LIBRARY_PATH", "LD_PRELOAD", "TMPDIR"];
/// A shell sets these anew.
const TRANSIENT: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

pub(super) fn parse_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('=') {
        return Err("give only the name: the manifest gets no value");
    }
    Ok(text.into())
}

/// Those of `session` and of [`PLACES`] that are set, and those that the user has `asked` for.
pub(super) fn passed(session: &Env, asked: &[String]) -> BTreeSet<String> {
    let usual = session.passthrough.iter().map(String::as_str).chain(PLACES);
    let set = usual.filter(|name| std::env::var_os(name).is_some());
    set.map(String::from).chain(asked.iter().cloned()).collect()
}

/// The other variables whose names are in the command or in a file that the run read.
pub(super) fn mentioned(
    usage: &Usage,
    words: &[OsString],
    passed: &BTreeSet<String>,
) -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_left_out = |name: &String| {
        !name.is_empty() && !passed.contains(name) && !TRANSIENT.contains(&name.as_str())
    };
    let (mut mentioned, mut unseen) = (Vec::new(), Vec::from_iter(names.filter(is_left_out)));
    let files = usage
        .paths
        .iter()
        .filter(|(path, how)| **how == Use::Read && !path.starts_with("/proc") && path.is_file());
    let words = words.iter().map(|word| word.as_encoded_bytes().to_vec());
    let mut searched = 0;
    for text in words.chain(files.filter_map(|(path, _)| text_of(path))) {
        mentioned.extend(unseen.extract_if(.., |name| mentions(&text, name)));
        searched += text.len();
        if unseen.is_empty() || searched > MOST_OF_ALL {
            break;
        }
    }
    mentioned.sort();
    mentioned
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
