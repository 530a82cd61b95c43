//! The part of each process that does not lead.

use sedge_pal::fd::duplicate_number;
use sedge_pal::socket::channel::Channel;

use super::descriptions::save::FdReport;
use super::freezer::{Freeze, Signals};
use super::process::{Report, save_memory};
use super::wire;
use crate::base::prelude::*;
use crate::base::state::{About, Outcome};

/// Does as the leader says, until it hangs up.
pub(super) fn follow(freeze: &Freeze<'_>, leader: &Channel) -> Outcome<()> {
    let task = freeze.task;
    let halted = freeze.wait_for_threads(Signals::Arrived);
    if matches!(halted, Ok(false)) {
        return Ok(());
    }
    wire::send(leader, &(task.pid(), halted.map(drop)), None)?;
    wire::receive::<()>(leader)?;
    let report = Report::of(freeze);
    wire::send(leader, &report, None)?;
    let fds = report?.fds;
    // Closing a duplicate on this thread would drop the file's POSIX locks.
    pal::thread::with_unshared_fds(|| {
        let send = |it: &FdReport| wire::send(leader, &(), Some(&duplicate_number(it.number)?));
        fds.iter().try_for_each(send)
    })??;
    let (inodes, recorder) = wire::receive(leader)?;
    let recorder = Channel(recorder.ok_or(EMFILE)?);
    let saved = pal::thread::with_unshared_fds(|| save_memory(task, &recorder, inodes));
    wire::send(leader, &saved.about("cannot start a thread").flatten(), None)?;
    drop(recorder);
    wire::receive::<()>(leader).map(drop)
}
