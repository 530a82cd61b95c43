//! What a guest must not change although it lies in a writable mount: the files that it was started
//! from, the cache of images, its store, and read-only mounts. The names on the way to them must stay as well, or another file
//! could take the place of one. So must those on the way to any host path that the manifest names,
//! or a link could lead the next run elsewhere.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::paths::{self, Access, AllowedPath};

fn is_writable(paths: &[AllowedPath], path: &Path) -> bool {
    paths::holding(paths, path).is_some_and(AllowedPath::is_writable)
}

/// Resolves `path` from the canonical `start`, and adds each name that it passes, links included.
fn walk(start: &Path, path: &Path, links_left: u32, passed: &mut BTreeSet<PathBuf>) -> PathBuf {
    let mut reached = start.to_owned();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(reached.pop()),
            Component::Normal(name) => {
                let next = reached.join(name);
                passed.insert(next.clone());
                reached = match (next.read_link(), links_left.checked_sub(1)) {
                    (Ok(target), Some(left)) => walk(&reached, &target, left, passed),
                    _ => next,
                };
            }
            Component::CurDir => {}
            root => reached.push(root),
        }
    }
    reached
}

/// Adds each of the absolute `origins` as read-only, if a writable path holds it. Of what lies in one, only the
/// directories of `overlays` stay writable. Returns the names in writable directories that may be neither removed nor replaced, in order.
pub fn protect(
    paths: &mut Vec<AllowedPath>,
    origins: &[PathBuf],
    named: &[PathBuf],
    overlays: &[&Path],
) -> Vec<PathBuf> {
    const MAXSYMLINKS: u32 = 40;
    let mut passed = BTreeSet::new();
    let writes_host = paths.iter().any(|allowed| allowed.access == Access::Write);
    for origin in
        origins.iter().filter(|origin| writes_host && (origin.is_file() || origin.is_dir()))
    {
        let path = walk("/".as_ref(), origin, MAXSYMLINKS, &mut passed);
        for inner in paths.iter_mut().filter(|it| it.access == Access::Write) {
            if inner.path.starts_with(&path) && !overlays.contains(&&*inner.path) {
                inner.access = Access::Read;
            }
        }
        let outer = paths::holding(paths, &path).filter(|outer| outer.is_writable());
        if let Some(&AllowedPath { follows_links, .. }) = outer {
            paths.retain(|allowed| allowed.path != path);
            paths.push(AllowedPath { path, access: Access::Read, follows_links });
        }
        paths.sort();
        paths.dedup();
    }
    let is_in_reach = |path: &&PathBuf| !path.starts_with("/proc") && path.exists();
    for path in named.iter().filter(is_in_reach) {
        walk("/".as_ref(), path, MAXSYMLINKS, &mut passed);
    }
    let read_only = paths.iter().filter(|allowed| allowed.access == Access::Read);
    passed.extend(read_only.flat_map(|allowed| allowed.path.ancestors()).map(Path::to_owned));
    let can_be_moved = |name: &PathBuf| name.parent().is_some_and(|it| is_writable(paths, it));
    passed.into_iter().filter(can_be_moved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_on_the_way_is_pinned_if_its_directory_is_writable() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name: &str| directory.path().canonicalize().unwrap().join(name);
        std::fs::create_dir_all(at("rw/real/deep")).unwrap();
        std::fs::write(at("rw/real/app.manifest"), "").unwrap();
        std::os::unix::fs::symlink("real/deep", at("rw/link")).unwrap();
        let allowed = |name, access| AllowedPath { path: at(name), access, follows_links: false };
        let mut paths = vec![allowed("rw", Access::Write)];

        let pins =
            protect(&mut paths, &[at("rw/link/../app.manifest"), at("rw/missing")], &[], &[]);
        assert_eq!(pins, ["rw/link", "rw/real", "rw/real/app.manifest", "rw/real/deep"].map(at));
        assert_eq!(paths[1], allowed("rw/real/app.manifest", Access::Read));
    }
}
