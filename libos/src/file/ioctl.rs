//! `ioctl`. A request is translated here, is in the PAL's table, is in the manifest, or is refused.

use core::fmt::{self, Formatter};

use sedge_pal::file::ioctl::{Argument as Shape, Request};

use super::open::OpenFlags;
use super::selected::{Selected, Selector};
use super::target::{changeable, opened, served_by_host};
use super::terminal::{self, Modes, Window};
use crate::abi::{Arg, Call, Hex, Return, Show};
use crate::fd::Kind;
use crate::net::{self, SocketRequest};
use crate::prelude::*;
use crate::pseudo::{NamespaceRequest, namespace_ioctl};
use crate::signal;
use crate::syscall::unsupported;
use crate::system::perf;

syscalls! { Desc:
    ioctl(fd: Fd, request: Code, argument: Argument),
        partial("no TIOCSTI; a device's own requests need `sys.allowed_ioctls`");
}

constants! {
    /// The requests that cannot go to the host as they are.
    Translated: u32 {
        FIOCLEX, FIONCLEX, TIOCGPGRP, TIOCSPGRP, TIOCGSID, TIOCGPTPEER, TIOCSETD, TIOCSTI, FICLONE, FICLONERANGE,
    }
}

constants! {
    /// Requests that only the trace knows. They are refused unless the manifest allows them.
    Unlisted: u32 {
        FIBMAP = 1, FIFREEZE = 0xc004_5877, FITHAW = 0xc004_5878, FITRIM = 0xc018_5879,
        FIDEDUPERANGE = 0xc018_9436, FS_IOC_RESVSP = 0x4030_5828, FS_IOC_UNRESVSP = 0x4030_5829,
        FS_IOC_RESVSP64 = 0x4030_582a, FS_IOC_UNRESVSP64 = 0x4030_582b,
        FS_IOC_ZERO_RANGE = 0x4030_5839, SIOCGSKNS = 0x894c, SIOCGIFCOUNT = 0x8938,
    }
}

constants! { FlowAction: i32 { TCOOFF, TCOON, TCIOFF, TCION } }
constants! { Queue: i32 { TCIFLUSH, TCOFLUSH, TCIOFLUSH } }
abi_struct! { CloneRange { src_fd: i64, src_offset: u64, src_length: u64, dest_offset: u64 } }

#[derive(Clone, Copy)]
struct Code(u32);

impl Show for Code {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match Translated(self.0)
            .name()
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
            Translated::FIOCLEX | Translated::FIONCLEX => Shape::Nothing,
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

fn ioctl(task: &Task, fd: Fd, code: Code, argument: Argument) -> Result<u64> {
    signal::before_terminal_call(task);
    let file = task.file(fd)?;
    if u64::from(code.0) == libc::FIONREAD
        && let Some(size) = super::io::own_size(task, &file)?
    {
        let left = size - file.host.seek(0, libc::SEEK_CUR as u32)? as i64;
        return argument.of::<Out<i32>>().write(&(left as i32)).map(|()| 0);
    } else if matches!(file.kind, Kind::Encrypted(_))
        && ![libc::FIOCLEX, libc::FIONCLEX, libc::FIONBIO, libc::FIOASYNC].contains(&code.0.into())
    {
        return Err(ENOTTY);
    }
    if let Some(request) = Request::known(code.0) {
        return ask_host(task, file, request, argument);
    }
    let (file, request) = (opened(task, fd)?, Translated(code.0));
    match request {
        Translated::FIOCLEX | Translated::FIONCLEX => {
            task.process.files.set_close_on_exec(fd, request == Translated::FIOCLEX)
        }
        Translated::TIOCGPGRP => {
            argument.of::<Out<Pid>>().write(&terminal::foreground_group(task, &file)?)
        }
        Translated::TIOCSPGRP => terminal::set_foreground_group(task, &file, argument.of()),
        Translated::TIOCGSID => argument.of::<Out<Pid>>().write(&terminal::session(task, &file)?),
        Translated::TIOCGPTPEER => {
            return terminal::open_peer(task, &file, argument.of()).map(Return::into_register);
        }
        Translated::TIOCSETD => terminal::set_discipline(task, &file, argument.of()),
        Translated::TIOCSTI => Err(terminal::refuse_faked_input(task, &file)),
        Translated::FICLONE => {
            file.host.clone_blocks(&served_by_host(task, argument.of())?.host, None)
        }
        Translated::FICLONERANGE => {
            let range = argument.of::<In<CloneRange>>().read()?;
            let source = served_by_host(task, Fd(range.src_fd as i32))?;
            file.host.clone_blocks(
                &source.host,
                Some([range.src_offset, range.src_length, range.dest_offset]),
            )
        }
        _ if SocketRequest(code.0).name().is_some() => {
            return net::ioctl(task, &file, SocketRequest(code.0), argument.of());
        }
        _ if perf::Request(code.0).name().is_some() => {
            return perf::ioctl(task, &file, perf::Request(code.0), argument.0);
        }
        _ if NamespaceRequest(code.0).name().is_some() => {
            return namespace_ioctl(task, &file, NamespaceRequest(code.0), argument.of());
        }
        _ => return unlisted(task, file, code, argument),
    }
    .map(|()| 0)
}

fn ask_host(task: &Task, file: Arc<File>, request: Request, argument: Argument) -> Result<u64> {
    if request.changes_file() {
        changeable(task, &file.clone().node())?;
    }
    task.block(|| file.host.request(request, argument.0))
}

fn unlisted(task: &Task, file: Arc<File>, code: Code, argument: Argument) -> Result<u64> {
    if let Some(request) = Request::allowed(code.0, &task.config().allowed_ioctls) {
        return ask_host(task, file, request, argument);
    }
    // Programs try requests on any fd to learn what it is. Only a device is likely to have known it.
    match file.host.stat()?.file_type() {
        libc::S_IFCHR | libc::S_IFBLK => {
            Err(unsupported(task, format_args!("ioctl {:#x}", code.0), ENOTTY))
        }
        _ => Err(ENOTTY),
    }
}
