//! Following links in the host's tree.

use sedge_pal::file::path::{self, OpenHow};

use crate::base::path::names;
use crate::base::prelude::*;
use crate::vfs::MAX_LINKS;

/// Finds what `name` leads to in the host's tree, whose mounts may follow no link by themselves.
pub(crate) fn follow_on_host(directory: &HostFd, name: &[u8], may_leave: bool) -> Result<HostFd> {
    let (mut at, mut left) = (directory.duplicate()?, vec![name.to_vec()]);
    let (mut links, mut depth) = (0, 0);
    while let Some(name) = left.pop() {
        match path::read_link(&at, &name) {
            Ok(_) if links == MAX_LINKS => return Err(ELOOP),
            Ok(target) => {
                if target.starts_with(b"/") {
                    (at, depth) = (path::open_host(b"/", libc::O_PATH)?, -1);
                }
                left.extend(names(&target).rev().map(<[u8]>::to_vec));
                links += 1;
            }
            Err(EINVAL) => {
                at = path::open_own_at(&at, &name, OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW))?;
                depth += if name == b".." { -1 } else { 1 };
            }
            Err(error) => return Err(error),
        }
        if depth < 0 && !may_leave {
            return Err(EXDEV);
        }
    }
    Ok(at)
}
