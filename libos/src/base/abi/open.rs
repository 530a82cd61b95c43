//! The flags of `open`, which `fcntl` and `ioctl` take too.

constants! { AccessMode: u32 { O_RDONLY, O_WRONLY, O_RDWR, O_ACCMODE = 3 } }

flags! {
    OpenFlags: u32, with AccessMode = 3 {
        O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND, O_NONBLOCK, O_SYNC, O_DSYNC, O_ASYNC, O_DIRECT,
        O_LARGEFILE = 0o100000, O_TMPFILE, O_DIRECTORY, O_NOFOLLOW, O_NOATIME, O_CLOEXEC, O_PATH,
    }
}
