//! What a guest may ask about the machine.

pub(crate) mod personality;
pub(crate) mod security;

use core::fmt::{self, Formatter};
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::guest::Sink;
use sedge_pal::system::machine::{self, Name, Names, Statistics};

use crate::base::abi::{InBytes, OutBytes, Quoted, Show};
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::prelude::*;
use crate::base::uts::UtsName;
use crate::process::Task;

syscalls! { System:
    uname(names: Out<Names>);
    sethostname(name: InBytes, len: i32);
    setdomainname(name: InBytes, len: i32);
    sysinfo(statistics: Out<Statistics>);
    getrandom(buffer: OutBytes, len: usize, flags: RandomFlags);
    getcpu(cpu: Option<Out<u32>>, node: Option<Out<u32>>);
}

flags! { RandomFlags: u32 { GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE } }

impl Show for Name {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Quoted(self.text()))
    }
}

show_fields!(Names { system as "sysname", node as "nodename", release, machine });
show_fields!(Statistics {
    uptime, loads, total_memory as "totalram", free_memory as "freeram", processes as "procs",
});

/// The instance's names. The release is the host's, since its files, sockets and errors are.
pub(crate) fn names(task: &Task) -> Result<Names> {
    let (node, domain) = (task.uts_name(UtsName::Host), task.uts_name(UtsName::Domain));
    Ok(Names { node, domain, ..machine::names()? })
}

fn uname(task: &Task, to: Out<Names>) -> Result<()> {
    to.write(&personality::disguise(task, names(task)?))
}

fn rename(task: &Task, which: UtsName, from: InBytes, len: i32) -> Result<()> {
    require(task.credentials().can(Capability::CAP_SYS_ADMIN))?;
    let mut room = [0; UtsName::LONGEST];
    let text = room.get_mut(..len as usize).ok_or(EINVAL)?;
    pal::guest::read(from.0, text)?;
    task.registry().is_renamed.store(1, SeqCst);
    which.give(task.instance(), text)
}

fn sethostname(task: &Task, name: InBytes, len: i32) -> Result<()> {
    rename(task, UtsName::Host, name, len)
}

fn setdomainname(task: &Task, name: InBytes, len: i32) -> Result<()> {
    rename(task, UtsName::Domain, name, len)
}

fn sysinfo(task: &Task, to: Out<Statistics>) -> Result<()> {
    let mut statistics = machine::statistics()?;
    statistics.processes = task.registry().members().count() as u16;
    if let Some((total, free)) = crate::process::share::memory(task, statistics.total_memory) {
        (statistics.total_memory, statistics.shared_buffer_and_swap) = (total, [0; _]);
        statistics.free_memory = statistics.free_memory.min(free);
    }
    to.write(&statistics)
}

fn getrandom(task: &Task, buffer: OutBytes, len: usize, flags: RandomFlags) -> Result<usize> {
    const LONGEST: usize = 0x7fff_f000;
    let (len, flags) = (len.min(LONGEST), flags.known()?);
    crate::process::random::note_getrandom(task, buffer.0, len, flags.0);
    let fill = |from| pal::system::random(Sink::guest(buffer.0 + from, len - from), flags.0);
    let mut filled = task.block(|| fill(0))?;
    while filled < len && !task.is_interrupted() {
        let Ok(more @ 1..) = fill(filled) else { break };
        filled += more;
    }
    Ok(filled)
}

fn getcpu(_: &Task, cpu: Option<Out<u32>>, node: Option<Out<u32>>) -> Result<()> {
    let current = machine::current_cpu()?;
    let write = |to: Option<Out<u32>>, value| to.map_or(Ok(()), |to| to.write(&value));
    write(cpu, current.0).and(write(node, current.1))
}
