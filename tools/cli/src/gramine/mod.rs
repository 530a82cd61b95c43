//! Gramine's commands, which Sedge becomes when it is called by their names.

mod direct;
mod manifest;
mod pf_crypt;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sedge_manifest::path::quote;

use crate::output::{self, Outcome, cannot};

/// Gramine's exit status for a failure.
const FAILURE: i32 = 1;
/// Gramine's exit status for a wrong command line.
const USAGE: i32 = 2;

/// Takes the whole command line and gives the exit status.
type Personality = fn(&[OsString]) -> i32;

const PERSONALITIES: &[(&str, Personality)] = &[
    ("gramine-direct", direct::main),
    ("gramine-manifest", manifest::render),
    ("gramine-manifest-check", manifest::check),
    ("gramine-argv-serializer", serialize_argv),
    ("gramine-sgx-pf-crypt", pf_crypt::main),
];

/// The command with this file name, if it is one of Gramine's.
pub fn personality(name: &OsStr) -> Option<Personality> {
    PERSONALITIES.iter().find(|(known, _)| name == *known).map(|&(_, main)| main)
}

/// `sedge gramine-links`. Without `force`, it makes no link unless it can make them all.
pub fn make_links(directory: &Path, force: bool) -> Outcome<()> {
    let sedge = std::env::current_exe().map_err(|e| format!("cannot find this program: {e}"))?;
    let links = PERSONALITIES.iter().map(|(name, _)| directory.join(name));
    let links: Vec<_> =
        links.filter(|link| !link.read_link().is_ok_and(|to| to == sedge)).collect();
    for link in links.iter().filter(|link| link.symlink_metadata().is_ok()) {
        if !force {
            return Err(format!("{} exists; pass --force to replace it", quote(link)).into());
        }
        if *link == sedge {
            return Err(format!("{} is this program itself", quote(link)).into());
        }
        fs::remove_file(link).map_err(|error| cannot("replace", link, &error))?;
    }
    fs::create_dir_all(directory).map_err(|error| cannot("make", directory, &error))?;
    links.iter().try_for_each(|link| {
        std::os::unix::fs::symlink(&sedge, link).map_err(|error| cannot("make", link, &error))
    })
}

fn serialize_argv(args: &[OsString]) -> i32 {
    let strings: Vec<&[u8]> = args[1..].iter().flat_map(|arg| [arg.as_bytes(), b"\0"]).collect();
    output::write(None, &strings.concat())
        .map_or_else(|failed| failed.report("gramine-argv-serializer", FAILURE), |()| 0)
}
