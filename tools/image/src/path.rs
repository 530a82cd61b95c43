//! Paths inside an image: plain names between slashes. The root's is empty.

pub use sedge_runtime::changes::{join, split};

pub fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// The path that any text stands for, if no link is on its way. The root is its own parent.
pub fn clean(text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for name in names(text) {
        match name {
            b".." => drop(kept.pop()),
            _ => kept.push(name),
        }
    }
    kept.join(&b'/')
}
