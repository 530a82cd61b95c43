//! The directory behind `gramine.pkglibdir`: copies of the host's C libraries and their loaders.
//!
//! Links to the host's files would dangle in a guest, and the host's own library directory would
//! show a guest every library, and take seconds to hash. The directory's name follows the files'
//! sizes and times, so an upgrade makes a new one and leaves running guests theirs.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};

use crate::path::quote;
use crate::units::to_hex;

const PREFIX: &str = "sedge-runtime-";

/// The file that `gramine.libos` names. Manifests list and hash it, but nothing loads it.
pub(crate) const LIBOS: &str = "libsysdb.so";

const GLIBC_LOADER: &str = "ld-linux-x86-64.so.2";
const GLIBC_LIBRARIES: [&str; 16] = [
    "libBrokenLocale.so.1",
    "libanl.so.1",
    "libc.so.6",
    "libc_malloc_debug.so.0",
    "libdl.so.2",
    "libm.so.6",
    "libmvec.so.1",
    "libnsl.so.1",
    "libnss_compat.so.2",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libthread_db.so.1",
    "libutil.so.1",
];
const MUSL_LOADER: &str = "ld-musl-x86_64.so.1";

/// Whether a host path lies in a runtime directory, judged by its name.
pub(crate) fn holds(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
}

/// How a template names a host path in a runtime directory, of Sedge's or of an installed Gramine.
/// A C library's files are named by their directory, as in `{{ gramine.runtimedir() }}`.
pub fn runtime_expression(path: &Path) -> Option<&'static str> {
    let names: Vec<_> = path.iter().map(OsStrExt::as_bytes).collect();
    names.windows(3).find_map(|names| match names {
        [top, ..] if *top != b"gramine" && !top.starts_with(PREFIX.as_bytes()) => None,
        [_, b"runtime", b"glibc"] => Some("{{ gramine.runtimedir() }}"),
        [_, b"runtime", b"musl"] => Some("{{ gramine.runtimedir('musl') }}"),
        _ => None,
    })
}

/// What to do about a host path in a manifest that is missing.
pub fn missing_path_fix(path: &Path) -> String {
    if let Some(expression) = runtime_expression(path) {
        return format!(
            "this is the C library of another installation; write {expression} for its directory in the template, and render that again"
        );
    }
    let fix = if path.starts_with("~") || path.to_string_lossy().contains('$') {
        "~ and $NAME are not expanded; in a template, write {{ env.HOME }} or {{ env.NAME }}"
    } else if path.is_relative() {
        "create it or correct the uri, which starts at the working directory, not at the manifest"
    } else {
        "create it, or correct the uri"
    };
    fix.into()
}

/// The runtime directory, made on first use. It has `runtime/glibc` and `runtime/musl`, where the
/// host has that library.
pub(crate) fn directory() -> Result<PathBuf, String> {
    static FOUND: Mutex<Option<PathBuf>> = Mutex::new(None);
    let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(directory) = &*found {
        return Ok(directory.clone());
    }
    let files = host_files();
    let name = format!("{PREFIX}{}", fingerprint(&files));
    let mut failures = Vec::new();
    for cache in caches() {
        match install(&cache, &name, &files) {
            Ok(directory) => return Ok(found.insert(directory).clone()),
            Err(error) => failures.push(format!("{}: {error}", quote(cache))),
        }
    }
    let failures = failures.join("; ");
    Err(format!(
        "cannot copy the C library ({failures}); set SEDGE_CACHE_DIR to your own directory"
    ))
}

/// Each file's path in the runtime directory, and its path on the host.
fn host_files() -> Vec<(PathBuf, PathBuf)> {
    let mut files = Vec::new();
    if let Ok(loader) = Path::new("/lib64").join(GLIBC_LOADER).canonicalize() {
        let glibc = Path::new("runtime/glibc");
        files.extend(GLIBC_LIBRARIES.map(|name| (glibc.join(name), loader.with_file_name(name))));
        files.push((glibc.join(GLIBC_LOADER), loader));
    }
    let (musl, loader) = (Path::new("runtime/musl"), Path::new("/lib").join(MUSL_LOADER));
    files.extend([MUSL_LOADER, "libc.so"].map(|name| (musl.join(name), loader.clone())));
    files.retain(|(_, host)| host.is_file());
    files
}

fn fingerprint(files: &[(PathBuf, PathBuf)]) -> String {
    let mut hash = Sha256::new();
    for (name, host) in files {
        let stamp = host.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        hash.update(format!("{name:?} {:?}", stamp.ok()));
    }
    to_hex(&hash.finalize()[..8])
}

/// Where the directory may go, best first. Root's is one that other users can read, since a
/// manifest is often rendered as root and run as someone else.
fn caches() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("SEDGE_CACHE_DIR") {
        return vec![chosen];
    }
    let user = rustix::process::geteuid();
    let candidates = [
        user.is_root().then(|| "/var/cache/sedge".into()),
        variable("XDG_CACHE_HOME").map(|cache| cache.join("sedge")),
        variable("HOME").map(|home| home.join(".cache/sedge")),
        Some(std::env::temp_dir().join(format!("sedge-cache-{}", user.as_raw()))),
    ];
    candidates.into_iter().flatten().filter(|path| path.is_absolute()).collect()
}

fn install(cache: &Path, name: &str, files: &[(PathBuf, PathBuf)]) -> io::Result<PathBuf> {
    make_directory(cache)?;
    // Whoever can write here chooses the code that guests run.
    let owners = [0, rustix::process::geteuid().as_raw()];
    let (link, target) = (cache.symlink_metadata()?, cache.metadata()?);
    if !owners.contains(&link.uid()) || !owners.contains(&target.uid()) || target.mode() & 2 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    let directory = cache.canonicalize()?.join(name);
    if !directory.is_dir() {
        let draft = directory.with_extension(std::process::id().to_string());
        let _ = fs::remove_dir_all(&draft);
        if let Err(error) = fill(&draft, files).and_then(|()| fs::rename(&draft, &directory)) {
            let _ = fs::remove_dir_all(&draft);
            // Another process may have got there first.
            if !directory.is_dir() {
                return Err(error);
            }
        }
    }
    Ok(directory)
}

fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

fn fill(directory: &Path, files: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    make_directory(directory)?;
    fs::write(directory.join(LIBOS), "Sedge's library OS is part of the sedge program.\n")?;
    for (name, host) in files {
        let copy = directory.join(name);
        make_directory(copy.parent().unwrap_or(directory))?;
        fs::copy(host, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o555))?;
        File::open(&copy)?.sync_all()?;
    }
    Ok(())
}
