//! A file descriptor as an argument and as a result.

use super::Return;

constants! {
    /// A guest's file descriptor.
    Fd: i32 { AT_FDCWD }
}

impl Return for Fd {
    #[inline]
    fn into_register(self) -> u64 {
        self.0 as u64
    }
}
