//! Performance counters on the guest's own threads. The counter, its ring buffer and its signal are
//! the host's.

use sedge_pal::system::perf::{self, Command};
use zerocopy::{FromBytes, IntoBytes};

use super::host;
use super::host::HostObject;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::remote::inspected;
use crate::vfs::{Appearance, File};

syscalls! { System:
    perf_event_open(attributes: In<Attributes>, tid: Pid, cpu: i32, group: Fd, flags: OpenFlags),
        partial("EACCES unless the manifest allows it; records hold host pids; sigtrap, enable_on_exec \
                 and remove_on_exec get EINVAL");
}

constants! {
    EventType: u32 {
        PERF_TYPE_HARDWARE = 0, PERF_TYPE_SOFTWARE = 1, PERF_TYPE_TRACEPOINT = 2, PERF_TYPE_HW_CACHE = 3,
        PERF_TYPE_RAW = 4, PERF_TYPE_BREAKPOINT = 5,
    }
}

flags! {
    OpenFlags: u64 {
        PERF_FLAG_FD_NO_GROUP = 1, PERF_FLAG_FD_OUTPUT = 2, PERF_FLAG_PID_CGROUP = 4, PERF_FLAG_FD_CLOEXEC = 8,
    }
}

/// Declares a word of flags that are its bits in order.
macro_rules! bit_fields {
    ($name:ident: $($bit:ident)*) => { bit_fields!($name, 0, []: $($bit)*); };
    ($name:ident, $at:expr, [$($done:tt)*]: $bit:ident $($rest:ident)*) => {
        bit_fields!($name, $at + 1, [$($done)* $bit = 1 << $at,]: $($rest)*);
    };
    ($name:ident, $at:expr, [$($done:tt)*]:) => { flags! { $name: u64 { $($done)* } } };
}

bit_fields! { Sampled:
    PERF_SAMPLE_IP PERF_SAMPLE_TID PERF_SAMPLE_TIME PERF_SAMPLE_ADDR PERF_SAMPLE_READ
    PERF_SAMPLE_CALLCHAIN PERF_SAMPLE_ID PERF_SAMPLE_CPU PERF_SAMPLE_PERIOD PERF_SAMPLE_STREAM_ID
    PERF_SAMPLE_RAW PERF_SAMPLE_BRANCH_STACK PERF_SAMPLE_REGS_USER PERF_SAMPLE_STACK_USER
    PERF_SAMPLE_WEIGHT PERF_SAMPLE_DATA_SRC PERF_SAMPLE_IDENTIFIER PERF_SAMPLE_TRANSACTION
    PERF_SAMPLE_REGS_INTR PERF_SAMPLE_PHYS_ADDR PERF_SAMPLE_AUX PERF_SAMPLE_CGROUP
    PERF_SAMPLE_DATA_PAGE_SIZE PERF_SAMPLE_CODE_PAGE_SIZE PERF_SAMPLE_WEIGHT_STRUCT
}

bit_fields! { ReadFormat:
    PERF_FORMAT_TOTAL_TIME_ENABLED PERF_FORMAT_TOTAL_TIME_RUNNING PERF_FORMAT_ID PERF_FORMAT_GROUP
    PERF_FORMAT_LOST
}

bit_fields! { Options:
    DISABLED INHERIT PINNED EXCLUSIVE EXCLUDE_USER EXCLUDE_KERNEL EXCLUDE_HV EXCLUDE_IDLE MMAP COMM
    FREQ INHERIT_STAT ENABLE_ON_EXEC TASK WATERMARK PRECISE_IP_1 PRECISE_IP_2 MMAP_DATA
    SAMPLE_ID_ALL EXCLUDE_HOST EXCLUDE_GUEST EXCLUDE_CALLCHAIN_KERNEL EXCLUDE_CALLCHAIN_USER MMAP2
    COMM_EXEC USE_CLOCKID CONTEXT_SWITCH WRITE_BACKWARD NAMESPACES KSYMBOL BPF_EVENT AUX_OUTPUT
    CGROUP TEXT_POKE BUILD_ID INHERIT_THREAD REMOVE_ON_EXEC SIGTRAP
}

abi_struct! {
    /// The first version of `struct perf_event_attr`.
    Attributes {
        kind: EventType, size: u32, config: u64, sample_period: u64, sample_type: Sampled,
        read_format: ReadFormat, options: Options, _rest: [u64; 2],
    }
}

constants! {
    Request: u32 {
        PERF_EVENT_IOC_ENABLE = 0x2400, PERF_EVENT_IOC_DISABLE = 0x2401, PERF_EVENT_IOC_REFRESH = 0x2402,
        PERF_EVENT_IOC_RESET = 0x2403, PERF_EVENT_IOC_PERIOD = 0x4008_2404,
        PERF_EVENT_IOC_SET_OUTPUT = 0x2405, PERF_EVENT_IOC_SET_FILTER = 0x4008_2406,
        PERF_EVENT_IOC_ID = 0x8008_2407, PERF_EVENT_IOC_SET_BPF = 0x4004_2408,
        PERF_EVENT_IOC_PAUSE_OUTPUT = 0x4004_2409, PERF_EVENT_IOC_QUERY_BPF = 0xc008_240a,
        PERF_EVENT_IOC_MODIFY_ATTRIBUTES = 0x4008_240b,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PerfEvent;

impl HostObject for PerfEvent {
    const NAME: &str = "perf event";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"[perf_event]").then_some(Self)
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        match Request(code).name() {
            Some(_) => control(task, file, Request(code), argument),
            None => host::ioctl::request(task, file, code, argument),
        }
    }
}

fn optional_file(task: &Task, fd: Fd) -> Result<Option<Arc<File>>> {
    (fd.0 != -1).then(|| task.file(fd)).transpose()
}

fn perf_event_open(
    task: &Task,
    from: In<Attributes>,
    tid: Pid,
    cpu: i32,
    group: Fd,
    flags: OpenFlags,
) -> Result<Fd> {
    if !task.config().allow_perf_events {
        let what = format_args!("perf_event_open, which the manifest does not allow");
        return Err(unsupported(what, EACCES));
    }
    let (flags, attributes, mut whole) = (flags.known()?, from.read()?, [0; 4096]);
    if let Some(given) = whole.get_mut(..attributes.size as usize) {
        pal::guest::read(from.0, given)?;
    }
    whole[..size_of::<Attributes>()].copy_from_slice(attributes.as_bytes());

    // A trap could land in the LibOS, and the host does not see every `execve`.
    let refused =
        attributes.options & (Options::SIGTRAP | Options::ENABLE_ON_EXEC | Options::REMOVE_ON_EXEC);
    if !refused.is_empty() {
        return Err(unsupported(format_args!("perf event option {refused}"), EINVAL));
    }
    let thread = match tid {
        _ if flags.contains(OpenFlags::PERF_FLAG_PID_CGROUP) => return Err(EACCES),
        -1 => return Err(if cpu == -1 { EINVAL } else { EACCES }),
        0 => HostPid::CURRENT,
        _ => inspected(task, tid).map_err(|error| if error == EPERM { EACCES } else { error })?.1,
    };
    let (reserved, group) = (task.files().reserve()?, optional_file(task, group)?);
    let opened =
        perf::open(&mut whole, thread, cpu, group.as_ref().map(|group| &group.host), flags.0);
    if let (Err(E2BIG), Ok((corrected, _))) = (&opened, Attributes::read_from_prefix(&whole)) {
        Out::new(from.0).write(&corrected)?;
    }
    Ok(reserved
        .install(File::new(opened?, PerfEvent), flags.contains(OpenFlags::PERF_FLAG_FD_CLOEXEC)))
}

fn control(task: &Task, file: &File, request: Request, argument: u64) -> Result<u64> {
    let output;
    let command = match request {
        Request::PERF_EVENT_IOC_ENABLE => Command::Enable(argument),
        Request::PERF_EVENT_IOC_DISABLE => Command::Disable(argument),
        Request::PERF_EVENT_IOC_REFRESH => Command::Refresh(argument),
        Request::PERF_EVENT_IOC_RESET => Command::Reset(argument),
        Request::PERF_EVENT_IOC_PERIOD => Command::SetPeriod(GuestAddr(argument)),
        Request::PERF_EVENT_IOC_ID => Command::GetId(GuestAddr(argument)),
        Request::PERF_EVENT_IOC_PAUSE_OUTPUT => Command::PauseOutput(argument),
        Request::PERF_EVENT_IOC_SET_OUTPUT => {
            output = optional_file(task, Fd(argument as i32))?;
            Command::SetOutput(output.as_ref().map(|output| &output.host))
        }
        _ => return Err(unsupported(format_args!("ioctl {request}"), ENOTTY)),
    };
    perf::control(&file.host, command)
}
