//! Folds the paths that a run used into a few mounts.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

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

/// Each gives more than those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grant {
    /// A directory that only has to exist.
    Empty,
    Scratch,
    ReadOnly,
    Writable,
}

/// Whether a directory holds too much of others' to be mounted for the sake of a few files.
fn is_broad(directory: &Path) -> bool {
    let is_home = std::env::home_dir().is_some_and(|home| home.starts_with(directory));
    let is_top = directory.iter().count() <= 2 && !is_programs(directory);
    let is_listed = |list: &[&str]| list.iter().any(|path| directory == Path::new(path));
    is_home
        || is_top
        || is_listed(&TEMPORARY)
        || is_listed(&SHELVES)
        || directory.parent() == Some("/home".as_ref())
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

struct Layout<'a> {
    usage: &'a Usage,
    grants: BTreeMap<PathBuf, Grant>,
}

/// The mounts, each at its path on the host, and parents first.
pub(super) fn mounts(usage: &Usage) -> BTreeMap<PathBuf, Grant> {
    let mut layout = Layout { usage, grants: BTreeMap::new() };
    for (path, &how) in &usage.paths {
        layout.add(path, how, MAX_LINKS);
    }
    layout.drop_covered();
    while layout.fold() {
        layout.drop_covered();
    }
    layout.grants
}

impl Layout<'_> {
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
        let is_fleeting = |path: &Path| !path.exists() || self.is_made(path);
        // The topmost name that the next run may have to make.
        let made = path
            .ancestors()
            .take_while(|above| is_fleeting(above) || *above == path && how == Use::Entry)
            .last();
        let Some((made, directory)) = made.and_then(|made| Some((made, made.parent()?))) else {
            let grant = if is_temporary(Some(path)) { Grant::Scratch } else { Grant::Writable };
            return self.grant(path, grant);
        };
        let is_kept = made.exists() && !is_empty_directory(made);
        let is_scratch = is_temporary(Some(directory)) && !is_kept;
        self.grant(directory, if is_scratch { Grant::Scratch } else { Grant::Writable });
    }

    /// Removes what a mount above gives already, and directories that mounts below bring about.
    fn drop_covered(&mut self) {
        let all = self.grants.clone();
        self.grants.retain(|path, &mut grant| {
            let mut above = path.ancestors().skip(1).filter_map(|above| all.get(above));
            let is_covered = above.any(|&above| above >= grant && above >= Grant::ReadOnly);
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
