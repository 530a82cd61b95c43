//! Follows the entrypoint through `#!` lines to an ELF file and its interpreter.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sedge_manifest::path::{clean, quote};
use sedge_manifest::{Diagnostic, Manifest, runtime_expression};

use super::elf::Elf;
use super::host::mount_advice;
use sedge_runtime::{GuestTree, Place};

/// Linux reads this much of a `#!` line.
const SCRIPT_HEAD: u64 = 256;
/// Linux follows this many `#!` lines.
const MAX_SCRIPTS: usize = 5;

/// The first program, as far as it can be loaded.
pub(super) struct Program<'a> {
    manifest: &'a Manifest,
    pub tree: GuestTree<'a>,
    environment: Vec<Vec<u8>>,
    /// The ELF file that runs in the end, and its guest path.
    pub main: Option<(PathBuf, Elf)>,
    pub found: Vec<Diagnostic>,
}

/// The entries of a list such as `LD_LIBRARY_PATH`.
pub(super) fn split_list(list: &[u8], separators: &[u8]) -> Vec<PathBuf> {
    let entries = list.split(|byte| separators.contains(byte)).filter(|_| !list.is_empty());
    entries.map(|entry| OsStr::from_bytes(entry).into()).collect()
}

impl<'a> Program<'a> {
    pub fn new(manifest: &'a Manifest, tree: GuestTree<'a>, environment: Vec<Vec<u8>>) -> Self {
        Self { manifest, tree, environment, main: None, found: Vec::new() }
    }

    /// The directories of the guest's `LD_LIBRARY_PATH`.
    pub fn library_path(&self) -> Vec<PathBuf> {
        let value = self.environment.iter().find_map(|e| e.strip_prefix(b"LD_LIBRARY_PATH="));
        split_list(value.unwrap_or_default(), b":;")
    }

    pub fn error(&mut self, message: String, fix: impl Into<String>) {
        let location = &self.manifest.entrypoint.location;
        self.found.push(Diagnostic::error(location, "libos.entrypoint", message, fix));
    }

    pub fn load(&mut self) {
        let mut path = self.manifest.entrypoint.value.clone();
        // An image's program is looked up in its PATH, and any file may lead into a mount of which
        // nothing is known before the run.
        let is_searched =
            self.manifest.searches_path && !path.as_os_str().as_bytes().contains(&b'/');
        let is_opaque = self.manifest.fs.all_mounts().any(|it| self.tree.is_opaque(&it.path));
        if path.as_os_str().is_empty() || is_searched || is_opaque {
            return;
        }
        let mut what = format!("the program {}", quote(&path));
        for _ in 0..=MAX_SCRIPTS {
            let Some(Place { guest, host: Some(host) }) = self.executable(&path, &what) else {
                return;
            };
            let mut head = Vec::new();
            let read = File::open(&host).and_then(|f| f.take(SCRIPT_HEAD).read_to_end(&mut head));
            if let Err(error) = read {
                return self.error(format!("{what} cannot be read: {error}"), "make it readable");
            }
            let Some(line) = head.strip_prefix(b"#!") else {
                return self.load_elf(guest, &host, &what);
            };
            let line = line.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
            let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty());
            let Some(word) = word else {
                return self.error(format!("{what} has an empty #! line"), "name an interpreter");
            };
            if word.ends_with(b"\r") {
                let message = format!("the #! line of {what} ends in a carriage return");
                return self.error(message, "save the script with Unix line ends");
            }
            let interpreter = PathBuf::from(OsStr::from_bytes(word));
            what = format!("the #! interpreter {} of {}", quote(&interpreter), quote(&path));
            path = interpreter;
        }
        self.error(format!("more than {MAX_SCRIPTS} #! lines in a row"), "name a real program");
    }

    fn load_elf(&mut self, guest: PathBuf, host: &Path, what: &str) {
        let Some(elf) = Elf::read(host) else {
            let message = format!("{what} is neither an x86-64 ELF program nor a #! script");
            return self.error(message, "name a Linux x86-64 program, or start the script with #!");
        };
        if let Some(written) = &elf.interpreter {
            let mut directories = self.library_path();
            if directories.is_empty() {
                directories = vec!["/lib".into(), "/lib64".into()];
            }
            let name = written.file_name().unwrap_or_default();
            let candidates = directories.iter().map(|directory| directory.join(name));
            let candidates = std::iter::once(written.clone()).chain(candidates);
            // The first that the guest may open. If there is none, the runtime directory's is the one to list.
            let found = candidates.filter_map(|path| Some((self.tree.find(&path).ok()?, path)));
            let is_open = |(place, path): &&(Place, PathBuf)| {
                self.tree.refused_by_policy(path, place).is_none()
            };
            let is_own = |(place, _): &&(Place, PathBuf)| {
                place.host.as_deref().and_then(runtime_expression).is_some()
            };
            let found: Vec<_> = found.collect();
            let best = found.iter().find(is_open).or(found.iter().find(is_own)).or(found.first());
            let path = best.map(|(_, path)| path.clone());
            let what = format!("the ELF interpreter {} of {}", quote(written), quote(&guest));
            self.executable(path.as_ref().unwrap_or(written), &what);
        }
        self.main = Some((guest, elf));
    }

    /// The file to look into next. When the guest lacks it and the host has it, that is the
    /// host's, so that what it needs in turn is reported now and not after the first fix.
    fn executable(&mut self, path: &Path, what: &str) -> Option<Place> {
        let place =
            self.tree.find(path).or_else(|missing| self.report_missing(path, missing, what));
        let place = place.ok().filter(|place| !self.tree.is_encrypted(place))?;
        let metadata = place.host.as_ref().and_then(|host| host.metadata().ok());
        let Some(metadata) = metadata.filter(|metadata| metadata.is_file()) else {
            self.error(format!("{what} is not a regular file"), "name a program");
            return None;
        };
        if metadata.permissions().mode() & 0o111 == 0 {
            self.error(format!("{what} is not executable"), "run chmod +x on the host's file");
        }
        self.check_policy(path, &place, what);
        Some(place)
    }

    fn report_missing(&mut self, path: &Path, missing: PathBuf, what: &str) -> Result<Place, ()> {
        let subject = if missing == clean(&self.tree.absolute(path)) {
            what.into()
        } else {
            format!("{what} leads to {}, which", quote(&missing))
        };
        if missing.is_file() {
            let message = format!("{subject} exists on the host but is not mounted");
            self.error(message, mount_advice(&missing, &missing));
            return Ok(Place { guest: missing.clone(), host: Some(missing) });
        }
        let is_command = path.components().count() == 1
            && std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .any(|directory| directory.join(path).is_file());
        let fix = match self.manifest.fs.host_path_of(&missing) {
            Some(host) if !is_command && (path.is_absolute() || !path.is_file()) => {
                format!("build or install it as the host's {}, or correct the path", quote(host))
            }
            _ if path.is_relative() => {
                "write its whole guest path: a relative one starts at fs.start_dir, with no PATH search".into()
            }
            _ => "correct the path, or add a mount that holds it to fs.mounts".into(),
        };
        self.error(format!("{subject} does not exist in the guest"), fix);
        Err(())
    }

    pub fn check_policy(&mut self, path: &Path, place: &Place, what: &str) {
        if let Some(host) = self.tree.refused_by_policy(path, place) {
            let message = format!("{what} is in neither sgx.trusted_files nor sgx.allowed_files");
            let listed = runtime_expression(&host).map(|directory| format!("{directory}/"));
            let uri = quote(format!("file:{}", listed.unwrap_or(host.display().to_string())));
            self.error(message, format!("add {uri} to sgx.trusted_files"));
        }
    }
}
