//! Shared mappings of lower files, which must show what is written to the upper ones.
//!
//! A file is not copied for being mapped, since it may be a huge one that nobody writes. When one is
//! copied after all, each process is asked to map the copy in its place, and the writer waits for that.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use rangemap::RangeMap;
use sedge_pal::signal::SigInfo;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;
use sedge_pal::time::clock;

use super::mount::Mount;
use super::records::{Flags, Inode};
use crate::base::abi::signal::plain_info;
use crate::base::caller::Caller;
use crate::base::inode_table::{Key, Kind};
use crate::base::path::strip_directory;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State};
use crate::memory::image::{Traits, mappings};
use crate::memory::{Content, MapFlags, Placement};
use crate::process::clone_args::CloneFlags;
use crate::process::{Subsystem, Task};

/// The `si_code` of a request.
const REMAP: i32 = -0x5e_d603;
/// How long a writer waits, in nanoseconds. A process that is late remaps before it goes on.
const PATIENCE: i64 = 2_000_000_000;

#[derive(Default)]
pub(crate) struct Remapped {
    /// The number of the last request that this process has met.
    met: AtomicU64,
    /// The mount through which each of its mappings was made, since several may show one file.
    mounts: Mutex<RangeMap<u64, Option<u32>>>,
}

/// For pid 0 the number of the last request, and for any other the last that it has met.
fn counter(task: &Task, pid: Pid) -> Result<&'static AtomicU64> {
    task.inodes().insert(Key::new(Kind::OverlayRemap, 0, (pid as u64, 0)), &[0])?.first().ok_or(EIO)
}

impl Remapped {
    fn catch_up(&self, task: &Task) -> Result<()> {
        let asked = counter(task, 0)?.load(SeqCst);
        if self.met.load(Relaxed) < asked {
            remap(task)?;
            self.met.fetch_max(asked, Relaxed);
        }
        counter(task, task.pid())?.fetch_max(asked, SeqCst);
        Ok(())
    }
}

fn remap(task: &Task) -> Result<()> {
    let mut memory = task.memory().lock();
    for mapping in mappings(false)?.into_iter().filter(|it| it.traits.contains(Traits::SHARED)) {
        // That of one which has been moved or restored is not known.
        let known = task.subsystem::<Remapped>().mounts.lock().get(&mapping.range.start).copied();
        let showing = task.config().mounts.iter().filter_map(|it| it.path_within(&mapping.name));
        let is_in_one = showing.count() == 1;
        for mount in
            Mount::all(task).filter(|it| known.map_or(is_in_one, |known| known == it.origin.mount))
        {
            let lower = mount.spec.lower.as_ref().ok_or(EIO)?;
            if let Some(path) = strip_directory(&mapping.name, &lower.directory)
                && let Ok((Some(inode), _)) = mount.find(path)
                && inode.has(Flags::HAS_CONTENT)
            {
                let (copy, range) = (mount.open_work(inode, libc::O_RDONLY)?, &mapping.range);
                memory.map(
                    Placement::Replacing(range.start),
                    range.end - range.start,
                    mapping.protection,
                    MapFlags::SHARED,
                    Content::File,
                    Some((&copy, mapping.offset)),
                )?;
                break;
            }
        }
    }
    Ok(())
}

/// Whether it runs, or would if it were not waiting for something.
fn can_answer(member: &Member) -> bool {
    let has_ended = |stat: &TaskStat| stat.state.is_zombie() && stat.threads == 1;
    let stat = TaskStat::read(HostTask::process(member.host));
    stat.is_ok_and(|stat| !stat.state.is_stopped() && !has_ended(&stat))
}

impl Mount<'_> {
    /// Call it before a lower file is mapped shared, and [`Self::after_mapping`] afterwards.
    pub fn before_mapping(&self, path: &[u8]) -> Result<Inode> {
        self.task.subsystem::<Remapped>();
        self.record(path).inspect(|inode| inode.set(Flags::MAPPED))
    }

    pub fn after_mapping(&self, inode: Inode, pages: Range<u64>) -> Result<()> {
        self.task.subsystem::<Remapped>().mounts.lock().insert(pages, self.origin.mount);
        if inode.has(Flags::HAS_CONTENT) { remap(self.task) } else { Ok(()) }
    }

    /// Gives a regular file's stub the first `len` bytes of its content, and every mapping that stub.
    pub fn take_content(&self, inode: Inode, len: i64) -> Result<()> {
        if !self.copy_content(inode, len)?
            || !inode.has(Flags::MAPPED) && !self.records.run()?.is_some_and(|run| run.is_restored)
        {
            return Ok(());
        }
        let (task, end) = (self.task, clock::monotonic() + PATIENCE);
        let asked = counter(task, 0)?.fetch_add(1, SeqCst) + 1;
        let request = plain_info(libc::SIGSYS, REMAP);
        let others = task.registry().members().filter(|member| member.pid != task.pid());
        let mut late: Vec<_> =
            others.filter(|it| pal::signal::send(it.host, None, &request).is_ok()).collect();
        loop {
            task.subsystem::<Remapped>().catch_up(task)?;
            late.retain(|member| {
                counter(task, member.pid).is_ok_and(|met| met.load(SeqCst) < asked)
                    && can_answer(member)
            });
            if late.is_empty() || clock::monotonic() > end {
                return Ok(());
            }
            pal::thread::yield_now();
        }
    }
}

impl State for Remapped {
    type Image = (u64, Vec<(Range<u64>, Option<u32>)>);

    fn checkpoint(&self) -> Self::Image {
        (self.met.load(Relaxed), self.mounts.lock().clone().into_iter().collect())
    }

    fn restore((met, mounts): Self::Image) -> Self {
        let mounts = mounts.into_iter().filter(|(pages, _)| !pages.is_empty()).collect();
        Self { met: met.into(), mounts: Mutex::new(mounts) }
    }

    fn forked(&self) {}

    fn executed(&self) {
        self.mounts.lock().clear();
    }

    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        Ok(())
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<Self::Image> {
        Ok(Default::default())
    }
}

impl Subsystem for Remapped {
    fn name() -> &'static str {
        "overlay mappings"
    }

    fn is_message(info: &SigInfo) -> bool {
        info.signal == libc::SIGSYS && info.code == REMAP
    }

    fn receive(&self, caller: &dyn Caller, _: &SigInfo) {
        if let Err(error) = self.catch_up(Task::of(caller)) {
            tracing::error!(
                "cannot map a file of an overlay again after its first change: {error}"
            );
        }
    }

    fn unmapped(&self, _: &dyn Caller, pages: &Range<u64>) {
        self.mounts.lock().remove(pages.clone());
    }

    /// It may have been forked too late to be asked.
    fn child_started(&self, caller: &dyn Caller, _: CloneFlags) {
        self.receive(caller, &plain_info(0, REMAP));
    }
}
