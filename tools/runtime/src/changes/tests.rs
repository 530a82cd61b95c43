//! Views of states that were written by hand, as a guest that has taken over its LibOS could.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::{Mode, OFlags, mkdirat};
use sedge_libos::config::{Config, LowerSpec};
use sedge_libos::overlay::state::{Entry, Origin, State};
use sedge_libos::overlay::{Lower, Owners};
use tempfile::TempDir;

use super::tree::{Tree, join};
use super::{View, differences};
use crate::error::Result;
use crate::host::path_bytes;

const DIRECTORY: u32 = libc::S_IFDIR | 0o755;
const FILE: u32 = libc::S_IFREG | 0o644;

fn trees() -> TempDir {
    let dir = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
    let path = |name| dir.path().join(name);
    for name in ["lower/etc", "0/upper/one", "0/upper/two"] {
        fs::create_dir_all(path(name)).unwrap();
    }
    for name in ["secret", "lower/etc/passwd", "0/upper/file"] {
        fs::write(path(name), name).unwrap();
    }
    for (name, target) in [("up", "../.."), ("root", "/"), ("loop", "loop"), ("out", "../secret")] {
        symlink(target, path("lower").join(name)).unwrap();
    }
    dir
}

/// Each entry has a path, a mode, and perhaps an origin.
fn view(dir: &TempDir, entries: &[(&[u8], u32, Option<&str>)]) -> Result<View> {
    let entry = |&(path, mode, origin): &(&[u8], u32, Option<&str>)| {
        let origin =
            origin.map(|it| Origin { path: it.into(), is_hollow: true, is_pristine: true });
        let owners = Owners { mode, ..Owners::default() };
        (path.to_vec(), Entry { owners, is_mode_recorded: false, capabilities: None, origin })
    };
    let entries = [(&b""[..], DIRECTORY, Some(""))].iter().chain(entries).map(entry).collect();
    let spec = LowerSpec { directory: path_bytes(&dir.path().join("lower")), ..Default::default() };
    let lower = Lower::open(&spec, &Config::default()).unwrap();
    View::with_changes(lower, &dir.path().join("0/upper"), State { entries, ..State::default() })
}

#[test]
fn links_lead_nowhere_but_inside_the_tree() {
    let dir = trees();
    let view = view(&dir, &[(b"one", DIRECTORY, Some("etc"))]).unwrap();
    let resolve = |path: &str| view.resolve(path.as_bytes()).map_err(|it| it.raw_os_error());
    assert_eq!(resolve("/../up/root/./one/passwd"), Ok(b"one/passwd".to_vec()));
    let errors = ["out", "etc", "loop", "one/passwd/"].map(|path| resolve(path).unwrap_err());
    assert_eq!(errors, [libc::ENOENT, libc::ENOENT, libc::ELOOP, libc::ENOTDIR].map(Some));
    for path in ["out", "../secret", "up/secret", "/one"] {
        assert!(view.open_file(path.as_bytes()).is_err(), "{path}");
    }
}

#[test]
fn entries_that_form_no_tree_are_refused() {
    let dir = trees();
    let lies: [&[(&[u8], _, _)]; 4] = [
        &[(b"one/file", FILE, None)],
        &[(b"file", FILE, None), (b"file/below", FILE, None)],
        &[(b"one", DIRECTORY, Some("etc")), (b"two", DIRECTORY, Some("etc"))],
        &[(b"one", FILE, None)],
    ];
    for entries in lies {
        let error = view(&dir, entries).and_then(|view| differences(&view)).unwrap_err();
        assert!(error.to_string().contains("the store is damaged"), "{error}");
    }
}

#[test]
fn an_origin_cannot_lead_through_a_link() {
    let dir = trees();
    for origin in ["out", "up/secret"] {
        let view = view(&dir, &[(b"file", FILE, Some(origin)), (b"one", DIRECTORY, Some("up"))]);
        let view = view.unwrap();
        assert!(view.open_file(b"file").is_err());
        assert_eq!(view.names(b"one").unwrap(), [b""; 0]);
    }
}

#[test]
fn a_tree_may_be_deeper_than_the_longest_path() {
    let dir = trees();
    let (upper, name) = (Tree::at(&dir.path().join("0/upper")).unwrap(), [b'x'; 200]);
    let mut paths = vec![Vec::new()];
    for depth in 0..50 {
        mkdirat(upper.open(&paths[depth], OFlags::PATH).unwrap(), &name[..], Mode::RWXU).unwrap();
        paths.push(join(&paths[depth], &name));
    }
    let entries = Vec::from_iter(paths[1..].iter().map(|path| (&path[..], DIRECTORY, None)));
    let changes = differences(&view(&dir, &entries).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(changes.into_iter().map(|change| change.path)), paths[1..]);
}
