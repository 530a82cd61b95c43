//! `membarrier`. The LibOS keeps the registrations, since the host's are Sedge's too.

use sedge_pal::memory::barrier;

use crate::base::prelude::*;
use crate::memory::barrier::private_barrier;
use crate::process::Task;

syscalls! { Memory:
    membarrier(command: Commands, flags: BarrierFlags, cpu: i32);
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

flags! { BarrierFlags: u32 { MEMBARRIER_CMD_FLAG_CPU = 1 } }

fn membarrier(task: &Task, command: Commands, flags: BarrierFlags, _cpu: i32) -> Result<u64> {
    // A barrier on every CPU includes the one that the flag asks for.
    let takes_cpu = command == Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ;
    if command.known()?.0.count_ones() > 1 || !(flags.known()?.is_empty() || takes_cpu) {
        return Err(EINVAL);
    }
    let registered = || task.memory().lock().barriers;
    match command {
        Commands(0) => Ok(barrier(0)? & u64::from(Commands::all().0)),
        Commands::MEMBARRIER_CMD_GET_REGISTRATIONS => Ok(registered().into()),
        Commands::MEMBARRIER_CMD_GLOBAL | Commands::MEMBARRIER_CMD_GLOBAL_EXPEDITED => {
            barrier(command.0)
        }
        Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED
        | Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE
        | Commands::MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ => {
            let registration = command.0 << 1;
            if registered() & registration == 0 {
                return Err(EPERM);
            }
            // A child whose memory was copied is a fresh process to the host.
            private_barrier(command.0)
        }
        _ => barrier(command.0).inspect(|_| task.memory().lock().barriers |= command.0),
    }
}
