//! `sedge check`: the mistakes in a manifest's text, and those that only the host can show.

mod elf;
mod host;
mod libraries;
mod program;

use std::path::Path;

use sedge_manifest::{Define, Diagnostic, Manifest, Parsed, Severity};
use sedge_runtime::GuestTree;

use crate::load;
use crate::output::{Outcome, tell};

/// Reports on stderr, and fails if the manifest has an error.
pub fn command(name: &Path, defines: &[Define]) -> Outcome<()> {
    let Parsed { draft, mut diagnostics } = load::manifest(name, defines)?;
    if let Some(manifest) = &draft {
        let (found, program) = examine_start(manifest);
        diagnostics.extend(found);
        diagnostics.extend(host::trusted_files(manifest));
        diagnostics.extend(libraries::check(program));
    }
    if diagnostics.iter().any(is_error) {
        return Err(diagnostics.into());
    }
    diagnostics.iter().for_each(tell);
    Ok(())
}

/// What keeps the guest from its first instruction on this host.
pub fn start_errors(manifest: &Manifest) -> Vec<Diagnostic> {
    examine_start(manifest).0.into_iter().filter(is_error).collect()
}

fn is_error(found: &Diagnostic) -> bool {
    found.severity == Severity::Error
}

fn examine_start(manifest: &Manifest) -> (Vec<Diagnostic>, program::Program<'_>) {
    let mut found = host::mounts(manifest);
    found.extend(sedge_runtime::devices::find(manifest).err().into_iter().flatten());
    let tree = GuestTree::new(manifest);
    found.extend(host::start_dir(manifest, &tree));
    found.extend(host::log_file(manifest));
    found.extend(manifest.argv(&[]).err());
    let environment = manifest.environment(&sedge_manifest::host_environment());
    let environment = environment.map_err(|error| found.push(error)).unwrap_or_default();
    let mut program = program::Program::new(manifest, tree, environment);
    program.load();
    found.append(&mut program.found);
    (found, program)
}
