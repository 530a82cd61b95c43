//! Finds and reads the manifest that a command line names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sedge_manifest::{Argv, Define, Diagnostic, Manifest, OuterEnv, Parsed, Source};

/// What is tried after a `NAME`.
const ENDINGS: [&str; 2] = [".manifest", ".manifest.template"];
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
    let path = find(name, !defines.is_empty());
    Ok(with_origins(Manifest::load(&read(&path)?, defines), &path))
}

/// Fills [`Manifest::origins`] for what was read from `path`.
pub fn with_origins(mut parsed: Parsed, path: &Path) -> Parsed {
    let Some(manifest) = &mut parsed.draft else { return parsed };
    let mut files = Vec::new();
    if path != Path::new("-") {
        let text = path.as_os_str().as_bytes();
        let name = ENDINGS.iter().find_map(|ending| text.strip_suffix(ending.as_bytes()));
        let name = name.map(|name| Path::new(OsStr::from_bytes(name)));
        files = name.map_or(vec![path.into()], |name| ENDINGS.map(|e| with_ending(name, e)).into());
    }
    if let Argv::File(file) = &manifest.argv.value {
        files.push(file.clone());
    }
    if let OuterEnv::File(file) = &manifest.env.outer {
        files.push(file.value.clone());
    }
    let files = files.iter().filter(|file| file.is_file());
    manifest.origins = files.filter_map(|file| std::path::absolute(file).ok()).collect();
    parsed
}

/// `name` followed by `ending`.
pub fn with_ending(name: &Path, ending: &str) -> PathBuf {
    OsString::from_iter([name.as_os_str(), ending.as_ref()]).into()
}

/// This process's environment, as `NAME=value` strings.
pub fn host_environment() -> Vec<Vec<u8>> {
    let entry = |(name, value)| OsString::from_iter([name, "=".into(), value]).into_vec();
    std::env::vars_os().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn origins_are_the_files_of_this_name_and_those_that_it_reads() {
        let directory = tempfile::tempdir().unwrap();
        let files = ["app.manifest", "app.manifest.template", "argv", "env"];
        let files = files.map(|name| directory.path().join(name));
        let [.., argv, env] = files.each_ref().map(|path| path.display());
        let text =
            format!("loader.argv_src_file = 'file:{argv}'\nloader.env_src_file = 'file:{env}'\n");
        files.iter().for_each(|file| fs::write(file, &text).unwrap());
        fs::write(with_ending(&files[0], ".manifest"), "").unwrap();
        for name in [&directory.path().join("app"), &files[0], &files[1]] {
            assert_eq!(manifest(name, &[]).unwrap().draft.unwrap().origins, files);
        }
    }
}
