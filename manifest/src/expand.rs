//! What `gramine-manifest` does to a rendered template: defaults, hashes, and fresh TOML.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};
use toml_spanner::{Arena, Array, ArrayStyle, Formatting, Item, Key, Table};

use crate::path::quote;
use crate::units::to_hex;
use crate::{Diagnostic, Location, Manifest, Source, TrustedFile, runtime};

/// Adds Gramine's defaults and turns each trusted file and directory into `{ uri, sha256 }`
/// entries. With `chroot`, the files are looked for in that directory.
///
/// `manifest` is what `source` parsed to. Keys that it did not understand are kept.
pub fn expand(
    source: &Source,
    manifest: &Manifest,
    chroot: Option<&Path>,
) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let fail = |message: String| {
        let fix = "correct this and render the manifest again";
        vec![Diagnostic::error(&Location::whole(source.name()), "", message, fix)]
    };
    let arena = &Arena::new();
    let parse = |text| match toml_spanner::parse(text, arena) {
        Ok(document) => Ok(document.into_table()),
        Err(error) => Err(fail(error.message(text))),
    };
    let mut document = parse(source.text())?;
    let mut hashes = Hashes { chroot, entries: Vec::new(), seen: HashMap::new() };
    let trusted = manifest.file_policy.iter().flat_map(|policy| &policy.trusted);
    let errors: Vec<_> = trusted.filter_map(|file| hashes.add(file).err()).collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    let written = &document["sgx"]["trusted_files"];
    let listed = written.as_array().map(Array::len).or(written.as_table().map(Table::len));
    let listed = listed.unwrap_or(written.item().is_some().into());
    if listed != manifest.file_policy.as_ref().map_or(0, |policy| policy.trusted.len()) {
        return Err(fail("an entry of sgx.trusted_files is not a file: URI".into()));
    }
    let edmm = document["sgx"]["edmm_enable"].as_bool() == Some(true);
    let mut defaults = sgx_defaults(if edmm { "1024G" } else { "256M" });
    if document["loader"]["entrypoint"].item().is_none() {
        let libos = runtime::directory().map_err(fail)?.join(runtime::LIBOS);
        let hash = hash_file(&libos).map_err(|e| fail(format!("{}: {e}", quote(&libos))))?;
        let (uri, hash) = (quote(uri(&libos)), to_hex(&hash));
        defaults += &format!("[loader.entrypoint]\nuri = {uri}\nsha256 = '{hash}'");
    }
    add_missing(&mut document, parse(arena.alloc_str(&defaults))?, arena);
    if let Some(sgx) = document.get_mut("sgx").and_then(Item::as_table_mut) {
        let mut files = Array::new();
        files.set_style(ArrayStyle::Header);
        hashes.entries.iter().for_each(|(path, hash)| files.push(entry(path, hash, arena), arena));
        sgx.insert(Key::new("trusted_files"), files.into_item(), arena);
    }
    Ok(Formatting::default().format_table_to_bytes(document, arena))
}

fn sgx_defaults(enclave_size: &str) -> String {
    format!(
        "[sgx]
        debug = false
        edmm_enable = false
        enable_stats = false
        enclave_size = '{enclave_size}'
        isvprodid = 0
        isvsvn = 0
        max_threads = 4
        remote_attestation = 'none'
        use_exinfo = false

        [sgx.cpu_features]
        avx = 'unspecified'
        avx512 = 'unspecified'
        amx = 'unspecified'
        mpx = 'disabled'
        pkru = 'disabled'
        "
    )
}

fn add_missing<'a>(table: &mut Table<'a>, defaults: Table<'a>, arena: &'a Arena) {
    for (key, default) in defaults {
        match table.get_mut(key.name) {
            None => table.insert(key, default, arena),
            Some(written) => {
                if let Some((inner, defaults)) = written.as_table_mut().zip(default.into_table()) {
                    add_missing(inner, defaults, arena);
                }
            }
        }
    }
}

fn uri(path: &Path) -> String {
    format!("file:{}", path.display())
}

fn entry<'a>(path: &Path, hash: &[u8; 32], arena: &'a Arena) -> Item<'a> {
    let mut entry = Table::new();
    for (key, value) in [("uri", uri(path)), ("sha256", to_hex(hash))] {
        entry.insert(Key::new(key), arena.alloc_str(&value).into(), arena);
    }
    entry.into_item()
}

/// The SHA-256 of a regular file.
pub fn hash_file(path: &Path) -> io::Result<[u8; 32]> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize().into()),
            length => hash.update(&buffer[..length]),
        }
    }
}

struct Hashes<'a> {
    chroot: Option<&'a Path>,
    entries: Vec<(PathBuf, [u8; 32])>,
    seen: HashMap<PathBuf, [u8; 32]>,
}

impl Hashes<'_> {
    fn add(&mut self, file: &TrustedFile) -> Result<(), Diagnostic> {
        let path = &file.path.value;
        let refuse = |path: &Path, problem: &str, fix: &str| {
            let message = format!("{} {problem}", quote(path));
            Diagnostic::error(&file.path.location, "sgx.trusted_files", message, fix)
        };
        let unreadable = |error: io::Error| {
            refuse(path, &format!("cannot be read: {error}"), &runtime::missing_path_fix(path))
        };
        let mut found = Vec::new();
        if let Some(hash) = file.sha256 {
            found.push((path.clone(), hash));
        } else {
            let host = self.host_path(path).map_err(unreadable)?;
            match (host.metadata().map_err(unreadable)?.is_dir(), file.directory) {
                (true, true) => self.walk(path, &mut found).map_err(unreadable)?,
                (false, false) => found.push((path.clone(), hash_file(&host).map_err(unreadable)?)),
                (true, false) => return Err(refuse(path, "is a directory", "end its URI with /")),
                (false, true) => {
                    return Err(refuse(path, "is not a directory", "remove the final /"));
                }
            }
        }
        for (path, hash) in found {
            if path.to_str().is_none() {
                return Err(refuse(&path, "has a name that is not UTF-8", "rename the file"));
            }
            match self.seen.insert(path.clone(), hash) {
                None => self.entries.push((path, hash)),
                Some(earlier) if earlier == hash => {}
                Some(_) => return Err(refuse(&path, "has two different hashes", "keep one")),
            }
        }
        Ok(())
    }

    /// Hashes what can be read beneath a directory, in sorted order, without entering links.
    fn walk(&self, directory: &Path, found: &mut Vec<(PathBuf, [u8; 32])>) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(self.host_path(directory)?)?.flatten().collect();
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = directory.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let _unreadable = self.walk(&path, found);
            } else if let Ok(hash) = self.host_path(&path).and_then(|host| hash_file(&host)) {
                found.push((path, hash));
            }
        }
        Ok(())
    }

    /// Where `path` is on the host, once links are followed inside the chroot.
    fn host_path(&self, path: &Path) -> io::Result<PathBuf> {
        let Some(root) = self.chroot else { return Ok(path.into()) };
        if path.is_relative() {
            return Err(io::Error::other("with --chroot, the path must be absolute"));
        }
        let mut inside = PathBuf::new();
        follow(root, &mut inside, path, &mut 40)?;
        Ok(root.join(inside))
    }
}

/// Moves `at`, a path relative to `root`, along `path`.
fn follow(root: &Path, at: &mut PathBuf, path: &Path, links_left: &mut u32) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::RootDir => at.clear(),
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match root.join(&at).join(name).read_link() {
                Ok(_) if *links_left == 0 => return Err(io::Error::other("too many links")),
                Ok(target) => {
                    *links_left -= 1;
                    follow(root, at, &target, links_left)?;
                }
                Err(_) => at.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(())
}
