//! System V shared memory.
//!
//! A segment's pages are a file of the instance's directory, and attaching maps that file. Nobody
//! counts attachments: the host's own maps of the instance's processes tell how many there are.

use core::ops::Range;

use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::FromZeros;

use super::permissions::{EXECUTE, Permissions, READ, WRITE};
use super::sysv::{Body, ControlArg, GetFlags, Object};
use super::table::{Key, Table};
use super::{Limits, now};
use crate::base::abi::Mode;
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::schema::Segment;
use crate::base::text;
use crate::memory::{Content, MapFlags, PAGE, Placement, Protection, page_ceiling};
use crate::objects::store::{Stored, retry};
use crate::process::Task;

syscalls! { Ipc:
    shmget(key: Key, size: u64, flags: SegmentFlags), partial("no SHM_HUGETLB");
    shmat(id: i32, address: GuestAddr, flags: AttachFlags), returns_address;
    shmdt(address: GuestAddr);
    shmctl(id: i32, command: Command, argument: Control), partial("SHM_LOCK marks a segment, and pins no page");
}

/// Linux's default for `kernel.shmmax` and `kernel.shmall`.
const LARGEST: u64 = u64::MAX - (1 << 24);
pub(super) const LIMITS: Limits = &[
    ("kernel/shmall", &[LARGEST]),
    ("kernel/shmmax", &[LARGEST]),
    ("kernel/shmmni", &[Segment::MOST as u64]),
];
/// Bits of a segment's mode.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

flags! {
    SegmentFlags: u32, with Mode = 0o777 {
        IPC_CREAT, IPC_EXCL, SHM_HUGETLB, SHM_NORESERVE, SHM_HUGE_1GB = 30 << 26, SHM_HUGE_2MB = 21 << 26,
    }
}
flags! { AttachFlags: u32 { SHM_RDONLY, SHM_RND, SHM_REMAP, SHM_EXEC = 0o100000 } }

constants! {
    Command: i32 {
        IPC_RMID, IPC_SET, IPC_STAT, IPC_INFO, SHM_LOCK, SHM_UNLOCK, SHM_STAT = 13, SHM_INFO = 14,
        SHM_STAT_ANY = 15,
    }
}

type Control = ControlArg<Status, { Command::SHM_STAT.0 }, { Command::SHM_STAT_ANY.0 }>;

abi_struct! {
    /// Linux's `struct shmid64_ds`.
    Status {
        permissions: Permissions,
        size: u64,
        attached: i64,
        detached: i64,
        changed: i64,
        creator: Pid,
        last_user: Pid,
        attachments: usize,
        _unused: [u64; 2],
    }
}

impl Body for Segment {
    const KIND: &str = "shm";
    const MOST: usize = 4096;

    fn discard(task: &Task, id: i32) {
        task.rundir().remove(&pages_name(id));
    }
}

fn pages_name(id: i32) -> Vec<u8> {
    format!("shm.{id}.pages").into_bytes()
}

fn count_attachments(task: &Task, id: i32) -> Result<usize> {
    let name = match task.rundir().open(&pages_name(id), libc::O_PATH) {
        Err(ENOENT) => return Ok(0),
        pages => pages?.host_name()?,
    };
    let count = |maps: Vec<u8>| text::lines(&maps).filter(|line| line.ends_with(&name)).count();
    Ok(task.registry().members().filter_map(|member| host_maps(member.host).ok()).map(count).sum())
}

fn host_maps(thread: HostPid) -> Result<Vec<u8>> {
    Source::Task(HostTask::process(thread), "maps").read()
}

/// The segment whose pages are the file at the end of `line`. `directory` is the host's name for the
/// instance's.
fn segment_named(line: &[u8], directory: &[u8]) -> Option<i32> {
    let rest = line.strip_suffix(b".pages")?;
    let (path, id) = rest.split_at(rest.iter().rposition(|&byte| byte == b'.')? + 1);
    path.strip_suffix(b"/shm.")?.strip_suffix(directory)?;
    text::decimal(id)
}

/// What `/proc/PID/maps` calls a host file, if that is a segment's.
pub(crate) fn mapping_name(task: &Task, host_name: &[u8]) -> Option<Vec<u8>> {
    let directory = host_name.ends_with(b".pages").then(|| task.rundir().0.host_name())?.ok()?;
    let segment = Object::<Segment>::read(task, segment_named(host_name, &directory)?);
    Some(
        format!("/SYSV{:08x} (deleted)", segment.map_or(0, |segment| segment.permissions.key))
            .into_bytes(),
    )
}

/// A mapping of some of a segment's pages.
struct Attachment {
    id: i32,
    range: Range<u64>,
    offset: u64,
}

impl Attachment {
    /// Reads a line of the host's maps.
    fn parse(line: &[u8], directory: &[u8]) -> Option<Self> {
        let id = segment_named(line, directory)?;
        let mut words = text::words(line);
        let (start, end) = text::split(words.next()?, b'-')?;
        let range = text::hexadecimal(start)?..text::hexadecimal(end)?;
        Some(Self { id, range, offset: text::hexadecimal(words.nth(1)?)? })
    }
}

/// Destroys those of the removed segments that `is_wanted` picks and that nobody has attached.
fn destroy_detached(task: &Task, is_wanted: impl Fn(i32) -> bool) -> Result<()> {
    for id in Table::read(task, Segment::KIND)?.removed_ids().filter(|&id| is_wanted(id)) {
        let is_gone = retry(|| match Object::<Segment>::read(task, id) {
            Ok(_) if count_attachments(task, id)? > 0 => Ok(false),
            Ok(segment) => segment.destroy(task).map(|()| true),
            Err(EINVAL) => Ok(true),
            Err(error) => Err(error),
        })?;
        if is_gone {
            Segment::discard(task, id);
            Table::forget(task, Segment::KIND, id)?;
        }
    }
    Ok(())
}

/// Reads a segment, unless it has been removed and its last user has gone.
fn read(task: &Task, id: i32, rights: u32) -> Result<Stored<Object<Segment>>> {
    destroy_detached(task, |removed| removed == id)?;
    Object::read_for(task, id, rights)
}

fn shmget(task: &Task, key: Key, size: u64, flags: SegmentFlags) -> Result<i32> {
    destroy_detached(task, |_| true)?;
    let make = |id| {
        let len = size.checked_next_multiple_of(PAGE).and_then(|len| i64::try_from(len).ok());
        let len = len.filter(|&len| len > 0).ok_or(EINVAL)?;
        if flags.contains(SegmentFlags::SHM_HUGETLB) {
            return Err(unsupported(format_args!("SHM_HUGETLB"), EPERM));
        }
        task.rundir().open_or_make(&pages_name(id), libc::S_IFREG)?.set_len(len)?;
        Ok(Segment { size, creator: task.pid(), ..Segment::default() })
    };
    Object::get(task, key, GetFlags(flags.0), |segment: &Segment| size <= segment.size, make)
}

fn shmat(task: &Task, id: i32, address: GuestAddr, flags: AttachFlags) -> Result<GuestAddr> {
    let (start, replaces) = (address.0 & !(PAGE - 1), flags.contains(AttachFlags::SHM_REMAP));
    if start != address.0 && !flags.contains(AttachFlags::SHM_RND) || start == 0 && replaces {
        return Err(EINVAL);
    }
    let (mut rights, mut protection, mut access) = (READ, libc::PROT_READ, libc::O_RDONLY);
    if !flags.contains(AttachFlags::SHM_RDONLY) {
        (rights, protection, access) =
            (rights | WRITE, protection | libc::PROT_WRITE, libc::O_RDWR);
    }
    if flags.contains(AttachFlags::SHM_EXEC) {
        (rights, protection) = (rights | EXECUTE, protection | libc::PROT_EXEC);
    }
    let segment = read(task, id, rights)?;
    let pages = task.rundir().open(&pages_name(id), access);
    let pages = pages.map_err(|error| if error == ENOENT { EIDRM } else { error })?;
    let placement = match start {
        _ if address.is_null() => Placement::ANYWHERE,
        _ if replaces => Placement::Replacing(start),
        _ => Placement::Vacant(start),
    };
    let (len, protection) = (page_ceiling(segment.body.size)?, Protection(protection as u32));
    let shared = MapFlags(libc::MAP_SHARED as u32);
    let mut space = task.memory().lock();
    space.admit(crate::process::limits::on_memory(task), placement, len, false)?;
    let mapped = space.map(placement, len, protection, shared, Content::File, Some((&pages, 0)));
    drop(space);
    let start = GuestAddr(mapped.map_err(|error| if error == EEXIST { EINVAL } else { error })?);
    // Whoever has counted the attachments before this one must count again.
    let noted = retry(|| {
        let mut segment = Object::<Segment>::read_again(task, id)?;
        (segment.body.attached, segment.body.last_user) = (now(), task.pid());
        segment.rewrite(task)
    });
    noted.map(|()| start).inspect_err(|_| _ = task.memory().lock().unmap(&(start.0..start.0 + len)))
}

fn shmdt(task: &Task, address: GuestAddr) -> Result<()> {
    let (directory, maps) = (task.rundir().0.host_name()?, host_maps(pal::thread::host_tid())?);
    let parts = text::lines(&maps).filter_map(|line| Attachment::parse(line, &directory));
    let mut parts = parts
        .filter(|part| part.range.start.checked_sub(part.offset) == Some(address.0))
        .peekable();
    let id = parts.peek().ok_or(EINVAL)?.id;
    parts
        .filter(|part| part.id == id)
        .try_for_each(|part| task.memory().lock().unmap(&part.range))?;
    retry(|| {
        let Ok(mut segment) = read(task, id, 0) else { return Ok(()) };
        (segment.body.detached, segment.body.last_user) = (now(), task.pid());
        segment.commit(task)
    })
}

fn status(task: &Task, segment: &Object<Segment>) -> Result<Status> {
    let Segment { size, attached, detached, creator, last_user } = segment.body;
    let (permissions, changed, attachments) =
        (segment.permissions, segment.changed, count_attachments(task, segment.id)?);
    Ok(Status {
        permissions,
        size,
        attached,
        detached,
        changed,
        creator,
        last_user,
        attachments,
        ..Status::new_zeroed()
    })
}

fn shmctl(task: &Task, id: i32, command: Command, argument: Control) -> Result<i32> {
    retry(|| control(task, id, command, argument))
}

fn control(task: &Task, id: i32, command: Command, argument: Control) -> Result<i32> {
    let (given, argument) = (argument.0, argument.0.0);
    match command {
        _ if id < 0 => Err(EINVAL),
        Command::IPC_RMID => remove(task, id).map(|()| 0),
        Command::IPC_STAT => given.write(&status(task, &*read(task, id, READ)?)?).map(|()| 0),
        Command::SHM_STAT | Command::SHM_STAT_ANY => {
            destroy_detached(task, |_| true)?;
            let segment = Object::read_at(task, id, command == Command::SHM_STAT_ANY)?;
            given.write(&status(task, &segment)?).map(|()| segment.id)
        }
        Command::IPC_SET => {
            let (new, mut segment) = (given.read()?, read(task, id, 0)?);
            segment.change(task, &new.permissions)?;
            segment.commit(task).map(|()| 0)
        }
        Command::SHM_LOCK | Command::SHM_UNLOCK => {
            let mut segment = read(task, id, 0)?;
            segment.permissions.check_owner_or(task, Capability::CAP_IPC_LOCK)?;
            if command == Command::SHM_LOCK && !task.credentials().can(Capability::CAP_IPC_LOCK) {
                require(pal::process::limit(libc::RLIMIT_MEMLOCK)?.soft != 0)?;
            }
            segment.permissions.mode &= !SHM_LOCKED;
            segment.permissions.mode |= if command == Command::SHM_LOCK { SHM_LOCKED } else { 0 };
            segment.commit(task).map(|()| 0)
        }
        Command::IPC_INFO | Command::SHM_INFO => report_limits(task, argument, command),
        _ => Err(EINVAL),
    }
}

/// The segment loses its key now, and its pages when nobody has it attached.
fn remove(task: &Task, id: i32) -> Result<()> {
    destroy_detached(task, |removed| removed == id)?;
    Object::<Segment>::read(task, id)?.permissions.check_owner(task)?;
    Table::mark_removed(task, Segment::KIND, id)?;
    retry(|| {
        // Another process may have destroyed it already.
        let Ok(mut segment) = Object::<Segment>::read(task, id) else { return Ok(()) };
        (segment.permissions.key, segment.permissions.mode) =
            (0, segment.permissions.mode | SHM_DEST);
        segment.commit(task)
    })?;
    destroy_detached(task, |removed| removed == id)
}

/// Fills a `struct shminfo64`, or for `SHM_INFO` a `struct shm_info`.
fn report_limits(task: &Task, to: GuestAddr, command: Command) -> Result<i32> {
    destroy_detached(task, |_| true)?;
    let (mut count, mut pages, mut resident, most) = (0, 0_u64, 0, Segment::MOST as u64);
    let highest = Object::<Segment>::for_each(task, |segment| {
        resident += resident_bytes(task, segment.id) / PAGE;
        (count, pages) = (count + 1, pages.saturating_add(segment.body.size.div_ceil(PAGE)));
    })?;
    match command {
        Command::SHM_INFO => Out::new(to).write(&[count, pages, resident, 0, 0, 0]),
        _ => Out::new(to).write(&[LARGEST, 1, most, most, LARGEST, 0, 0, 0, 0]),
    }
    .map(|()| highest)
}

/// `/proc/sysvipc/shm`.
pub(crate) fn listing(task: &Task) -> Result<String> {
    const HEADING: &str = "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      \
        atime      dtime      ctime                   rss                  swap";
    destroy_detached(task, |_| true)?;
    Object::<Segment>::listing(task, HEADING, |segment| {
        let Segment { size, attached, detached, creator, last_user } = segment.body;
        let attachments = count_attachments(task, segment.id).unwrap_or(0);
        [
            format!("{size:21} {creator:5} {last_user:5}  {attachments:5}"),
            format!(
                "{attached:10} {detached:10} {:10} {:21} {:21}",
                segment.changed,
                resident_bytes(task, segment.id),
                0
            ),
        ]
    })
}

fn resident_bytes(task: &Task, id: i32) -> u64 {
    let stat = task.rundir().open(&pages_name(id), libc::O_PATH).and_then(|file| file.stat());
    stat.map_or(0, |stat| stat.blocks as u64 * 512)
}
