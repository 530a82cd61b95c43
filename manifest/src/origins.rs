//! A manifest's file, and the other host files that decide what its next run may do.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::path::with_ending;
use crate::{Argv, Define, Diagnostic, Manifest, OuterEnv, Parsed, Source};

/// What follows an application's name in those of its manifest and its template.
pub const ENDINGS: [&str; 2] = [".manifest", ".manifest.template"];

impl Manifest {
    /// Reads a manifest or a template as [`Self::load`] does, and fills [`Self::origins`].
    pub fn open(path: impl AsRef<Path>, defines: &[Define]) -> Result<Parsed, Diagnostic> {
        let path = path.as_ref();
        Ok(Self::load(&Source::open(path)?, defines).with_origins(Some(path)))
    }
}

impl Parsed {
    /// Fills [`Manifest::origins`] for what was read from `path`, or from no file.
    #[must_use]
    pub fn with_origins(mut self, path: Option<&Path>) -> Self {
        let Some(manifest) = &mut self.draft else { return self };
        let mut files = Vec::new();
        if let Some(path) = path {
            let text = path.as_os_str().as_bytes();
            let name = ENDINGS.iter().find_map(|ending| text.strip_suffix(ending.as_bytes()));
            let name = name.map(|name| Path::new(OsStr::from_bytes(name)));
            files =
                name.map_or(vec![path.into()], |name| ENDINGS.map(|e| with_ending(name, e)).into());
        }
        if let Argv::File(file) = &manifest.argv.value {
            files.push(file.clone());
        }
        if let OuterEnv::File(file) = &manifest.env.outer {
            files.push(file.value.clone());
        }
        let files = files.iter().filter(|file| file.is_file());
        manifest.origins = files.filter_map(|file| std::path::absolute(file).ok()).collect();
        self
    }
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
        for name in &files[..2] {
            assert_eq!(Manifest::open(name, &[]).unwrap().draft.unwrap().origins, files);
        }
    }
}
