//! What to change for each cause: a manifest's keys, or the options of `sedge exec`.

use std::path::{Path, PathBuf};

use sedge_manifest::path::quote;
use sedge_manifest::{Mount, Net};

use crate::advice::{installation, mount_option};

/// How the run was set up, and so what its user can change.
#[derive(Clone, Default)]
pub enum Setup {
    #[default]
    Manifest,
    Exec {
        net: Net,
        /// The caller's working directory, if the guest starts in `/` for lack of it.
        lost_directory: Option<PathBuf>,
        /// The mounts that `--ro` asked for, by their guest paths.
        read_only: Vec<PathBuf>,
    },
}

fn mount_line(guest: &Path, host: &Path, read_only: bool) -> String {
    let uri = quote(format!("file:{}", host.display()));
    let flag = if read_only { ", read_only = true" } else { "" };
    format!("add to fs.mounts: {{ path = {}, uri = {uri}{flag} }}", quote(guest))
}

fn writable(host: &Path, guest: &Path) -> String {
    let or = if host.is_dir() { " (or --cow, which leaves the host's as it is)" } else { "" };
    format!("{}{or}", mount_option("rw", host, guest))
}

impl Setup {
    pub(super) fn is_exec(&self) -> bool {
        matches!(self, Self::Exec { .. })
    }

    pub(super) fn choose(&self, in_manifest: &str, under_exec: &str) -> String {
        if self.is_exec() { under_exec } else { in_manifest }.into()
    }

    pub(super) fn lacks_network(&self) -> bool {
        matches!(self, Self::Exec { net: Net::None, .. })
    }

    pub(super) fn lost_directory(&self) -> Option<&Path> {
        let Self::Exec { lost_directory, .. } = self else { return None };
        lost_directory.as_deref()
    }

    /// For a host path that the guest looked for under the same name.
    pub(super) fn mount(&self, path: &Path, read_only: bool) -> String {
        let is_temporary = matches!(path.to_str(), Some("/tmp" | "/var/tmp"));
        match self {
            Self::Manifest if is_temporary => {
                format!("add to fs.mounts: {{ path = {}, type = \"tmpfs\" }}", quote(path))
            }
            Self::Manifest => mount_line(path, path, read_only),
            Self::Exec { .. } if !read_only => format!("add {}", writable(path, path)),
            Self::Exec { .. } => {
                let whole = Some(installation(path)).filter(|it| !it.is_empty());
                let paths = whole.unwrap_or_else(|| vec![path.into()]);
                let options = paths.iter().map(|path| mount_option("ro", path, path));
                format!("add {}", Vec::from_iter(options).join(" "))
            }
        }
    }

    /// For a file in the caller's directory, which the guest looked for at `path`.
    pub(super) fn start_here(&self, path: &Path, given: &Path, read_only: bool) -> String {
        let in_manifest = format!("set fs.start_dir, or {}", mount_line(path, given, read_only));
        let option = if read_only { "--ro" } else { "--rw" };
        self.choose(&in_manifest, &format!("add {option} . --workdir ."))
    }

    /// For a change in `directory`, which lies in a read-only `mount`.
    pub(super) fn unlock(&self, mount: &Mount, directory: &Path) -> String {
        let rest = directory.strip_prefix(&mount.path).ok();
        let host =
            mount.source().zip(rest).map(|(source, rest)| source.iter().chain(rest).collect());
        let host: Option<PathBuf> = host;
        match (self, mount.source()) {
            (Self::Manifest, _) => {
                let inner = host.filter(|_| directory != mount.path);
                let or = inner.map(|host| format!(", or {}", mount_line(directory, &host, false)));
                let or = or.unwrap_or_default();
                format!("remove read_only from the mount of {}{or}", quote(&mount.path))
            }
            (Self::Exec { read_only, .. }, Some(source)) if read_only.contains(&mount.path) => {
                let old = mount_option("ro", source, &mount.path);
                format!("give {} in place of {old}", writable(source, &mount.path))
            }
            // One of the system's directories.
            (Self::Exec { .. }, Some(_)) => {
                let directory = directory.ancestors().find(|it| it.is_dir()).unwrap_or(directory);
                format!("add {}", mount_option("cow", directory, directory))
            }
            (Self::Exec { .. }, None) if directory.parent().is_some() && directory.is_dir() => {
                format!("add {}", writable(directory, directory))
            }
            (Self::Exec { .. }, None) => self.make_writable(directory),
        }
    }

    pub(super) fn make_writable(&self, directory: &Path) -> String {
        let in_manifest = format!("mount something writable at {}", quote(directory));
        self.choose(&in_manifest, &format!("add {}", mount_option("tmpfs", directory, directory)))
    }
}
