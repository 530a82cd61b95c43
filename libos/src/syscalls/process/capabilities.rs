//! `capget` and `capset`.

use crate::base::credentials::capabilities::{ALL_CAPABILITIES, LowSet, require};
use crate::base::prelude::*;
use crate::process::Task;

syscalls! { Process:
    capget(header: InOut<Header>, sets: Option<Out<Sets>>);
    capset(header: InOut<Header>, sets: In<Sets>),
        partial("a capability gives nothing on the host");
}

constants! {
    Version: u32 {
        LINUX_CAPABILITY_VERSION_1 = 0x1998_0330, LINUX_CAPABILITY_VERSION_2 = 0x2007_1026,
        LINUX_CAPABILITY_VERSION_3 = 0x2008_0522,
    }
}

abi_struct! { Header { version: Version, pid: Pid } }

abi_struct! { Sets { effective: LowSet, permitted: LowSet, inheritable: LowSet } }

/// The pid, and how many halves each set has. An unknown version is answered with the newest.
fn read_header(header: InOut<Header>) -> Result<(Pid, usize)> {
    let Header { version, pid } = header.read()?;
    match version {
        Version::LINUX_CAPABILITY_VERSION_1 => Ok((pid, 1)),
        Version::LINUX_CAPABILITY_VERSION_2 | Version::LINUX_CAPABILITY_VERSION_3 => Ok((pid, 2)),
        _ => header
            .write(&Header { version: Version::LINUX_CAPABILITY_VERSION_3, pid })
            .and(Err(EINVAL)),
    }
}

fn capget(task: &Task, header: InOut<Header>, to: Option<Out<Sets>>) -> Result<()> {
    let ((pid, halves), to) = match (read_header(header), to) {
        (Ok(_) | Err(EINVAL), None) => return Ok(()),
        (Ok(header), Some(to)) => (header, to),
        (Err(error), _) => return Err(error),
    };
    let shown = match pid {
        ..0 => return Err(EINVAL),
        0 => task.credentials().shown(),
        _ => task.credentials_of(&task.registry().process(pid)?, pid),
    };
    let sets = [shown.effective, shown.permitted, shown.inheritable];
    let half = |shift: u32| {
        let [effective, permitted, inheritable] = sets.map(|set| LowSet((set >> shift) as u32));
        Sets { effective, permitted, inheritable }
    };
    to.write_all(&[half(0), half(32)][..halves])
}

fn capset(task: &Task, header: InOut<Header>, from: In<Sets>) -> Result<()> {
    let (pid, halves) = read_header(header)?;
    require(pid == 0 || pid == task.tid())?;
    let mut words = [[0u32; 3]; 2];
    In::new(from.0).read_into(&mut words[..halves])?;
    let sets = [0, 1, 2]
        .map(|set| (u64::from(words[1][set]) << 32 | u64::from(words[0][set])) & ALL_CAPABILITIES);
    task.change_credentials(|credentials| credentials.capabilities.set(sets))
}
