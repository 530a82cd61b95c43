//! Pipes and FIFOs in a snapshot, with their unread bytes.

use alloc::collections::BTreeMap;

use sedge_pal::file::fcntl::Control;
use sedge_pal::file::poll::{PollTimeout, Watch, poll};
use sedge_pal::file::transfer;
use sedge_pal::guest::Sink;

use crate::base::prelude::*;
use crate::base::schema::{Pipe, PipeEnd};
use crate::base::state::{About, Outcome, refuse};
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, save_each};

impl Saver for super::Pipe {
    type State = PipeEnd;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        // The number of each pipe, and its summary.
        let mut known = BTreeMap::<_, (u32, String)>::new();
        save_each(all, |Description { fd, stat, .. }| {
            if let Some((number, summary)) = known.get(&stat.identity()) {
                return Ok((PipeEnd { number: *number, pipe: None }, summary.clone()));
            }
            let is_named = fd.host_name()?.starts_with(b"/") && stat.links > 0;
            let mut pipe = inspect(fd, is_named.then(|| (dump.save_inode)(fd)).transpose()?)?;
            let mut ends =
                dump.by_inode[&stat.inode].iter().map(|&it| &dump.descriptions[it as usize]);
            pipe.has_packets |=
                ends.any(|end| end.stat.device == stat.device && end.flags & libc::O_DIRECT != 0);
            let (number, unread) =
                (known.len() as u32, pipe.pieces.iter().map(Vec::len).sum::<usize>());
            let summary = format!("pipe {number}, {unread} bytes unread");
            known.insert(stat.identity(), (number, summary.clone()));
            Ok((PipeEnd { number, pipe: Some(pipe) }, summary))
        })
    }

    fn restore(all: &[Saved<Self::State>], restore: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        let mut pipes = Vec::new();
        let open = |Saved { flags, state, .. }: &Saved<PipeEnd>| {
            if let Some(pipe) = &state.pipe {
                pipes.push(rebuild(pipe, &restore.inodes).about("a pipe")?);
            }
            Ok(pipes.get_mut(state.number as usize).ok_or(EIO)?.open(flags & libc::O_ACCMODE)?)
        };
        all.iter().map(open).collect()
    }
}

/// Reads a copy of what is in the pipe that `end` belongs to.
fn inspect(end: &HostFd, fifo: Option<u32>) -> Outcome<Pipe> {
    let capacity = end.control(Control::GetPipeSize, 0)?;
    let is_readable = end.status_flags()? as i32 & libc::O_ACCMODE != libc::O_WRONLY;
    let reader = match is_readable {
        true => end.duplicate()?,
        false => end.reopen_own(libc::O_RDONLY | libc::O_NONBLOCK)?,
    };
    let [copy, writer] = transfer::pipe(libc::O_NONBLOCK as u32)?;
    resize(&writer, capacity)?;
    let mut left = match transfer::tee(&reader, &writer, usize::MAX >> 1, libc::SPLICE_F_NONBLOCK) {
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
    Ok(Pipe { fifo, capacity, has_packets: pieces.len() > 1, has_hung_up, pieces })
}

fn rebuild(pipe: &Pipe, inodes: &[HostFd]) -> Outcome<Ends> {
    let fifo = pipe.fifo.map(|index| inodes.get(index as usize).ok_or(EIO)).transpose()?;
    let [reader, writer] = match fifo {
        Some(fifo) => {
            let reader = fifo.reopen_own(libc::O_RDONLY | libc::O_NONBLOCK)?;
            // A writer that came and went would leave the readers with a hang-up.
            if pipe.pieces.is_empty() && !pipe.has_hung_up {
                resize(&reader, pipe.capacity)?;
                return Ok(Ends(vec![(reader, false)]));
            }
            [reader, fifo.reopen_own(libc::O_WRONLY)?]
        }
        None => transfer::pipe(0)?,
    };
    let packets = if pipe.has_packets { libc::O_DIRECT } else { 0 };
    resize(&writer, pipe.capacity)?;
    writer.control(Control::SetStatusFlags, (libc::O_NONBLOCK | packets) as u64)?;
    pipe.pieces.iter().try_for_each(|piece| writer.write_all(piece))?;
    Ok(Ends(vec![(reader, false), (writer, false)]))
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
struct Ends(Vec<(HostFd, bool)>);

impl Ends {
    /// An open file of its own with this access mode.
    fn open(&mut self, access: i32) -> Result<HostFd> {
        match self.0.get_mut(access as usize) {
            Some((end, is_given @ false)) => {
                *is_given = true;
                end.duplicate()
            }
            _ => self.0[0].0.reopen_own(access | libc::O_NONBLOCK),
        }
    }
}
