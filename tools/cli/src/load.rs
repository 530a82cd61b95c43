//! Finds and reads the manifest that a command line names.

use std::path::{Path, PathBuf};

use clap::Args;
use sedge_manifest::path::with_ending;
use sedge_manifest::{Define, Diagnostic, ENDINGS, Manifest, Parsed, Source};

// The `-D` option.
#[derive(Args)]
pub struct Defines {
    /// Set a template variable; a bare NAME is true
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    pub list: Vec<Define>,
}

/// The extensions of a name that needs no more.
const WHOLE_NAMES: [&str; 5] = ["manifest", "template", "toml", "j2", "jinja"];

/// Reads a file, or stdin for `-`.
pub fn read(path: &Path) -> Result<Source, Diagnostic> {
    if path == Path::new("-") {
        Source::read("<stdin>", std::io::stdin())
    } else {
        Source::open(path)
    }
}

/// The file that `name` stands for: `NAME.manifest`, `NAME.manifest.template` or `NAME`, whichever
/// is there first. `NAME` comes last because it is often the program itself. One that has a
/// manifest's ending stands for itself, or a guest could put a file of its own before it.
pub fn find(name: &Path, template_first: bool) -> PathBuf {
    let is_whole =
        name.extension().is_some_and(|end| WHOLE_NAMES.iter().any(|known| end == *known));
    let mut candidates = ENDINGS.map(|ending| with_ending(name, ending));
    if template_first {
        candidates.reverse();
    }
    let is_itself = name == Path::new("-") || is_whole && name.exists();
    candidates.into_iter().find(|path| !is_itself && path.is_file()).unwrap_or_else(|| name.into())
}

/// Finds, reads and parses a manifest or a template.
pub fn manifest(name: &Path, defines: &[Define]) -> Result<Parsed, Diagnostic> {
    match find(name, !defines.is_empty()) {
        path if path == Path::new("-") => {
            Ok(Manifest::load(&read(&path)?, defines).with_origins(None))
        }
        path => Manifest::open(path, defines),
    }
}
