//! Terminals: the requests that hold a process id or an fd, how their settings print, and what a
//! snapshot keeps of the launcher's.

use super::HostFile;
use crate::base::abi::OpenFlags;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::schema::Terminal;
use crate::process::{Task, groups};
use crate::vfs::File;

flags! {
    InputModes: u32 {
        IGNBRK, BRKINT, IGNPAR, PARMRK, INPCK, ISTRIP, INLCR, IGNCR, ICRNL, IUCLC = 0x200, IXON, IXANY, IXOFF,
        IMAXBEL, IUTF8,
    }
}

flags! {
    OutputModes: u32 {
        OPOST, OLCUC, ONLCR, OCRNL, ONOCR, ONLRET, OFILL, OFDEL, NL1, CR3, CR2, CR1, TAB3, TAB2, TAB1, BS1, VT1, FF1,
    }
}

constants! {
    Speed: u32 {
        B0 = 0, B50 = 1, B75 = 2, B110 = 3, B134 = 4, B150 = 5, B200 = 6, B300 = 7, B600 = 8, B1200 = 9,
        B1800 = 10, B2400 = 11, B4800 = 12, B9600 = 13, B19200 = 14, B38400 = 15, BOTHER = 0x1000,
        B57600 = 0x1001, B115200 = 0x1002, B230400 = 0x1003, B460800 = 0x1004, B921600 = 0x1007,
    }
}

flags! {
    ControlModes: u32, with Speed = 0x100f { CS8, CS7, CS6, CSTOPB, CREAD, PARENB, PARODD, HUPCL, CLOCAL, CMSPAR, CRTSCTS }
}

flags! {
    LocalModes: u32 {
        ISIG, ICANON, XCASE = 4, ECHO, ECHOE, ECHOK, ECHONL, NOFLSH, TOSTOP, ECHOCTL, ECHOPRT, ECHOKE, FLUSHO,
        PENDIN, IEXTEN, EXTPROC,
    }
}

abi_struct! {
    /// The start of `struct termios` and of `struct termios2`.
    Modes { c_iflag: InputModes, c_oflag: OutputModes, c_cflag: ControlModes, c_lflag: LocalModes }
}

abi_struct! { Window { ws_row: u16, ws_col: u16, ws_xpixel: u16, ws_ypixel: u16 } }

pub(crate) fn foreground_group(task: &Task, file: &File) -> Result<Pid> {
    groups::terminal_foreground(task, &file.host)
}

pub(super) fn set_foreground_group(task: &Task, file: &File, group: In<Pid>) -> Result<()> {
    // The host judges the terminal first, so it is asked even about a group that does not exist.
    const NO_SUCH_GROUP: HostPid = HostPid::from_raw(i32::MAX);
    let group = group.read();
    let (first, own) = (task.registry().first_group.get().0, task.member().record.group.get());
    if group == Ok(first) && own.0 == first && foreground_group(task, file) == group {
        // Naming the group to the host would take it out of the caller's.
        return Ok(());
    }
    let host = match group {
        Err(_) | Ok(..0) => HostPid::from_raw(-1),
        Ok(group) => groups::host_group(task, group)
            .or_else(|_| task.registry().thread(group).map(|(_, host)| host))
            .unwrap_or(NO_SUCH_GROUP),
    };
    match task.block(|| file.host.set_foreground_group(host)) {
        Err(EINVAL) => group.and(Err(EINVAL)),
        result => result,
    }
}

/// A session that has no process in the instance shows as 0.
pub(crate) fn session(task: &Task, file: &File) -> Result<Pid> {
    file.host.terminal_session().map(|host| guest_session(task, host))
}

pub(crate) fn guest_session(task: &Task, wanted: HostPid) -> Pid {
    let mut sessions = task.registry().members().map(|member| member.record.session.get());
    sessions.find(|&(_, host)| host == wanted).map_or(0, |(guest, _)| guest)
}

pub(super) fn open_peer(task: &Task, master: &File, flags: OpenFlags) -> Result<Fd> {
    let reserved = task.files().reserve()?;
    let peer = File::at(master.host.open_terminal_peer(flags.0)?, master.origin.below(), HostFile);
    Ok(reserved.install(peer, flags.contains(OpenFlags::O_CLOEXEC)))
}

/// Any discipline but the default would have the host load a driver.
pub(super) fn set_discipline(task: &Task, file: &File, discipline: In<i32>) -> Result<()> {
    if !file.host.is_terminal() {
        return Err(ENOTTY);
    }
    match discipline.read()? {
        0 => task.block(|| file.host.set_default_discipline()),
        other => Err(unsupported(format_args!("line discipline {other}"), EINVAL)),
    }
}

/// Faked input would reach the shell that started the instance. Linux refuses it in the same way
/// unless `dev.tty.legacy_tiocsti` is set.
pub(super) fn refuse_faked_input(file: &File) -> Errno {
    if file.host.is_terminal() { unsupported(format_args!("ioctl TIOCSTI"), EIO) } else { ENOTTY }
}

/// `None` unless `fd` is a terminal on which the instance is in the foreground.
pub(crate) fn save(task: &Task, inherited_fd: i32, fd: &HostFd) -> Option<Terminal> {
    let foreground = groups::terminal_foreground(task, fd).ok()?;
    (foreground != 0).then_some(Terminal {
        inherited_fd,
        modes: fd.terminal_modes().ok()?,
        foreground,
    })
}

/// Every process has its group. A copy that is not in the foreground of `fd` leaves it alone.
pub(crate) fn restore(task: &Task, saved: &Terminal, fd: &HostFd) -> Result<()> {
    const CONTROL_MODES: usize = 2;
    let (first, callers) = task.registry().first_group.get();
    if fd.foreground_group()? != callers || groups::is_in_background() {
        return Ok(());
    }
    let mut modes = saved.modes;
    modes[CONTROL_MODES] = fd.terminal_modes()?[CONTROL_MODES];
    fd.set_terminal_modes(&modes)?;
    if saved.foreground == first {
        return Ok(());
    }
    let group = groups::host_group(task, saved.foreground)?;
    while fd.set_foreground_group(group).is_err_and(Errno::is_interruption) {
        pal::thread::take_attention();
    }
    Ok(())
}
