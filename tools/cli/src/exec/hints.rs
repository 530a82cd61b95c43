//! Says which option is missing where a command counts on more of the host than `sedge exec` gives.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sedge_manifest::path::{clean, quote};
use sedge_manifest::{ExecRequest, Fs, Manifest};
use sedge_runtime::GuestTree;

use crate::advice::{installation, mount_option};
use crate::output::{Outcome, tell};

/// How many words of the command line, and how many programs, are looked at.
const MOST_WORDS: usize = 64;
const SCRIPT_HEAD: u64 = 4096;

/// The words that may be paths, also within a script or an option.
fn words(text: &[u8]) -> impl Iterator<Item = &Path> {
    let words = text.split(|byte| b" \t\r\n\0\"'`=;|&<>()!".contains(byte));
    words.filter(|word| !word.is_empty()).map(|word| Path::new(OsStr::from_bytes(word)))
}

fn argument_words(arguments: &[OsString]) -> impl Iterator<Item = &Path> {
    let each =
        arguments.iter().flat_map(|it| [it.as_ref()].into_iter().chain(words(it.as_bytes())));
    each.take(MOST_WORDS)
}

/// Refuses a `--workdir` that the guest lacks. Without one, it warns that the guest starts in `/`
/// if a person is watching, or if the command names something in the caller's directory.
pub fn check_directory(
    request: &ExecRequest,
    manifest: &Manifest,
    arguments: &[OsString],
) -> Outcome<()> {
    let start = &manifest.fs.start_dir.value;
    if request.workdir.is_some() {
        let tree = GuestTree::new(manifest);
        let problem = match tree.find(start) {
            Ok(place) if !place.is_dir() => "is not a directory".into(),
            Err(missing)
                if manifest.fs.mount_of(&missing).source().is_some()
                    && !tree.is_opaque(&missing) =>
            {
                "does not exist".into()
            }
            Err(missing) if !tree.is_opaque(&missing) => {
                let option = if missing.is_dir() { "rw" } else { "tmpfs" };
                let or = if missing.is_dir() { " (or --ro, or --cow)" } else { "" };
                format!("is in no mount; add {}{or}", mount_option(option, &missing, &missing))
            }
            _ => return Ok(()),
        };
        return Err(format!("--workdir: {} {problem}", quote(start)).into());
    }
    let is_here = |word: &Path| word.is_relative() && word.symlink_metadata().is_ok();
    let mounted = manifest.fs.guest_path_of(&request.cwd);
    if mounted.is_some() && manifest.fs.root.is_image() && argument_words(arguments).any(is_here) {
        tell(
            "sedge: warning: the guest starts in the image's directory; for yours, add --workdir .",
        );
    }
    if *start == request.cwd || mounted.is_some() {
        return Ok(());
    }
    let command = Path::new(&request.command);
    if command.is_relative() && command.components().count() > 1
        || argument_words(arguments).any(is_here)
        || std::io::stderr().is_terminal()
    {
        tell(format_args!(
            "sedge: warning: the guest starts in \"/\", since {} is not mounted; add --ro . (or --rw, or --cow), or say --workdir /",
            quote(&request.cwd)
        ));
    }
    Ok(())
}

/// The programs that a command leads to on the host, and the mounts that they lack.
pub struct Tools {
    fs: Fs,
    /// On the host, unless it is left to the guest to find.
    program: Option<PathBuf>,
    search_path: OsString,
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl Tools {
    pub fn new(request: &ExecRequest, manifest: &Manifest) -> Self {
        let search_path = request.search_path.clone().unwrap_or_default();
        let program = manifest.fs.host_path_of(&clean(&manifest.entrypoint.value));
        Self {
            fs: manifest.fs.clone(),
            program: program.filter(|_| !manifest.searches_path),
            search_path,
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        self.fs.guest_path_of(path).is_some()
    }

    /// The host's program of this name, unless the guest has one too.
    fn look_up(&self, name: &Path) -> Option<PathBuf> {
        if name.components().count() != 1 || name.is_absolute() {
            return Some(clean(name)).filter(|path| path.is_absolute() && is_program(path));
        }
        let paths = std::env::split_paths(&self.search_path).map(|it| clean(&it.join(name)));
        let found: Vec<_> = paths.filter(|path| path.is_absolute() && is_program(path)).collect();
        found.first().filter(|_| !found.iter().any(|path| self.is_shown(path))).cloned()
    }

    /// What runs when `program` does: a link's target, a script's interpreter, and with
    /// `has_lost_one` the programs that a script names by their paths.
    fn next(&self, program: &Path, has_lost_one: bool) -> Vec<PathBuf> {
        if let Ok(target) = program.read_link() {
            return vec![clean(&program.with_file_name(target))];
        }
        let mut head = Vec::new();
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(program);
        let _ = file.and_then(|file| file.take(SCRIPT_HEAD).read_to_end(&mut head));
        let Some(script) = head.strip_prefix(b"#!") else { return Vec::new() };
        let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let named = words(script).filter(|word| has_lost_one && word.is_absolute());
        words(first_line).chain(named).filter_map(|word| self.look_up(word)).collect()
    }

    /// After a failure, names the directories of the programs that lie outside the mounts.
    pub fn advise(&self, arguments: &[OsString], status: i32) {
        let has_lost_one = matches!(status, 126 | 127);
        let mut programs = Vec::from_iter(self.program.clone());
        programs.extend(
            argument_words(arguments).filter_map(|it| has_lost_one.then(|| self.look_up(it))?),
        );
        let (mut wanted, mut first) = (BTreeSet::new(), None);
        for index in 0..MOST_WORDS {
            let Some(program) = programs.get(index).cloned() else { break };
            let mut needed = installation(&program);
            needed.retain(|_| program.parent().is_some_and(|it| !self.is_shown(it)));
            if needed.is_empty() && !self.is_shown(&program) {
                needed.push(program.clone());
            }
            needed.retain(|path| !self.is_shown(path));
            first = first.or(needed.first().map(|_| index));
            wanted.extend(needed);
            let mut next = self.next(&program, has_lost_one);
            next.retain(|path| !programs.contains(path));
            programs.extend(next);
        }
        let Some(first) = first else { return };
        let is_outermost =
            |path: &&PathBuf| !path.ancestors().skip(1).any(|it| wanted.contains(it));
        let options = wanted.iter().filter(is_outermost).map(|path| mount_option("ro", path, path));
        tell(format_args!(
            "sedge: note: {} is installed outside the mounts; if that is why the command failed, add {}",
            quote(&programs[first]),
            Vec::from_iter(options).join(" ")
        ));
    }
}
