//! The one program that every sandbox has, since an image need not hold a shell or `cat`.
//!
//! It is the `sedge` executable as a guest, entered before the C library has started. So nothing
//! here may call that library, allocate or panic. Dropping an `OwnedFd` would call it.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{BorrowedFd, IntoRawFd};

use rustix::fs::{FileType, Mode, OFlags, fstat, ftruncate, mkdir, open};
use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::stdio::{stdin, stdout};

/// Where the guest sees it. The executable knows by this `argv[0]` that it is meant.
pub const PATH: &str = "/dev/sedge/sandbox";

/// Copies stdin to stdout. That is how the first process shows that it runs, and then waits.
pub const ECHO: &str = "echo";
/// Copies a regular file to stdout.
pub const READ: &str = "read";
/// Copies stdin to a regular file, and makes the directories that it lacks.
pub const WRITE: &str = "write";

/// The exit status is an errno, or this for a file such as a FIFO, which might never end.
pub const NOT_REGULAR: u8 = 200;

/// The program's `main`.
///
/// # Safety
/// `words` points to `count` strings.
pub unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> ! {
    let word = |index: c_int| {
        // SAFETY: the caller vouches for each string, and so for each byte up to its NUL. The
        // volatile read keeps the compiler from calling the C library's `strlen`.
        (index < count).then(|| unsafe {
            let start = words.add(index as usize).read().cast::<u8>();
            let len = (0..).take_while(|&at| start.add(at).read_volatile() != 0).count();
            CStr::from_bytes_with_nul_unchecked(std::slice::from_raw_parts(start, len + 1))
        })
    };
    let is = |verb: &str| word(1).is_some_and(|given| given.to_bytes() == verb.as_bytes());
    let done = match word(2) {
        None if is(ECHO) => copy(stdin(), stdout()),
        Some(path) if is(READ) => {
            open_regular(path, OFlags::RDONLY).and_then(|file| copy(file, stdout()))
        }
        Some(path) if is(WRITE) => create(path).and_then(|file| copy(stdin(), file)),
        _ => Err(Errno::INVAL),
    };
    sedge_pal::process::exit(done.map_or_else(|error| error.raw_os_error() as u8, |()| 0))
}

fn open_regular(path: &CStr, flags: OFlags) -> Result<BorrowedFd<'static>> {
    let not_regular = Errno::from_raw_os_error(NOT_REGULAR.into());
    let file = open(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::from(0o666))
        .map_err(|error| if error == Errno::NXIO { not_regular } else { error })?;
    // SAFETY: it is never closed.
    let file = unsafe { BorrowedFd::borrow_raw(file.into_raw_fd()) };
    match FileType::from_raw_mode(fstat(file)?.st_mode) {
        FileType::RegularFile => Ok(file),
        FileType::Directory => Err(Errno::ISDIR),
        _ => Err(not_regular),
    }
}

fn create(path: &CStr) -> Result<BorrowedFd<'static>> {
    let open = || open_regular(path, OFlags::WRONLY | OFlags::CREATE);
    let file = match open() {
        Err(Errno::NOENT) => make_parents(path.to_bytes()).and_then(|()| open()),
        file => file,
    }?;
    ftruncate(file, 0).map(|()| file)
}

fn make_parents(path: &[u8]) -> Result<()> {
    let mut above = [0; libc::PATH_MAX as usize];
    for (at, &byte) in path.iter().enumerate().take(above.len() - 1) {
        if byte == b'/' && at > 0 {
            // SAFETY: those before are bytes of a C string, and this one is still a NUL.
            let directory = unsafe { CStr::from_bytes_with_nul_unchecked(&above[..=at]) };
            match mkdir(directory, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error),
            }
        }
        above[at] = byte;
    }
    Ok(())
}

fn copy(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Result<()> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 1 << 16];
    loop {
        let mut left: &[u8] = match read(from, &mut buffer) {
            Ok(([], _)) => return Ok(()),
            Ok((bytes, _)) => bytes,
            Err(Errno::INTR) => continue,
            Err(error) => return Err(error),
        };
        while !left.is_empty() {
            left = &left[retry_on_intr(|| write(to, left))?..];
        }
    }
}
