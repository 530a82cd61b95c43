//! Reading directories.

use crate::base::abi::dirent::{NAME_OFFSET, records};
use crate::base::caller::Caller;
use crate::base::ownership::Uses;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{self, Dentry};

syscalls! { Desc:
    getdents(fd: Fd, buffer: GuestAddr, len: u32);
    getdents64(fd: Fd, buffer: GuestAddr, len: u32);
}

/// The older record is as long as the newer, but has the type at its end.
fn getdents(task: &Task, fd: Fd, buffer: GuestAddr, len: u32) -> Result<usize> {
    const MOST: u32 = 1 << 20;
    // Linux takes a length beyond an int for a negative one.
    let len = if i32::try_from(len).is_ok() { len.min(MOST) } else { 0 };
    let mut bytes = vec![0; getdents64(task, fd, buffer, len)?];
    pal::guest::read(buffer, &mut bytes)?;
    records(&mut bytes).for_each(|record| record[NAME_OFFSET - 1..].rotate_left(1));
    pal::guest::write(buffer, &bytes).map(|()| bytes.len())
}

fn getdents64(task: &Task, fd: Fd, buffer: GuestAddr, len: u32) -> Result<usize> {
    let file = task.file(fd)?;
    let len = vfs::read_directory(task, task.listings(), &file, buffer, len as usize)?;
    if len > 0 && task.ownership().has(Uses::NUMBERS) {
        vfs::numbers::show_in_listing(task, Dentry::from(file).stat(task)?.device, buffer, len)?;
    }
    Ok(len)
}
