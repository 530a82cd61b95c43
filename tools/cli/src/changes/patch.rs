//! Changes as a patch in git's format, which `patch -p1` reads too but for binary files.

use std::io::{self, Read};
use std::path::Path;

use sedge_libos::overlay::Stat;
use sedge_runtime::changes::{Change, View, within};
use sha1::{Digest, Sha1};

use super::{hunks, text};

/// Both versions of a file are held in memory, and a sparse one costs a guest nothing.
const LARGEST: i64 = 64 << 20;
/// Each takes memory as well. A file with more counts as binary.
const MOST_LINES: usize = 4 << 20;
const NO_BLOB: &str = "0000000000000000000000000000000000000000";

pub struct Patch<'a> {
    pub view: &'a View,
    /// Where the view's root lies in the directory that the patch is for.
    pub prefix: &'a Path,
    /// Then it is for reading: active characters are escaped, and binary content is left out.
    pub is_for_terminal: bool,
}

/// One version of a file.
struct Blob {
    mode: &'static str,
    bytes: Vec<u8>,
}

/// `None` for what git has no mode for.
fn git_mode(stat: &Stat) -> Option<&'static str> {
    match stat.file_type() {
        libc::S_IFLNK => Some("120000"),
        libc::S_IFREG if stat.mode & libc::S_IXUSR != 0 => Some("100755"),
        libc::S_IFREG => Some("100644"),
        _ => None,
    }
}

fn blob_id(blob: Option<&Blob>) -> String {
    let Some(Blob { bytes, .. }) = blob else { return NO_BLOB.into() };
    let hash = Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes);
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether these lines could act on a terminal at the end of a pipe. Text in Latin-1 cannot.
fn has_controls(lines: &[u8]) -> bool {
    lines.utf8_chunks().any(|chunk| {
        let is_control = |it: char| it.is_control() && !matches!(it, '\t' | '\n' | '\x0c');
        chunk.valid().split("\r\n").any(|part| part.contains(is_control))
            || chunk.invalid().iter().any(|byte| (0x80..0xa0).contains(byte))
    })
}

fn has_content(change: &Change) -> bool {
    change.old.is_none() || change.new.is_none() || change.aspects.kind || change.aspects.content
}

impl Patch<'_> {
    /// Why the patch has nothing of a file.
    fn reason_to_skip(&self, change: &Change) -> Option<&'static str> {
        let mut names = change.path.split(|&byte| byte == b'/');
        let mut files = change.old.iter().chain(&change.new).filter(|it| git_mode(it).is_some());
        if !self.is_for_terminal && names.any(|name| name.eq_ignore_ascii_case(b".git")) {
            Some("git takes no patch for .git")
        } else if !has_content(change) {
            None
        } else if files.any(|it| it.size > LARGEST) {
            Some("over 64 MiB")
        } else {
            let opened = [self.view.open_lower(&change.path), self.view.open_file(&change.path)];
            let mut errors = opened.into_iter().filter_map(Result::err);
            errors.any(|it| it.kind() == io::ErrorKind::PermissionDenied).then_some("unreadable")
        }
    }

    /// Why the patch cannot make all of a change. `next` is the change that follows it.
    pub fn shortfall(&self, change: &Change, next: Option<&Change>) -> Option<&'static str> {
        let (old, new, aspects) = (change.old, change.new, change.aspects);
        let is_directory = |stat: &Stat| stat.file_type() == libc::S_IFDIR;
        let mut sides = old.iter().chain(&new);
        let is_filled =
            next.is_some_and(|next| next.path.starts_with(&[&change.path, &b"/"[..]].concat()));
        if let Some(reason) = self.reason_to_skip(change) {
            Some(reason)
        } else if sides.clone().any(|it| git_mode(it).is_none() && !is_directory(it)) {
            Some("a special file")
        } else if has_content(change) && sides.any(is_directory) && !is_filled {
            Some("an empty directory")
        } else if aspects.mode && old.as_ref().map(git_mode) == new.as_ref().map(git_mode) {
            Some("a mode that git does not have")
        } else if aspects.owners || aspects.xattrs {
            Some("owners or extended attributes")
        } else {
            (aspects.links || change.link_to.is_some()).then_some("a hard link")
        }
    }

    fn blob(&self, change: &Change, is_new: bool) -> io::Result<Option<Blob>> {
        let stat = if is_new { change.new } else { change.old };
        let Some(mode) = stat.as_ref().and_then(git_mode) else { return Ok(None) };
        let (view, path, mut bytes) = (self.view, &change.path, Vec::new());
        match (mode, is_new) {
            _ if !has_content(change) => {}
            ("120000", true) => bytes = view.read_link(path)?,
            ("120000", false) => bytes = view.read_lower_link(path)?,
            _ => {
                let file = if is_new { view.open_file(path) } else { view.open_lower(path) };
                file?.take(LARGEST as u64).read_to_end(&mut bytes)?;
            }
        }
        Ok(Some(Blob { mode, bytes }))
    }

    pub fn of(&self, change: &Change) -> io::Result<Vec<u8>> {
        if self.reason_to_skip(change).is_some() {
            return Ok(Vec::new());
        }
        let (old, new) = (self.blob(change, false)?, self.blob(change, true)?);
        let (old, new, path) = (old.as_ref(), new.as_ref(), within(self.prefix, &change.path));
        Ok(match change.aspects.kind {
            true => [self.file(&path, old, None), self.file(&path, None, new)].concat(),
            false => self.file(&path, old, new),
        })
    }

    fn file(&self, path: &[u8], old: Option<&Blob>, new: Option<&Blob>) -> Vec<u8> {
        let [from, to] = [b"a/", b"b/"].map(|side| text::name(&[side, path].concat()));
        let [before, after] = [old, new].map(|blob| blob.map_or(&[][..], |blob| &blob.bytes));
        let (modes, kept_mode) = match (old.map(|it| it.mode), new.map(|it| it.mode)) {
            (None, Some(new)) => (format!("new file mode {new}\n"), String::new()),
            (Some(old), None) => (format!("deleted file mode {old}\n"), String::new()),
            (Some(old), Some(new)) if old != new => {
                (format!("old mode {old}\nnew mode {new}\n"), String::new())
            }
            (_, Some(mode)) if before != after => (String::new(), format!(" {mode}")),
            _ => return Vec::new(),
        };
        let mut head = format!("diff --git {from} {to}\n{modes}");
        if before != after || old.is_none() || new.is_none() {
            head += &format!("index {}..{}{kept_mode}\n", blob_id(old), blob_id(new));
        }
        if before == after {
            return head.into();
        }
        let [from, to] =
            [old.map(|_| &from), new.map(|_| &to)].map(|it| it.map_or("/dev/null", |it| it));
        let names = format!("--- {from}\n+++ {to}\n");
        let is_text = [before, after].iter().all(|bytes| {
            !bytes.contains(&0) && bytes.iter().filter(|&&byte| byte == b'\n').count() <= MOST_LINES
        });
        let body = match is_text.then(|| hunks::unified(before, after)) {
            Some(lines) if self.is_for_terminal => {
                (names + &text::escape(&lines, &['\t', '\n'], &[])).into()
            }
            None if self.is_for_terminal => format!("Binary files {from} and {to} differ\n").into(),
            Some(lines) if !has_controls(&lines) => [names.into(), lines].concat(),
            _ => hunks::binary(before, after),
        };
        [head.into(), body].concat()
    }
}
