//! Pseudo-terminals. They are the host's, and this is what a snapshot keeps of those that the instance has made.
//!
//! The host shows what a terminal holds only to one who reads it. So a snapshot reads it, and writes it back.

use alloc::collections::BTreeMap;

use sedge_pal::file::poll::{PollTimeout, Watch, poll};
use sedge_pal::file::terminal::Switch;
use sedge_pal::guest::{Sink, Source};
use sedge_pal::system::procfs;

use super::host::{HostObject, terminal};
use crate::base::prelude::*;
use crate::base::schema::{self, FdTarget, OpenFiles, Pty, PtyEnd};
use crate::base::state::{About, Outcome, decode, refuse};
use crate::process::{Task, groups};
use crate::vfs::Appearance;
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, Saving, save_each};

const CONTROLLING: u64 = libc::makedev(5, 0);
const MULTIPLEXER: u64 = libc::makedev(5, 2);
const SLAVE_MAJOR: u32 = 136;
const OWN_FLAGS: u32 = (libc::O_RDWR | libc::O_NOCTTY | libc::O_NONBLOCK) as u32;
/// Places in `struct termios`.
const INPUT_MODES: usize = 0;
const OUTPUT_MODES: usize = 1;
const LOCAL_MODES: usize = 3;
const CHARACTERS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PseudoTerminal;

impl HostObject for PseudoTerminal {
    const NAME: &str = "pseudo-terminal";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        let device = host.stat.special_device;
        let is_one =
            matches!(device, CONTROLLING | MULTIPLEXER) || libc::major(device) == SLAVE_MAJOR;
        (host.stat.file_type() == libc::S_IFCHR && is_one).then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

fn readiness(end: &HostFd) -> Result<i16> {
    let mut watch = [Watch::new(end, libc::POLLIN as u16)];
    poll(&mut watch, PollTimeout::Zero).map(|_| watch[0].ready as i16)
}

fn drain(end: &HostFd) -> Result<Vec<u8>> {
    let (mut all, mut piece) = (Vec::new(), vec![0; 4096]);
    // To poll has the host move on what it has put off.
    while readiness(end).and_then(|_| end.unread_len())? > 0 {
        let len = end.read(Sink::own(&mut piece))?;
        all.extend_from_slice(&piece[..len]);
    }
    Ok(all)
}

/// Modes in which bytes pass as they are, and lines stay lines if they were.
fn transparent(mut modes: [u32; 9], keeps_lines: bool) -> [u32; 9] {
    (modes[INPUT_MODES], modes[OUTPUT_MODES]) = (0, 0);
    modes[LOCAL_MODES] &= if keeps_lines { libc::ICANON } else { 0 };
    modes[CHARACTERS..].fill(0);
    modes
}

/// Gives an empty terminal its unread bytes, and then its modes.
fn fill(master: &HostFd, slave: Option<&HostFd>, pty: &Pty) -> Result<()> {
    let write = |slave: &HostFd| {
        master.set_terminal_modes(&transparent(pty.modes, true))?;
        if !pty.input.is_empty() {
            master.write(Source::own(&pty.input)).and_then(|_| readiness(slave))?;
        }
        slave
            .write_all(&pty.output)
            .or_else(|_| slave.restart_output().and_then(|()| slave.write_all(&pty.output)))
    };
    let written =
        slave.filter(|_| !pty.input.is_empty() || !pty.output.is_empty()).map_or(Ok(()), write);
    master.set_terminal_modes(&pty.modes).and(written)
}

/// `known` is one of its slaves, if any is open.
fn inspect(task: &Task, master: &HostFd, known: Option<&HostFd>) -> Outcome<Pty> {
    /// The host keeps twice as much, and holds back what comes after that.
    const MOST_INPUT: usize = 2048;
    let index = master.terminal_index()?;
    let mut pty = Pty {
        index,
        permissions: procfs::Source::Terminal(index).stat()?.mode & 0o777,
        modes: master.terminal_modes()?,
        window: master.window()?,
        is_locked: master.terminal_switch(Switch::Lock)?,
        is_exclusive: known.map_or(Ok(false), |slave| slave.terminal_switch(Switch::Exclusive))?,
        has_packets: master.terminal_switch(Switch::Packets)?,
        has_hung_up: readiness(master)? & libc::POLLHUP != 0,
        input: Vec::new(),
        output: Vec::new(),
        session: master.terminal_session().map_or(0, |host| terminal::guest_session(task, host)),
        foreground: groups::terminal_foreground(task, master).unwrap_or(0),
    };
    // To open a slave that has never been open would make its master hang up.
    if pty.is_locked || known.is_none() && !pty.has_hung_up {
        return Ok(pty);
    }
    let exclude = |is_on| {
        known
            .filter(|_| pty.is_exclusive)
            .map_or(Ok(()), |it| it.set_terminal_switch(Switch::Exclusive, is_on))
    };
    let slave = exclude(false).and_then(|()| master.open_terminal_peer(OWN_FLAGS));
    let slave = exclude(true).and(slave)?;
    if slave.unread_len()? > MOST_INPUT || slave.has_caller_in_background() {
        return refuse(
            "a terminal with much unread input, or in whose background the first process is, cannot be saved",
        );
    }
    master.set_terminal_switch(Switch::Packets, false)?;
    let read =
        readiness(&slave).and_then(|_| master.set_terminal_modes(&transparent(pty.modes, false)));
    let read = read.and_then(|()| drain(&slave)).map(|input| pty.input = input);
    let read = read.and_then(|()| drain(master)).map(|output| pty.output = output);
    let filled = fill(master, Some(&slave), &pty);
    master.set_terminal_switch(Switch::Packets, pty.has_packets).and(read).and(filled)?;
    Ok(pty)
}

/// A master with this index, unless another instance on the host's `/dev/pts` has that.
fn open_master(index: u32, passed: &mut BTreeMap<u32, HostFd>) -> Result<HostFd> {
    loop {
        if let Some(master) = passed.remove(&index) {
            return Ok(master);
        }
        let master = procfs::Source::Device("ptmx").open(libc::O_RDWR | libc::O_NOCTTY)?;
        match master.terminal_index()? {
            lower if lower < index => _ = passed.insert(lower, master),
            _ => return Ok(master),
        }
    }
}

fn rebuild(pty: &Pty, passed: &mut BTreeMap<u32, HostFd>) -> Result<HostFd> {
    let master = open_master(pty.index, passed)?;
    master.set_window(&pty.window)?;
    master.set_terminal_switch(Switch::Lock, false)?;
    let needs_slave = pty.has_hung_up || !pty.input.is_empty() || !pty.output.is_empty();
    fill(
        &master,
        needs_slave.then(|| master.open_terminal_peer(OWN_FLAGS)).transpose()?.as_ref(),
        pty,
    )?;
    Ok(master)
}

impl Saver for PseudoTerminal {
    type State = PtyEnd;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(PtyEnd, String)>> {
        let own = procfs::Source::Terminals.stat()?.device;
        let is_master = |end: &Description| end.stat.special_device == MULTIPLEXER;
        let is_own = |end: &Description| {
            libc::major(end.stat.special_device) != SLAVE_MAJOR || end.stat.device == own
        };
        let other_end = |end: &Description| {
            let device = end.fd.terminal_device().ok().filter(|_| is_own(end))?;
            all.iter().find(|it| {
                is_master(it) != is_master(end)
                    && is_own(it)
                    && it.fd.terminal_device() == Ok(device)
            })
        };
        save_each(all, |end| match (is_master(end), other_end(end)) {
            (true, slave) => {
                let pty = inspect(Task::of(dump.caller), &end.fd, slave.map(|slave| &slave.fd))?;
                let summary =
                    format!("master of terminal {}, {} bytes unread", pty.index, pty.output.len());
                Ok((PtyEnd::Master(pty), summary))
            }
            (false, Some(master)) => Ok((
                PtyEnd::Slave(master.index),
                format!("terminal {}", master.fd.terminal_index()?),
            )),
            (false, None) => refuse(
                "a terminal whose master is closed, or is outside the instance, cannot be saved",
            ),
        })
    }

    fn restore(all: &[Saved<PtyEnd>], _: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        let (mut masters, mut passed) = (BTreeMap::new(), BTreeMap::new());
        for saved in all {
            if let PtyEnd::Master(pty) = &saved.state {
                masters.insert(saved.index, (rebuild(pty, &mut passed).about("a terminal")?, pty));
            }
        }
        let open = |saved: &Saved<PtyEnd>| match saved.state {
            PtyEnd::Master(_) => masters[&saved.index].0.duplicate(),
            PtyEnd::Slave(master) => {
                let (master, pty) = masters.get(&master).ok_or(EIO)?;
                let slave = master
                    .open_terminal_peer((saved.flags & libc::O_ACCMODE | libc::O_NOCTTY) as u32)?;
                slave.set_mode(pty.permissions).map(|()| slave)
            }
        };
        let ends = all.iter().map(open).collect::<Result<Vec<_>>>().about("a terminal")?;
        for (saved, end) in all.iter().zip(&ends) {
            match &saved.state {
                PtyEnd::Master(pty) => {
                    end.set_terminal_switch(Switch::Packets, pty.has_packets)?;
                    end.set_terminal_switch(Switch::Lock, pty.is_locked)?;
                }
                PtyEnd::Slave(master) => {
                    end.set_terminal_switch(Switch::Exclusive, masters[master].1.is_exclusive)?
                }
            }
        }
        Ok(ends)
    }
}

/// A restored terminal that is to control a session.
pub(crate) struct Controlling<'a> {
    pub session: Pid,
    foreground: Pid,
    master: &'a HostFd,
}

pub(crate) fn controlling<'a>(
    files: &OpenFiles,
    restore: &'a Restore<'_>,
) -> Outcome<Vec<Controlling<'a>>> {
    let mut all = Vec::new();
    for (index, description) in (0..).zip(&files.descriptions) {
        if let schema::HostObject::Kind(name, state) = &description.object
            && name == <PseudoTerminal as HostObject>::NAME
            && let PtyEnd::Master(Pty { session: session @ 1.., foreground, .. }) = decode(state)?
        {
            all.push(Controlling {
                session,
                foreground,
                master: restore.find(FdTarget::Description(index))?,
            });
        }
    }
    Ok(all)
}

impl Controlling<'_> {
    /// For the session's leader, before it forks. Its children inherit the terminal.
    pub fn take(&self) -> Result<()> {
        self.master.take_control()
    }

    /// For the same, once every process has its group. The foreground one may have ended.
    pub fn restore_foreground(&self, task: &Task) {
        let _ = groups::host_group(task, self.foreground)
            .and_then(|group| self.master.force_foreground_group(group));
    }
}
