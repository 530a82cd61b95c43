//! Folds the paths that a run used into a few mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use sedge_manifest::path::clean;

use super::usage::{Usage, Use};

/// A directory is mounted in place of this many of its entries.
const CROWD: usize = 4;
const MAX_LINKS: u32 = 40;
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// Each directory in one of these belongs to one package, or holds one kind of public file.
const SHELVES: [&str; 11] = [
    "/usr/local/lib",
    "/usr/local/share",
    "/usr/local",
    "/usr/lib",
    "/usr/libexec",
    "/usr/share",
    "/usr",
    "/lib",
    "/opt",
    "/nix/store",
    "/snap",
];

/// Where every program keeps something, and where every user does.
const COMMON: [&str; 15] = [
    "/etc",
    "/home",
    "/media",
    "/mnt",
    "/root",
    "/run",
    "/run/user",
    "/srv",
    "/var",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/mail",
    "/var/opt",
    "/var/spool",
];
const COMMON_AT_HOME: [&str; 8] = [
    ".cache",
    ".config",
    ".local",
    ".local/bin",
    ".local/lib",
    ".local/share",
    ".local/state",
    "bin",
];
/// The variables that name more such directories.
const COMMON_BY_NAME: [&str; 6] = [
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

/// Each gives more than those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grant {
    /// A directory that only has to exist.
    Empty,
    Scratch,
    ReadOnly,
    Writable,
}

/// Whether a directory holds what belongs to other programs or users. None is ever mounted.
fn is_shared(directory: &Path) -> bool {
    static SHARED: LazyLock<BTreeSet<PathBuf>> = LazyLock::new(|| {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let above_home = home.iter().flat_map(|home| home.ancestors()).map(PathBuf::from);
        let at_home = home.iter().flat_map(|home| COMMON_AT_HOME.map(|name| home.join(name)));
        let named = COMMON_BY_NAME.iter().filter_map(std::env::var_os).map(PathBuf::from);
        let fixed =
            ["/"].iter().chain(&TEMPORARY).chain(&SHELVES).chain(&COMMON).map(PathBuf::from);
        let all = above_home.chain(at_home).chain(named).chain(fixed);
        all.filter_map(|path| path.canonicalize().ok()).collect()
    });
    let Ok(real) = directory.canonicalize() else { return false };
    let is_sticky =
        |about: Metadata| about.is_dir() && about.permissions().mode() & libc::S_ISVTX != 0;
    SHARED.contains(&real)
        || real.parent().is_some_and(|above| above == "/home" || above == "/run/user")
            && real.is_dir()
        || real.metadata().is_ok_and(is_sticky)
}

/// Whether a directory holds too much to be mounted for the sake of reading a few files.
fn is_broad(directory: &Path) -> bool {
    let is_top = directory.iter().count() <= 2 && !is_programs(directory);
    is_top || is_shared(directory)
}

fn is_programs(directory: &Path) -> bool {
    ["/bin", "/sbin", "/lib32", "/lib64"].iter().any(|path| directory == Path::new(path))
}

/// The directory of installed software that `path` lies in, or else `path`.
fn package_of(path: &Path) -> &Path {
    let is_package = |directory: &&Path| {
        is_programs(directory)
            || directory
                .parent()
                .is_some_and(|above| SHELVES.iter().any(|shelf| above == Path::new(shelf)))
    };
    path.ancestors().find(is_package).filter(|package| !is_broad(package)).unwrap_or(path)
}

pub(super) struct Layout<'a> {
    usage: &'a Usage,
    /// The mounts, each at its path on the host, and parents first.
    pub grants: BTreeMap<PathBuf, Grant>,
    /// The shared directories in which the run made entries, other than temporary files.
    pub withheld: BTreeSet<PathBuf>,
    /// The files in those beside which it made a journal, a lock or a draft. In a private `tmpfs`
    /// such a thing would protect nothing, so the next run must fail to make it.
    pub stranded: BTreeSet<PathBuf>,
}

impl<'a> Layout<'a> {
    pub fn new(usage: &'a Usage) -> Self {
        let (grants, withheld, stranded) = Default::default();
        let mut layout = Self { usage, grants, withheld, stranded };
        for (path, &how) in &usage.paths {
            layout.add(path, how, MAX_LINKS);
        }
        for directory in layout.stranded.iter().filter_map(|file| file.parent()) {
            layout.grants.insert(directory.into(), Grant::Empty);
        }
        layout.drop_covered();
        while layout.fold() {
            layout.drop_covered();
        }
        layout
    }

    fn grant(&mut self, path: &Path, grant: Grant) {
        let known = self.grants.entry(path.into()).or_insert(grant);
        *known = grant.max(*known);
    }

    /// Follows `path` as the host does, and grants each link on the way and what it ends at.
    fn add(&mut self, path: &Path, how: Use, links_left: u32) {
        let (mut at, mut rest) = (PathBuf::from("/"), path.components());
        while let Some(component) = rest.next() {
            match component {
                Component::Normal(name) => at.push(name),
                Component::ParentDir => {
                    self.add_real(&at, Use::Seen);
                    at.pop();
                }
                _ => {}
            }
            if at.starts_with("/proc") || at.starts_with("/sys") {
                return;
            }
            let is_last = rest.as_path().as_os_str().is_empty();
            let Ok(target) = at.read_link() else { continue };
            if at.parent() == Some("/dev".as_ref()) || is_last && how == Use::Entry {
                break;
            }
            let directory = at.parent().unwrap_or(&at);
            if is_broad(directory) {
                // A mount's source is resolved on the host, so the link becomes what it points to.
                self.add_real(&clean(&at.join(rest.as_path())), how);
            } else {
                self.add_real(directory, Use::Read);
            }
            if let Some(links_left) = links_left.checked_sub(1) {
                self.add(&clean_end(directory.join(target).join(rest.as_path())), how, links_left);
            }
            return;
        }
        self.add_real(&at, how);
    }

    fn add_real(&mut self, path: &Path, how: Use) {
        if path.starts_with("/dev") && !path.starts_with("/dev/shm/") {
            return;
        }
        if how >= Use::Written {
            return self.add_change(path, how);
        }
        if !path.exists() || path.ancestors().any(|above| self.is_made(above)) {
            return;
        }
        let package = package_of(path);
        let is_passage = package.is_dir()
            && (is_broad(package) || how == Use::Seen && package == path && !is_installed(path));
        self.grant(package, if is_passage { Grant::Empty } else { Grant::ReadOnly });
    }

    /// Whether the run made `path`, or would have.
    fn is_made(&self, path: &Path) -> bool {
        self.usage.paths.get(path) == Some(&Use::Entry) && self.usage.is_new(path)
            || self.usage.wanted_directories.contains(path)
                && is_empty_directory(path)
                && is_temporary(path.parent())
    }

    fn add_change(&mut self, path: &Path, how: Use) {
        // Even one that the run made, such as a first `~/.cache`, will fill with others' files.
        if is_shared(path) && !(how == Use::Entry && path.is_symlink()) {
            return self.grant(path, if how == Use::Entry { Grant::Empty } else { Grant::Scratch });
        }
        let is_fleeting = |path: &Path| !path.exists() || self.is_made(path) && !is_shared(path);
        // The topmost name that the next run may have to make.
        let made = path
            .ancestors()
            .take_while(|above| is_fleeting(above) || *above == path && how == Use::Entry)
            .last();
        let Some((made, directory)) = made.and_then(|made| Some((made, made.parent()?))) else {
            return self.grant(path, Grant::Writable);
        };
        if !is_shared(directory) {
            return self.grant(directory, Grant::Writable);
        }
        let is_temporary = is_temporary(Some(directory));
        let is_kept = made.exists() && !(is_temporary && is_empty_directory(made));
        if is_kept || !is_temporary {
            self.withheld.insert(directory.into());
        }
        if !is_kept && !is_temporary {
            self.stranded.extend(self.namesake(made));
        }
        // A link would bring its target along, and a socket must be made anew by each run.
        if is_kept && !made.is_symlink() && (made.is_file() || made.is_dir()) {
            self.grant(made, Grant::Writable);
        } else {
            self.grant(directory, Grant::Scratch);
        }
    }

    /// A file that the run changed and that `path` is named after, as `db-journal` is after `db`.
    fn namesake(&self, path: &Path) -> Option<PathBuf> {
        let name = path.file_name()?.as_bytes();
        let ends = (1..name.len()).filter(|&end| name[end].is_ascii_punctuation());
        let mut stems = ends.map(|end| path.with_file_name(OsStr::from_bytes(&name[..end])));
        stems.find(|stem| self.usage.paths.get(stem) >= Some(&Use::Written) && stem.is_file())
    }

    /// Removes what a mount above gives already, and directories that mounts below bring about.
    fn drop_covered(&mut self) {
        let all = self.grants.clone();
        self.grants.retain(|path, &mut grant| {
            let mut above = path.ancestors().skip(1).filter_map(|above| all.get(above));
            let least = if grant == Grant::Scratch { Grant::Writable } else { grant };
            let is_covered = above.any(|&above| above >= least && above >= Grant::ReadOnly);
            let is_implied = grant == Grant::Empty
                && !is_temporary(Some(path))
                && all.range(path.clone()..).nth(1).is_some_and(|(next, _)| next.starts_with(path));
            !is_covered && !is_implied && (grant != Grant::Empty || path.parent().is_some())
        });
    }

    /// Mounts the deepest crowded directory as a whole. Returns whether there was one.
    fn fold(&mut self) -> bool {
        let mut entries = BTreeMap::<&Path, usize>::new();
        for (path, _) in self.grants.iter().filter(|(_, grant)| **grant == Grant::ReadOnly) {
            // A name that TOML cannot hold has to be reached through its directory.
            let weight = if path.to_str().is_none() { CROWD } else { 1 };
            *entries.entry(path.parent().unwrap_or(path)).or_default() += weight;
        }
        let is_crowded =
            |&(directory, count): &(&Path, usize)| count >= CROWD && !is_broad(directory);
        let deepest =
            entries.into_iter().rfind(is_crowded).map(|(directory, _)| directory.to_owned());
        deepest.inspect(|directory| self.grant(directory, Grant::ReadOnly)).is_some()
    }
}

/// `path` without the slash that joining an empty path leaves.
fn clean_end(path: PathBuf) -> PathBuf {
    path.components().collect()
}

fn is_installed(path: &Path) -> bool {
    is_programs(path) || SHELVES.iter().any(|shelf| path.starts_with(shelf))
}

pub(super) fn is_temporary(directory: Option<&Path>) -> bool {
    TEMPORARY.iter().any(|path| directory == Some(Path::new(path)))
}

fn is_empty_directory(path: &Path) -> bool {
    path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}
