//! `ioctl`: the requests that every file has, and how the trace shows any.

use core::fmt::{self, Formatter};

use sedge_pal::file::ioctl::{Argument as Shape, Request};

use super::target::opened;
use crate::base::abi::{Arg, Call, Hex, OpenFlags, Selected, Selector, Show, Whence};
use crate::base::prelude::*;
use crate::fs::proc::namespaces::NamespaceRequest;
use crate::objects::host::ioctl::{CloneRange, Translated};
use crate::objects::host::terminal::{Modes, Window};
use crate::objects::socket::interfaces::SocketRequest;
use crate::objects::{host, perf};
use crate::process::Task;

syscalls! { Desc:
    ioctl(fd: Fd, request: Code, argument: Argument),
        partial("no TIOCSTI; a device's own requests need `sedge.devices` or `sys.allowed_ioctls`");
}

constants! {
    /// Requests that only the trace or one kind of file knows. The manifest may allow them for others.
    Unlisted: u32 {
        FIBMAP = 1, FIFREEZE = 0xc004_5877, FITHAW = 0xc004_5878, FITRIM = 0xc018_5879,
        FIDEDUPERANGE = 0xc018_9436, FS_IOC_RESVSP = 0x4030_5828, FS_IOC_UNRESVSP = 0x4030_5829,
        FS_IOC_RESVSP64 = 0x4030_582a, FS_IOC_UNRESVSP64 = 0x4030_582b,
        FS_IOC_ZERO_RANGE = 0x4030_5839, SIOCGSKNS = 0x894c, SIOCGIFCOUNT = 0x8938,
        PROCMAP_QUERY = 0xc068_6611,
        PIDFD_GET_INFO = 0xc040_ff0b, SECCOMP_IOCTL_NOTIF_RECV = 0xc050_2100,
        SECCOMP_IOCTL_NOTIF_SEND = 0xc018_2101, SECCOMP_IOCTL_NOTIF_ID_VALID = 0x4008_2102,
        SECCOMP_IOCTL_NOTIF_ADDFD = 0x4018_2103, SECCOMP_IOCTL_NOTIF_SET_FLAGS = 0x4008_2104,
    }
}

constants! { Common: u32 { FIOCLEX, FIONCLEX } }
constants! { FlowAction: i32 { TCOOFF, TCOON, TCIOFF, TCION } }
constants! { Queue: i32 { TCIFLUSH, TCOFLUSH, TCIOFLUSH } }

#[derive(Clone, Copy)]
struct Code(u32);

impl Show for Code {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match Translated(self.0)
            .name()
            .or(Common(self.0).name())
            .or(SocketRequest(self.0).name())
            .or_else(|| Request::known(self.0)?.name())
            .or(perf::Request(self.0).name())
            .or(NamespaceRequest(self.0).name())
            .or(Unlisted(self.0).name())
        {
            Some(name) => f.write_str(name),
            None => Hex(self.0.into()).show(f),
        }
    }
}
value_arg!(Code, |register| Code(register as u32));

type Argument = Selected<Code>;

impl Selector for Code {
    fn show_argument(
        self,
        argument: Argument,
        call: &Call<'_>,
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        let code = self.0;
        let shape = match Translated(code) {
            _ if Common(code).name().is_some() => Shape::Nothing,
            Translated::TIOCGPGRP | Translated::TIOCGSID => Shape::IntOut,
            Translated::TIOCSPGRP | Translated::TIOCSETD => Shape::IntIn,
            Translated::FICLONE => Shape::Value,
            Translated::TIOCGPTPEER => return argument.of::<OpenFlags>().show_in(call, f),
            Translated::FICLONERANGE => return argument.of::<In<CloneRange>>().show_in(call, f),
            _ if code == libc::TCXONC as u32 => {
                return argument.of::<FlowAction>().show_in(call, f);
            }
            _ if code == libc::TCFLSH as u32 => return argument.of::<Queue>().show_in(call, f),
            _ => Request::known(code).map_or(Shape::Pointer, |request| request.argument),
        };
        match shape {
            Shape::Nothing => f.write_str("_"),
            Shape::Value => argument.of::<i32>().show_in(call, f),
            Shape::IntIn => argument.of::<In<i32>>().show_in(call, f),
            Shape::IntOut => argument.of::<Out<i32>>().show_in(call, f),
            Shape::TermiosIn => argument.of::<In<Modes>>().show_in(call, f),
            Shape::TermiosOut => argument.of::<Out<Modes>>().show_in(call, f),
            Shape::WindowIn => argument.of::<In<Window>>().show_in(call, f),
            Shape::WindowOut => argument.of::<Out<Window>>().show_in(call, f),
            Shape::Pointer => argument.of::<GuestAddr>().show_in(call, f),
        }
    }
}

fn ioctl(task: &Task, fd: Fd, Code(code): Code, argument: Argument) -> Result<u64> {
    /// They are about the host fd, whatever the kind.
    const ON_ANY_FD: [u64; 3] = [libc::FIONBIO, libc::FIOASYNC, FIGETBSZ];
    const FIGETBSZ: u64 = 2;
    let file = task.file(fd)?;
    if Common(code).name().is_some() {
        let close_on_exec = Common(code) == Common::FIOCLEX;
        opened(task, fd).and_then(|_| task.files().set_close_on_exec(fd, close_on_exec)).map(|()| 0)
    } else if ON_ANY_FD.contains(&code.into()) {
        if u64::from(code) == libc::FIOASYNC {
            task.files().note_signalling(fd, &file);
        }
        host::ioctl::request(task, &file, code, argument.0)
    } else if u64::from(code) == libc::FIONREAD
        && let Some(size) = file.operations().size(task, &file)?
    {
        let left = size - file.operations().seek(task, &file, 0, Whence::SEEK_CUR)? as i64;
        argument.of::<Out<i32>>().write(&(left as i32)).map(|()| 0)
    } else {
        file.operations().ioctl(task, &file, code, argument.0)
    }
}
