//! What a guest has done to the terminal that the launcher gave it.

use crate::base::prelude::*;
use crate::process::{Task, groups};

#[derive(Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub inherited_fd: i32,
    /// The kernel's `struct termios`.
    modes: [u32; 9],
    foreground: Pid,
}

impl Terminal {
    /// `None` unless `fd` is a terminal on which the instance is in the foreground.
    pub fn save(task: &Task, inherited_fd: i32, fd: &HostFd) -> Option<Self> {
        let foreground = groups::terminal_foreground(task, fd).ok()?;
        (foreground != 0).then_some(Self {
            inherited_fd,
            modes: fd.terminal_modes().ok()?,
            foreground,
        })
    }

    /// Every process has its group. A copy that is not in the foreground of `fd` leaves it alone.
    pub fn restore(&self, task: &Task, fd: &HostFd) -> Result<()> {
        const CONTROL_MODES: usize = 2;
        let (first, callers) = task.registry().first_group.get();
        if fd.foreground_group()? != callers || groups::is_in_background() {
            return Ok(());
        }
        let mut modes = self.modes;
        modes[CONTROL_MODES] = fd.terminal_modes()?[CONTROL_MODES];
        fd.set_terminal_modes(&modes)?;
        if self.foreground == first {
            return Ok(());
        }
        let group = groups::host_group(task, self.foreground)?;
        while fd.set_foreground_group(group).is_err_and(Errno::is_interruption) {
            pal::thread::take_attention();
        }
        Ok(())
    }
}
