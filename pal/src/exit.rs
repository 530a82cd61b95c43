//! Ending the process, and telling the user why.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

/// The exit status for Sedge's own errors.
pub const FAILURE_STATUS: u8 = 125;

pub(crate) static ERROR_FD: AtomicI32 = AtomicI32::new(2);

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the process ends.
        let _ = unsafe { host!(SYS_exit_group, status) };
    }
}

/// Ends the process with a message and the status for Sedge's own errors.
pub fn fail_with(message: fmt::Arguments<'_>) -> ! {
    report(message);
    exit(FAILURE_STATUS)
}

/// Writes a line for the user, whatever the log level. It does not allocate, so it always works.
pub fn report(message: fmt::Arguments<'_>) {
    struct Line([u8; 512], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let len = text.len().min(self.0.len() - 1 - self.1);
            self.0[self.1..][..len].copy_from_slice(&text.as_bytes()[..len]);
            self.1 += len;
            Ok(())
        }
    }
    let mut line = Line([b'\n'; 512], 0);
    let _ = write!(line, "sedge: error: {message}");
    // SAFETY: reads the line.
    let _ = unsafe { host!(SYS_write, ERROR_FD.load(Relaxed), line.0.as_ptr(), line.1 + 1) };
}
