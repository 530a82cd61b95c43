//! `membarrier`. The LibOS keeps the registrations, since the host's are Sedge's too.

use sedge_pal::memory::barrier;

use crate::prelude::*;

syscalls! { Memory:
    membarrier(command: Commands, flags: u32, cpu: i32), partial("no commands for restartable sequences");
}

flags! {
    /// Each expedited command is followed by the one that registers for it.
    Commands: u32, zero = "MEMBARRIER_CMD_QUERY" {
        MEMBARRIER_CMD_GLOBAL, MEMBARRIER_CMD_GLOBAL_EXPEDITED, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED,
        MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
        MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
        MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ,
        MEMBARRIER_CMD_GET_REGISTRATIONS = 1 << 9,
    }
}

/// A private command, for which the host may not have this process registered yet.
fn registering(command: Commands) -> Result<u64> {
    barrier(command.0).or_else(|_| barrier(command.0 << 1).and_then(|_| barrier(command.0)))
}

/// Returns when each running thread of the process has been through the host's kernel.
pub(crate) fn interrupt_threads() -> Result<()> {
    registering(Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED).map(drop)
}

fn membarrier(task: &Task, command: Commands, flags: u32, _cpu: i32) -> Result<u64> {
    let supported = Commands::all()
        - Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ
        - Commands::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ;
    if flags != 0 || command.0.count_ones() > 1 || !supported.contains(command) {
        return Err(EINVAL);
    }
    let registered = || task.process.memory.lock().barriers;
    match command {
        Commands(0) => Ok(barrier(0)? & u64::from(supported.0)),
        Commands::MEMBARRIER_CMD_GET_REGISTRATIONS => Ok(registered().into()),
        Commands::MEMBARRIER_CMD_GLOBAL | Commands::MEMBARRIER_CMD_GLOBAL_EXPEDITED => {
            barrier(command.0)
        }
        Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED
        | Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE => {
            let registration = command.0 << 1;
            if registered() & registration == 0 {
                return Err(EPERM);
            }
            // A child whose memory was copied is a fresh process to the host.
            registering(command)
        }
        _ => barrier(command.0).inspect(|_| task.process.memory.lock().barriers |= command.0),
    }
}
