//! From text to a [`Manifest`]. Each module reads one top-level table.
//!
//! A bad value is reported and then treated as absent, so that one pass finds every mistake.

mod fs;
mod ioctl;
mod loader;
mod reader;
mod sedge;
mod sgx;
mod syntax;
mod sys;
mod unknown;

use std::path::PathBuf;

use toml_spanner::Arena;

use crate::path::quote;
use crate::{Diagnostic, Fs, ImageDefaults, Located, Manifest, Severity, Source};
use reader::{Reader, Table};

/// The outcome of parsing.
#[derive(Clone, Debug)]
pub struct Parsed {
    /// All that could be read, with defaults in place of mistakes: fit for further checks, but
    /// not to run while `diagnostics` has an error. `None` if the text is not TOML.
    pub draft: Option<Manifest>,
    /// Every finding, in order of line.
    pub diagnostics: Vec<Diagnostic>,
}

impl Parsed {
    /// The manifest, or every finding if one of them is an error.
    pub fn into_result(self) -> Result<Manifest, Vec<Diagnostic>> {
        let usable = self.diagnostics.iter().all(|found| found.severity < Severity::Error);
        self.draft.filter(|_| usable).ok_or(self.diagnostics)
    }
}

impl Manifest {
    /// Parses a plain or rendered manifest, without looking at the host.
    pub fn parse(source: &Source) -> Parsed {
        let arena = Arena::new();
        let reader = Reader::new(source);
        let draft = syntax::parse(&reader, &arena).map(|document| read(&reader.root(&document)));
        Parsed { draft, diagnostics: reader.finish() }
    }
}

fn read(root: &Table<'_>) -> Manifest {
    let (libos, loader, sgx) = (root.table("libos"), root.table("loader"), root.table("sgx"));
    let (files, sedge) = (root.table("fs"), root.table("sedge"));
    let mut fs = fs::read(&files);
    sgx::read_protected_files(&sgx, &mut fs);
    sgx::check_ignored(&sgx);
    loader::check_ignored(&loader);
    check_retired_tables(root);
    libos.table("sync").flag("enable");
    let (log_level, log_file) = loader::log(&loader);
    let (uid, gid) = (loader::id(&loader, "uid"), loader::id(&loader, "gid"));
    let has_image = fs.root.is_image();
    let manifest = Manifest {
        entrypoint: entrypoint(&libos, &loader, &mut fs),
        searches_path: has_image,
        argv: loader::argv(&loader),
        argv0: loader::argv0(&loader),
        env: loader::env(&loader),
        uid: uid.unwrap_or(0),
        gid: gid.unwrap_or(0),
        groups: Vec::new(),
        image_defaults: has_image.then(|| ImageDefaults {
            entrypoint: None,
            user: uid.map(|uid| uid.to_string()),
            has_gid: gid.is_some(),
            has_start_dir: files.has("start_dir"),
        }),
        log_level,
        log_file,
        disable_aslr: loader.flag("insecure__disable_aslr").unwrap_or(false),
        check_invalid_pointers: libos.flag("check_invalid_pointers").unwrap_or(true),
        fs,
        sys: sys::read(&root.table("sys")),
        file_policy: sgx::file_policy(&sgx),
        sedge: sedge::read(&sedge, has_image),
        origins: Vec::new(),
    };
    let store = sedge.location_of("changes");
    manifest.overlay_conflicts(&store).into_iter().for_each(|found| root.report(found));
    manifest
}

/// Whole tables that Gramine has dropped.
fn check_retired_tables(root: &Table<'_>) {
    root.old_table("pal").ignore_old(&["entrypoint"]);
    root.old_table("glibc").ignore_old(&["heap_size"]);
    let net = root.old_table("net");
    for name in ["allow_bind", "allow_peer", "port", "rules"] {
        net.get_old(name).inspect(|node| node.ignore("write sedge.net: this has no effect"));
    }
}

/// The entrypoint, or an empty path after an error and where the image is to give it.
fn entrypoint(libos: &Table<'_>, loader: &Table<'_>, fs: &mut Fs) -> Located<PathBuf> {
    let old = loader.get_old("exec");
    let Some(node) = libos.get("entrypoint").or(old) else {
        if !fs.root.is_image() {
            libos.missing(
                "entrypoint",
                "name the program, as in libos.entrypoint = \"/usr/bin/app\"",
            );
        }
        return libos.located(PathBuf::new());
    };
    let path = node.nonempty_string().map(|text| {
        let host = text.strip_prefix("file:");
        let guest = host.map_or_else(|| text.into(), |host| fs::expose(fs, host.as_ref(), &node));
        if host.is_some() || node.key() == "loader.exec" {
            node.outdated(format!("write libos.entrypoint = {}, a guest path", quote(&guest)));
        }
        guest
    });
    node.located(path.unwrap_or_default())
}
