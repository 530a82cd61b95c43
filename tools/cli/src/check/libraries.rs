//! Looks for a program's shared libraries where its loader will.

use std::collections::{HashSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sedge_manifest::Diagnostic;
use sedge_manifest::path::{clean, quote};

use super::elf::Elf;
use super::host::mount_advice;
use super::program::{Program, split_list};
use sedge_runtime::{GuestTree, Place};

/// The directories built into glibc's loader, across distributions.
const GLIBC_DIRECTORIES: &[u8] =
    b"/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
const GLIBC_CACHE: &str = "/etc/ld.so.cache";

const MUSL_DIRECTORIES: &[u8] = b"/lib:/usr/local/lib:/usr/lib";
const MUSL_PATH_FILE: &str = "/etc/ld-musl-x86_64.path";
/// musl's loader is all of these libraries itself.
const MUSL_OWN: [&str; 7] = ["libc", "libpthread", "librt", "libm", "libdl", "libutil", "libxnet"];

/// Where a loader looks once the paths of the program and the environment have failed.
struct SystemPaths {
    /// The libraries in glibc's cache.
    cached: Vec<PathBuf>,
    directories: Vec<PathBuf>,
}

impl SystemPaths {
    fn new(musl: bool, host_path: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let read = |path| std::fs::read(host_path(Path::new(path)).filter(|p| p.is_file())?).ok();
        if musl {
            let list = read(MUSL_PATH_FILE);
            let directories = split_list(list.as_deref().unwrap_or(MUSL_DIRECTORIES), b":\n");
            return Self { cached: Vec::new(), directories };
        }
        // Every version of the cache holds its paths as C strings.
        let mut cached = split_list(&read(GLIBC_CACHE).unwrap_or_default(), b"\0");
        cached.retain(|path| path.is_absolute());
        Self { cached, directories: split_list(GLIBC_DIRECTORIES, b":") }
    }

    /// The paths to try for a library, in order.
    fn candidates(&self, name: &Path, first: &[PathBuf]) -> Vec<PathBuf> {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return vec![name.into()];
        }
        let cached = self.cached.iter().filter(|path| path.ends_with(name)).cloned();
        let system = self.directories.iter().map(|directory| directory.join(name));
        first.iter().map(|directory| directory.join(name)).chain(cached).chain(system).collect()
    }
}

/// The directories of a `DT_RPATH` or `DT_RUNPATH` in the file at `owner`.
fn directories(list: Option<&PathBuf>, owner: &Path) -> Vec<PathBuf> {
    let origin = owner.parent().unwrap_or(owner).to_string_lossy();
    let list = list.map(|list| list.to_string_lossy()).unwrap_or_default();
    split_list(list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).as_bytes(), b":")
}

/// The first candidate that the guest can load. An encrypted one is taken on trust.
fn find_in_guest(tree: &GuestTree<'_>, candidates: &[PathBuf]) -> Option<(PathBuf, Place, Elf)> {
    candidates.iter().find_map(|path| {
        let place = tree.find(path).ok()?;
        let elf = if tree.is_encrypted(&place) {
            Elf::default()
        } else {
            Elf::read(place.host.as_ref()?)?
        };
        Some((path.clone(), place, elf))
    })
}

/// Reports each library that the guest's loader will not find or open.
pub(super) fn check(mut program: Program<'_>) -> Vec<Diagnostic> {
    let Some((path, main)) = program.main.take() else { return Vec::new() };
    let Some(loader) = main.interpreter.as_deref().and_then(Path::file_name) else {
        return Vec::new();
    };
    let musl = loader.as_bytes().starts_with(b"ld-musl");
    let in_guest = SystemPaths::new(musl, |path| program.tree.find(path).ok()?.host);
    let on_host = SystemPaths::new(musl, |path| Some(path.into()));
    let library_path = program.library_path();
    let mut seen = HashSet::from([PathBuf::from(loader)]);
    let mut queue = VecDeque::from([(path, main, Vec::new())]);
    while let Some((owner, elf, inherited)) = queue.pop_front() {
        let runpath = directories(elf.runpath.as_ref(), &owner);
        let rpath = [directories(elf.rpath.as_ref(), &owner), inherited].concat();
        let (first, inherited) = if musl {
            let own = [runpath, rpath].concat();
            ([&library_path[..], &own].concat(), own)
        } else if elf.runpath.is_some() {
            ([&library_path[..], &runpath].concat(), rpath)
        } else {
            ([&rpath[..], &library_path].concat(), rpath)
        };
        for name in &elf.needed {
            let is_own = |own: &&str| name.file_prefix().is_some_and(|prefix| prefix == *own);
            if musl && MUSL_OWN.iter().any(is_own) || !seen.insert(name.clone()) {
                continue;
            }
            let candidates = (in_guest.candidates(name, &first), on_host.candidates(name, &first));
            let what = format!("the library {}, needed by {},", quote(name), quote(clean(&owner)));
            if let Some((path, library)) = find(&mut program, &candidates.0, &candidates.1, &what) {
                seen.extend(library.soname.clone());
                queue.push_back((path, library, inherited.clone()));
            }
        }
    }
    program.found
}

/// The library to look into next: the guest's, or after a report, the host's.
fn find(
    program: &mut Program<'_>,
    in_guest: &[PathBuf],
    on_host: &[PathBuf],
    what: &str,
) -> Option<(PathBuf, Elf)> {
    if let Some((path, place, elf)) = find_in_guest(&program.tree, in_guest) {
        program.check_policy(&path, &place, what);
        return Some((path, elf));
    }
    let Some((host, elf)) = on_host.iter().find_map(|path| Some((path, Elf::read(path)?))) else {
        let fix = "mount its directory, and name that in loader.env.LD_LIBRARY_PATH";
        program.error(format!("{what} is in no directory that the loader searches"), fix);
        return None;
    };
    let guest = clean(&program.tree.absolute(host));
    let mut fix = match program.tree.find(&guest) {
        Ok(_) => String::new(),
        Err(_) => mount_advice(&guest, host),
    };
    let mut problem = "is not mounted";
    if !in_guest.contains(host) {
        if fix.is_empty() {
            problem = "is where the guest's loader does not look";
        } else {
            fix.push_str("; then ");
        }
        let directory = quote(guest.parent().unwrap_or(&guest));
        fix.push_str(&format!("add {directory} to loader.env.LD_LIBRARY_PATH"));
    }
    program.error(format!("{what} exists on the host but {problem}"), fix);
    Some((guest, elf))
}
