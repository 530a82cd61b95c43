//! System V shared memory.
//!
//! A segment's pages are a file of the instance's directory, which the first `shmat` makes. Attaching
//! opens, locks and maps that file. The mapping keeps it open, so the lock lasts until no process has
//! the mapping any more. Nobody counts attachments: the host's maps tell how many there are.

use core::ops::Range;

use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::FromZeros;

use super::permissions::{EXECUTE, Permissions, READ, WRITE};
use super::sysv::{Body, ControlArg, GetFlags, Object};
use super::table::{Key, Table};
use super::{Limits, now};
use crate::base::abi::Mode;
use crate::base::config::ForkMemory;
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::text;
use crate::memory::{Content, MapFlags, PAGE, Placement, Protection, page_ceiling};
use crate::objects::store::{Stored, Value, retry};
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

#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    facts: schema::Segment,
    /// Whether it has come out of a snapshot.
    is_restored: bool,
}

impl Value for Segment {}

impl Body for Segment {
    const KIND: &str = "shm";
    const MOST: usize = 4096;
    type Saved = schema::Segment;

    fn save(&self) -> Result<Self::Saved> {
        Ok(self.facts)
    }

    fn load(_: &Task, facts: Self::Saved) -> Result<Self> {
        Ok(Self { facts, is_restored: true })
    }
}

impl Object<Segment> {
    /// Whether an `shmat` has made them, at their full size.
    fn has_pages(&self) -> bool {
        self.body.facts.attached != 0
    }

    fn is_removed(&self) -> bool {
        self.permissions.mode & SHM_DEST != 0
    }

    /// The file with the pages, locked for an attachment.
    fn open_pages(&self, task: &Task, access: i32) -> Result<HostFd> {
        let name = pages_name(self.id);
        let make = || {
            let pages = task.rundir().create(&name, 0)?;
            pages.set_len(page_ceiling(self.body.facts.size)? as i64).map(|()| pages)
        };
        let pages = match (!self.has_pages()).then(make).transpose()? {
            Some(made) if access == libc::O_RDWR => Ok(made),
            _ => task.rundir().open(&name, access),
        };
        let pages = pages.map_err(|error| if error == ENOENT { EIDRM } else { error })?;
        pal::ipc::mark_as_open(&pages).map(|()| pages)
    }

    fn is_attached(&self, task: &Task) -> Result<bool> {
        // A restore and a fork that copies make their mappings anew, without the lock.
        if self.body.is_restored || task.config().fork_memory == ForkMemory::Copy {
            return Ok(count_attachments(task, self.id)? > 0);
        }
        let open = || task.rundir().open(&pages_name(self.id), libc::O_RDONLY);
        match self.has_pages().then(open) {
            None | Some(Err(ENOENT)) => Ok(false),
            Some(pages) => pal::ipc::is_open_elsewhere(&pages?),
        }
    }

    fn count_attachments(&self, task: &Task) -> Result<usize> {
        if self.has_pages() { count_attachments(task, self.id) } else { Ok(0) }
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

/// For a segment that has been removed. Returns whether it is gone.
fn destroy_if_detached(task: &Task, id: i32) -> Result<bool> {
    let is_gone = retry(|| match Object::<Segment>::read(task, id) {
        Ok(segment) if segment.is_attached(task)? => Ok(false),
        Ok(mut segment) => segment.clear(task).map(|()| true),
        Err(EINVAL) => Ok(true),
        Err(error) => Err(error),
    })?;
    if is_gone {
        task.rundir().remove(&pages_name(id));
        Table::forget(task, Segment::KIND, id)?;
    }
    Ok(is_gone)
}

/// Destroys the removed segments whose last users have gone without `shmdt`.
fn destroy_detached(task: &Task) -> Result<()> {
    let table = Table::read(task, Segment::KIND)?;
    table.removed.iter().try_for_each(|&id| destroy_if_detached(task, id).map(drop))
}

/// Reads a segment, unless it has been removed and its last user has gone.
fn read(task: &Task, id: i32, rights: u32) -> Result<Stored<Object<Segment>>> {
    let segment = Object::<Segment>::read(task, id)?;
    if segment.is_removed() && destroy_if_detached(task, id)? {
        return Err(EINVAL);
    }
    segment.permissions.check(task, rights).map(|()| segment)
}

fn shmget(task: &Task, key: Key, size: u64, flags: SegmentFlags) -> Result<i32> {
    if key == Key::IPC_PRIVATE || flags.contains(SegmentFlags::IPC_CREAT) {
        destroy_detached(task)?;
    }
    let make = || {
        let len = size.checked_next_multiple_of(PAGE).and_then(|len| i64::try_from(len).ok());
        len.filter(|&len| len > 0).ok_or(EINVAL)?;
        if flags.contains(SegmentFlags::SHM_HUGETLB) {
            return Err(unsupported(format_args!("SHM_HUGETLB"), EPERM));
        }
        let facts = schema::Segment { size, creator: task.pid(), ..Default::default() };
        Ok(Segment { facts, is_restored: false })
    };
    Object::get(task, key, GetFlags(flags.0), |segment: &Segment| size <= segment.facts.size, make)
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
    let placement = match start {
        _ if address.is_null() => Placement::ANYWHERE,
        _ if replaces => Placement::Replacing(start),
        _ => Placement::Vacant(start),
    };
    let (len, protection) = (page_ceiling(segment.body.facts.size)?, Protection(protection as u32));
    let (pages, shared) = (segment.open_pages(task, access)?, MapFlags(libc::MAP_SHARED as u32));
    let map = || {
        let mut space = task.memory().lock();
        space.admit(crate::process::limits::on_memory(task), placement, len, false)?;
        let start = space.map(placement, len, protection, shared, Content::File, Some((&pages, 0)));
        let start = start.map_err(|error| if error == EEXIST { EINVAL } else { error })?;
        space.attachments.insert(start..start + len, id);
        Ok(start)
    };
    let mut known = Some(segment);
    // Whoever has looked for attachments before this one must look again.
    let mut note = || {
        let mut segment = known.take().map_or_else(|| Object::read_again(task, id), Ok)?;
        (segment.body.facts.attached, segment.body.facts.last_user) = (now(), task.pid());
        segment.rewrite(task)
    };
    let attached = map().and_then(|start| {
        let unmap = |_: &Errno| _ = task.memory().lock().unmap(&(start..start + len));
        retry(&mut note).map(|()| GuestAddr(start)).inspect_err(unmap)
    });
    // The file may have been made after the segment was destroyed.
    if attached.is_err() && matches!(Object::<Segment>::read(task, id), Err(EINVAL)) {
        task.rundir().remove(&pages_name(id));
    }
    attached
}

/// Unmaps what is left of an attachment at `address`, and gives its segment.
fn unmap_parts(task: &Task, address: GuestAddr) -> Result<i32> {
    let (directory, maps) = (task.rundir().0.host_name()?, host_maps(pal::thread::host_tid())?);
    let parts = text::lines(&maps).filter_map(|line| Attachment::parse(line, &directory));
    let mut parts = parts
        .filter(|part| part.range.start.checked_sub(part.offset) == Some(address.0))
        .peekable();
    let id = parts.peek().ok_or(EINVAL)?.id;
    parts
        .filter(|part| part.id == id)
        .try_for_each(|part| task.memory().lock().unmap(&part.range))?;
    Ok(id)
}

fn shmdt(task: &Task, address: GuestAddr) -> Result<()> {
    let mut space = task.memory().lock();
    let whole = space.attachments.at(address.0).map(|(range, id)| space.unmap(&range).map(|()| id));
    drop(space);
    let id = whole.unwrap_or_else(|| unmap_parts(task, address))?;
    retry(|| {
        let Ok(mut segment) = read(task, id, 0) else { return Ok(()) };
        (segment.body.facts.detached, segment.body.facts.last_user) = (now(), task.pid());
        segment.commit(task)
    })
}

fn status(task: &Task, segment: &Object<Segment>) -> Result<Status> {
    let schema::Segment { size, attached, detached, creator, last_user } = segment.body.facts;
    let (permissions, changed, attachments) =
        (segment.permissions, segment.changed, segment.count_attachments(task)?);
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
            destroy_detached(task)?;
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
    read(task, id, 0)?.permissions.check_owner(task)?;
    Table::mark_removed(task, Segment::KIND, id)?;
    retry(|| {
        // Another process may have destroyed it already.
        let Ok(mut segment) = Object::<Segment>::read(task, id) else { return Ok(()) };
        (segment.permissions.key, segment.permissions.mode) =
            (0, segment.permissions.mode | SHM_DEST);
        segment.commit(task)
    })?;
    destroy_if_detached(task, id).map(drop)
}

/// Fills a `struct shminfo64`, or for `SHM_INFO` a `struct shm_info`.
fn report_limits(task: &Task, to: GuestAddr, command: Command) -> Result<i32> {
    destroy_detached(task)?;
    let (mut count, mut pages, mut resident, most) = (0, 0_u64, 0, Segment::MOST as u64);
    let highest = Object::<Segment>::for_each(task, |segment| {
        resident += resident_bytes(task, segment.id) / PAGE;
        (count, pages) = (count + 1, pages.saturating_add(segment.body.facts.size.div_ceil(PAGE)));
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
    destroy_detached(task)?;
    Object::<Segment>::listing(task, HEADING, |segment| {
        let schema::Segment { size, attached, detached, creator, last_user } = segment.body.facts;
        let attachments = segment.count_attachments(task).unwrap_or(0);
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
