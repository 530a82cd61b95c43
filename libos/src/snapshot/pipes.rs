//! Pipes and FIFOs, with their unread bytes.

use sedge_pal::file::fcntl::Control;
use sedge_pal::file::poll::{PollTimeout, Watch, poll};
use sedge_pal::file::transfer;
use sedge_pal::guest::Sink;

use crate::base::prelude::*;
use crate::base::state::{Outcome, refuse};

#[derive(Serialize, Deserialize)]
pub(crate) struct Pipe {
    /// A FIFO's object.
    pub fifo: Option<u32>,
    capacity: u64,
    /// What each read gave, which for a pipe of packets is one packet.
    pieces: Vec<Vec<u8>>,
    pub has_packets: bool,
    /// A FIFO that has yet to have a writer has not.
    has_hung_up: bool,
}

impl Pipe {
    /// Reads a copy of what is in the pipe that `end` belongs to.
    pub fn save(end: &HostFd, fifo: Option<u32>) -> Outcome<Self> {
        let capacity = end.control(Control::GetPipeSize, 0)?;
        let is_readable = end.status_flags()? as i32 & libc::O_ACCMODE != libc::O_WRONLY;
        let reader = match is_readable {
            true => end.duplicate()?,
            false => end.reopen_own(libc::O_RDONLY | libc::O_NONBLOCK)?,
        };
        let [copy, inherited_fd] = transfer::pipe(libc::O_NONBLOCK as u32)?;
        resize(&inherited_fd, capacity)?;
        let mut left =
            match transfer::tee(&reader, &inherited_fd, usize::MAX >> 1, libc::SPLICE_F_NONBLOCK) {
                Err(EAGAIN) => 0,
                len => len?,
            };
        let mut pieces = Vec::new();
        while left > 0 {
            let mut piece = vec![0; left];
            let len = copy.read(Sink::own(&mut piece))?;
            left -= len;
            pieces.push(piece[..len].to_vec());
        }
        let mut watch = [Watch::new(end, 0)];
        poll(&mut watch, PollTimeout::Zero)?;
        let has_hung_up = watch[0].ready as i16 & libc::POLLHUP != 0;
        Ok(Self { fifo, capacity, has_packets: pieces.len() > 1, has_hung_up, pieces })
    }

    pub fn unread(&self) -> usize {
        self.pieces.iter().map(Vec::len).sum()
    }

    pub fn restore(&self, objects: &[HostFd]) -> Outcome<Ends> {
        let fifo = self.fifo.map(|index| objects.get(index as usize).ok_or(EIO)).transpose()?;
        let [reader, writer] = match fifo {
            Some(fifo) => {
                let reader = fifo.reopen_own(libc::O_RDONLY | libc::O_NONBLOCK)?;
                // A writer that came and went would leave the readers with a hang-up.
                if self.pieces.is_empty() && !self.has_hung_up {
                    resize(&reader, self.capacity)?;
                    return Ok(Ends(vec![(reader, false)]));
                }
                [reader, fifo.reopen_own(libc::O_WRONLY)?]
            }
            None => transfer::pipe(0)?,
        };
        let packets = if self.has_packets { libc::O_DIRECT } else { 0 };
        resize(&writer, self.capacity)?;
        writer.control(Control::SetStatusFlags, (libc::O_NONBLOCK | packets) as u64)?;
        self.pieces.iter().try_for_each(|piece| writer.write_all(piece))?;
        Ok(Ends(vec![(reader, false), (writer, false)]))
    }
}

fn resize(end: &HostFd, capacity: u64) -> Outcome<()> {
    match end.control(Control::SetPipeSize, capacity) {
        Err(EPERM) => refuse(format_args!(
            "the host refuses a pipe of {capacity} bytes: this user's pipes exceed \
             fs.pipe-user-pages-soft, or that size exceeds fs.pipe-max-size"
        )),
        resized => Ok(resized.map(drop)?),
    }
}

/// The reading end of a new pipe and any writing end, and whether each has been given out.
pub(crate) struct Ends(Vec<(HostFd, bool)>);

impl Ends {
    /// An open file of its own with this access mode.
    pub fn open(&mut self, access: i32) -> Result<HostFd> {
        match self.0.get_mut(access as usize) {
            Some((end, is_given @ false)) => {
                *is_given = true;
                end.duplicate()
            }
            _ => self.0[0].0.reopen_own(access | libc::O_NONBLOCK),
        }
    }
}
