//! The calls that end a thread or a process.

use crate::base::prelude::*;
use crate::process;
use crate::process::{Task, thread_exit};

syscalls! { Process:
    exit(status: i32), blocking;
    exit_group(status: i32), blocking;
}

fn exit(task: &Task, status: i32) -> Result<()> {
    thread_exit::exit_thread(task, status as u8);
    Ok(())
}

fn exit_group(task: &Task, status: i32) -> Result<()> {
    process::exit::exit_group(task, status as u8)
}
