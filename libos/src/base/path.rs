//! Paths as bytes. Nothing here looks at a file.

use alloc::vec::Vec;

/// The first name, and what follows it.
pub(crate) fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let path = trim_slashes(path);
    path.split_at(path.iter().position(|&byte| byte == b'/').unwrap_or(path.len()))
}

/// What comes before the last name, and that name with any trailing slashes.
pub(crate) fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(path.len(), |last| last + 1);
    path.split_at(path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

pub(crate) fn trim_slashes(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|&&byte| byte == b'/').count()..]
}

pub(crate) fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

#[inline(always)]
pub(crate) fn goes_up(path: &[u8]) -> bool {
    path.windows(2).any(|pair| pair == b"..") && has_dot_dot(path)
}

#[cold]
fn has_dot_dot(path: &[u8]) -> bool {
    names(path).any(|name| name == b"..")
}

/// Whether a link with this target can lead above its own directory.
pub(crate) fn may_lead_out(target: &[u8]) -> bool {
    target.starts_with(b"/") || goes_up(target)
}

/// What follows `directory` in `path`, without a leading slash, if `path` is at or under it.
pub(crate) fn strip_directory<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))? {
        rest @ [] | [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

pub(crate) fn join(directory: &[u8], rest: &[u8]) -> Vec<u8> {
    let needs_slash = !rest.is_empty() && !directory.ends_with(b"/");
    [directory, if needs_slash { b"/" } else { b"" }, rest].concat()
}

pub(crate) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What comes before the first NUL, if there is one.
pub(crate) fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_at_either_end() {
        assert_eq!(split_first(b"//a//b/"), (&b"a"[..], &b"//b/"[..]));
        assert_eq!(split_first(b"/"), (&b""[..], &b""[..]));
        assert_eq!(split_last(b"/a/b//"), (&b"/a/"[..], &b"b//"[..]));
        assert_eq!(split_last(b"a"), (&b""[..], &b"a"[..]));
        assert_eq!(split_last(b"//"), (&b"//"[..], &b""[..]));
    }

    #[test]
    fn only_a_whole_name_goes_up() {
        assert!(goes_up(b"..") && goes_up(b"a/../b") && goes_up(b"a/..//"));
        assert!(!goes_up(b"a..b/...") && !goes_up(b"..a/b.."));
        assert!(may_lead_out(b"/a") && !may_lead_out(b"a/./b"));
    }

    #[test]
    fn a_directory_holds_what_lies_under_it_and_no_longer_name() {
        assert_eq!(strip_directory(b"/a/b/c", b"/a"), Some(&b"b/c"[..]));
        assert_eq!(strip_directory(b"/a", b"/a"), Some(&b""[..]));
        assert_eq!(strip_directory(b"/a", b"/"), Some(&b"a"[..]));
        assert_eq!(strip_directory(b"/ab", b"/a"), None);
    }

    #[test]
    fn joining_adds_one_slash_where_one_is_missing() {
        assert_eq!(join(b"/", b"a"), b"/a");
        assert_eq!(join(b"/a", b"b"), b"/a/b");
        assert_eq!(join(b"/a", b""), b"/a");
    }
}
