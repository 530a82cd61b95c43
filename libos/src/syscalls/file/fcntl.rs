//! `fcntl`.

use core::fmt::{self, Formatter};

use sedge_pal::file::fcntl::{Control, LockCommand, RecordLock};

use super::descriptors::{duplicate_from, is_below_limit};
use super::locks::{LockType, lock_record};
use super::target::opened;
use crate::base::abi::signal::Signal;
use crate::base::abi::{Arg, Call, Hex, OpenFlags, Return, Selected, Selector};
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::objects::host::owner::{self, Owner};
use crate::process::Task;
use crate::vfs::{Dentry, Operation};

syscalls! { Desc:
    fcntl(fd: Fd, command: Command, argument: Argument), blocking_if(waits);
}

fn waits(&[_, command, ..]: &[u64; 6]) -> bool {
    matches!(Command::from_register(command), Command::F_SETLKW | Command::F_OFD_SETLKW)
}

constants! {
    Command: u32 {
        F_DUPFD, F_DUPFD_CLOEXEC, F_DUPFD_QUERY = 1027, F_CREATED_QUERY = 1028, F_GETFD, F_SETFD, F_GETFL,
        F_SETFL, F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETOWN, F_GETOWN,
        F_SETSIG = 10, F_GETSIG = 11, F_SETOWN_EX = 15, F_GETOWN_EX = 16, F_SETLEASE, F_GETLEASE, F_NOTIFY,
        F_SETPIPE_SZ, F_GETPIPE_SZ, F_ADD_SEALS, F_GET_SEALS, F_GET_RW_HINT = 1035, F_SET_RW_HINT = 1036,
        F_GETOWNER_UIDS = 17, F_CANCELLK = 1029, F_GET_FILE_RW_HINT = 1037, F_SET_FILE_RW_HINT = 1038,
    }
}

flags! { DescriptorFlags: u32 { FD_CLOEXEC } }

flags! {
    Seals: u32 { F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE, F_SEAL_EXEC = 0x20 }
}

flags! {
    NotifyEvents: u32 {
        DN_ACCESS = 1, DN_MODIFY = 2, DN_CREATE = 4, DN_DELETE = 8, DN_RENAME = 0x10, DN_ATTRIB = 0x20,
        DN_MULTISHOT = 1 << 31,
    }
}

type Argument = Selected<Command>;

impl Selector for Command {
    fn show_argument(
        self,
        argument: Argument,
        call: &Call<'_>,
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        use Command as C;
        match self {
            C::F_SETFD => argument.of::<DescriptorFlags>().show_in(call, f),
            C::F_SETFL => argument.of::<OpenFlags>().show_in(call, f),
            C::F_GETLK
            | C::F_SETLK
            | C::F_SETLKW
            | C::F_OFD_GETLK
            | C::F_OFD_SETLK
            | C::F_OFD_SETLKW => argument.of::<In<RecordLock>>().show_in(call, f),
            C::F_SETOWN_EX => argument.of::<In<Owner>>().show_in(call, f),
            C::F_GETOWN_EX => argument.of::<Out<Owner>>().show_in(call, f),
            C::F_SETSIG => argument.of::<Signal>().show_in(call, f),
            C::F_SETLEASE => argument.of::<LockType>().show_in(call, f),
            C::F_NOTIFY => argument.of::<NotifyEvents>().show_in(call, f),
            C::F_ADD_SEALS => argument.of::<Seals>().show_in(call, f),
            C::F_SET_RW_HINT => argument.of::<In<u64>>().show_in(call, f),
            C::F_GET_RW_HINT => argument.of::<Out<u64>>().show_in(call, f),
            C::F_DUPFD | C::F_DUPFD_CLOEXEC | C::F_DUPFD_QUERY | C::F_SETOWN | C::F_SETPIPE_SZ => {
                argument.of::<i32>().show_in(call, f)
            }
            known if known.name().is_some() => f.write_str("_"),
            _ => argument.of::<Hex>().show_in(call, f),
        }
    }
}

impl Command {
    fn for_lock(self) -> Option<LockCommand> {
        Some(match self {
            Self::F_GETLK => LockCommand::Test,
            Self::F_SETLK => LockCommand::Set,
            Self::F_SETLKW => LockCommand::Wait,
            Self::F_OFD_GETLK => LockCommand::TestOpenFile,
            Self::F_OFD_SETLK => LockCommand::SetOpenFile,
            Self::F_OFD_SETLKW => LockCommand::WaitOpenFile,
            _ => return None,
        })
    }
}

fn fcntl(task: &Task, fd: Fd, command: Command, argument: Argument) -> Result<u64> {
    use Command as C;
    let (file, files) = (task.file(fd)?, task.files());
    let control = |control| file.host.control(control, argument.0);
    let delegate = |operation, control| file.delegate(operation)?.control(control, argument.0);
    let is_callers = |capability| Dentry::from(file.clone()).is_callers(task, capability);
    if let Some(command) = command.for_lock() {
        return lock_record(task, &file, command, argument.of()).map(|()| 0);
    }
    let starts_signals = match command {
        C::F_SETFL => argument.0 & libc::O_ASYNC as u64 != 0,
        _ => matches!(command, C::F_SETLEASE | C::F_NOTIFY),
    };
    if starts_signals {
        files.note_signalling(fd, &file);
    }
    match command {
        C::F_DUPFD | C::F_DUPFD_CLOEXEC if !is_below_limit(task, argument.of()) => Err(EINVAL),
        C::F_DUPFD | C::F_DUPFD_CLOEXEC => {
            duplicate_from(task, &file, argument.of(), command == C::F_DUPFD_CLOEXEC)
                .map(Return::into_register)
        }
        C::F_DUPFD_QUERY => {
            file.host.is_duplicate_of(&task.file(argument.of())?.host).map(u64::from)
        }
        C::F_CREATED_QUERY => control(Control::WasCreated),
        C::F_GETFD => files.close_on_exec(fd).map(u64::from),
        C::F_SETFD => {
            let flags: DescriptorFlags = argument.of();
            files.set_close_on_exec(fd, flags.contains(DescriptorFlags::FD_CLOEXEC)).map(|()| 0)
        }
        C::F_GETFL => file.host.status_flags().map(u64::from),
        C::F_SETFL
            if argument.of::<OpenFlags>().contains(OpenFlags::O_NOATIME)
                && file.host.status_flags()? & (libc::O_NOATIME | libc::O_PATH) as u32 == 0
                && !is_callers(Capability::CAP_FOWNER)? =>
        {
            Err(EPERM)
        }
        C::F_SETFL => control(Control::SetStatusFlags),
        C::F_GETOWN => owner::get_signed(task, &file).map(Return::into_register),
        C::F_SETOWN => owner::set_signed(task, &file, argument.of()).map(|()| 0),
        C::F_GETOWN_EX => argument.of::<Out<Owner>>().write(&owner::get(task, &file)?).map(|()| 0),
        C::F_SETOWN_EX => {
            opened(task, fd)?;
            owner::set(task, &file, argument.of::<In<Owner>>().read()?).map(|()| 0)
        }
        C::F_GETSIG => control(Control::GetSignal),
        C::F_SETSIG => control(Control::SetSignal),
        C::F_GETLEASE => control(Control::GetLease),
        C::F_SETLEASE if !is_callers(Capability::CAP_LEASE)? => opened(task, fd).and(Err(EACCES)),
        C::F_SETLEASE => delegate(Operation::Lease, Control::SetLease),
        C::F_NOTIFY => control(Control::Notify),
        C::F_GETPIPE_SZ => delegate(Operation::Pipe, Control::GetPipeSize),
        C::F_SETPIPE_SZ => delegate(Operation::Pipe, Control::SetPipeSize),
        C::F_GET_SEALS => delegate(Operation::Seals, Control::GetSeals),
        C::F_ADD_SEALS => delegate(Operation::Seals, Control::AddSeals),
        C::F_GET_RW_HINT => argument.of::<Out<u64>>().write(&file.host.write_hint()?).map(|()| 0),
        C::F_SET_RW_HINT => file.host.set_write_hint(argument.of::<In<u64>>().read()?).map(|()| 0),
        _ => opened(task, fd).and(Err(EINVAL)),
    }
}
