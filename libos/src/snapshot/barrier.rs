//! How the processes of a restore wait for each other, and fail together.

use sedge_pal::file::poll::{PollTimeout, Watch};
use sedge_pal::process::FAILURE_STATUS;

use crate::base::prelude::*;
use crate::base::state::Outcome;

/// A pipe that holds processes back until all have closed it. A byte in it says that one has failed.
#[derive(Serialize, Deserialize)]
pub(super) struct Barrier(HostFd, HostFd);

impl Barrier {
    pub fn new() -> Result<Self> {
        pal::fd::own_pipe().map(|(reader, writer)| Self(reader, writer))
    }

    /// Waits for the others, and ends the process if it or any of them has failed.
    pub fn pass<T>(self, outcome: Outcome<T>) -> T {
        let Self(reader, writer) = self;
        let value = outcome.unwrap_or_else(|refusal| {
            pal::process::report(format_args!("cannot restore the snapshot: {}", refusal.0));
            let _ = writer.write_all(&[0]);
            pal::process::exit(FAILURE_STATUS)
        });
        drop(writer);
        let mut watch = [Watch::new(&reader, libc::POLLIN as u16)];
        pal::thread::take_attention();
        while pal::file::poll::poll(&mut watch, PollTimeout::Infinite) == Err(EINTR) {}
        if watch[0].ready != libc::POLLHUP as u16 {
            pal::process::exit(FAILURE_STATUS);
        }
        value
    }
}
