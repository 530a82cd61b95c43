//! Finds which fds of a halted instance share a description, and has each description saved.

use alloc::collections::BTreeMap;

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;

use crate::base::prelude::*;
use crate::base::schema::{self, FdTarget, HostObject, Inode, OpenFiles};
use crate::base::state::{About, Outcome, refuse};
use crate::memory::image::PageWriter;
use crate::objects::host::terminal;
use crate::process::Task;
use crate::snapshot::inodes::{self, InodeTable};
use crate::snapshot::locks;
use crate::snapshot::wire::InheritedFd;
use crate::vfs;
use crate::vfs::saver::{AnySaver, Description, Dump, FdInfo};

/// What a process says about one of its host fds.
#[derive(Serialize, Deserialize)]
pub(in crate::snapshot) struct FdReport {
    pub number: i32,
    /// The guest's number, unless it is the working directory or the program.
    pub fd: Option<i32>,
    /// It was not opened in any mount.
    pub has_no_mount: bool,
    pub info: FdInfo,
}

/// Is given the fds of every process.
pub(in crate::snapshot) struct Collector<'a> {
    task: &'a Task,
    inherited_fds: &'a [InheritedFd],
    files: OpenFiles,
    /// These three are as in [`Dump`].
    descriptions: Vec<Description>,
    by_inode: BTreeMap<u64, Vec<u32>>,
    targets: BTreeMap<(i32, u64), Vec<FdTarget>>,
    /// The indexes of each kind's descriptions, by the kind's name.
    kinds: BTreeMap<&'static str, (AnySaver, Vec<usize>)>,
}

/// Whether two fds on one file share their offset and flags.
fn is_same_description(first: &HostFd, second: &HostFd) -> Result<bool> {
    match (first.is_duplicate_of(second), first.status_flags()?) {
        (Err(_), flags)
            if flags & libc::O_PATH as u32 != 0 || flags != second.status_flags()? =>
        {
            Ok(false)
        }
        // An older host cannot be asked, but a change to one shows in the other.
        (Err(_), flags) => {
            first.control(Control::SetStatusFlags, u64::from(flags ^ libc::O_NONBLOCK as u32))?;
            let shown = second.status_flags();
            first.control(Control::SetStatusFlags, flags.into())?;
            Ok(shown? != flags)
        }
        (answer, _) => answer,
    }
}

impl<'a> Collector<'a> {
    pub fn new(task: &'a Task, inherited_fds: &'a [InheritedFd]) -> Self {
        let (files, descriptions, by_inode, targets, kinds) = Default::default();
        Self { task, inherited_fds, files, descriptions, by_inode, targets, kinds }
    }

    /// Several inherited fds may be one file, as a terminal is. That may have been opened again by name.
    fn inherited_fd(&self, report: &FdReport, stat: &Stat, flags: i32) -> Option<i32> {
        const TERMINAL_MAJOR: u32 = 136;
        let may_be = report.has_no_mount || libc::major(stat.special_device) == TERMINAL_MAJOR;
        let usual = i32::from(flags & libc::O_ACCMODE != libc::O_RDONLY);
        let same = self.inherited_fds.iter().filter(|it| may_be && it.1 == stat.identity());
        same.map(|it| it.0).max_by_key(|&number| (Some(number) == report.fd, number == usual))
    }

    fn known(&self, fd: &HostFd, stat: &Stat) -> Option<u32> {
        self.by_inode.get(&stat.inode)?.iter().copied().find(|&index| {
            let other = &self.descriptions[index as usize];
            other.stat.device == stat.device && is_same_description(&other.fd, fd) == Ok(true)
        })
    }

    /// `fd` is a duplicate of the one in the report. `process` is its pid, directory and root.
    pub fn add(
        &mut self,
        process: &(Pid, Arc<[Vec<u8>; 2]>),
        report: &FdReport,
        fd: HostFd,
        (inodes, pages): (&mut InodeTable, &mut PageWriter<'_>),
    ) -> Outcome<FdTarget> {
        let subject = match report.fd {
            Some(fd) => format!("process {}: fd {fd}", process.0),
            None => format!("process {}: its directory or program", process.0),
        };
        let (stat, flags) = (fd.stat().about(&subject)?, fd.status_flags().about(&subject)? as i32);
        let key = (report.number, stat.inode);
        let target = if let Some(number) = self.inherited_fd(report, &stat, flags) {
            if flags & libc::O_NONBLOCK != 0 {
                self.files.nonblocking.insert(number);
            }
            if self.files.terminal.is_none() {
                self.files.terminal = terminal::save(self.task, number, &fd);
            }
            FdTarget::Inherited(number)
        } else if let Some(index) = self.known(&fd, &stat) {
            FdTarget::Description(index)
        } else {
            let (index, info, process) =
                (self.descriptions.len() as u32, report.info.clone(), process.clone());
            let new = Description { index, fd, stat, flags, info, process, subject };
            self.describe(&new, inodes, pages).about(&new.subject)?;
            self.descriptions.push(new);
            FdTarget::Description(index)
        };
        self.targets.entry(key).or_default().push(target);
        Ok(target)
    }

    /// Saves all of a new description but the state of its kind.
    fn describe(
        &mut self,
        Description { index, fd, stat, flags, info, .. }: &Description,
        inodes: &mut InodeTable,
        pages: &mut PageWriter<'_>,
    ) -> Outcome<()> {
        if !locks::parse(info, &["LEASE"]).is_empty() {
            return refuse("a file with a lease cannot be saved");
        }
        let kind = if flags & libc::O_PATH == 0 { vfs::saver_of(fd)? } else { None };
        let object = if let Some((name, saver)) = kind {
            self.kinds.entry(name).or_insert((saver, Vec::new())).1.push(*index as usize);
            HostObject::Kind(name.into(), Vec::new())
        } else {
            let (inode, offset) =
                (inodes.of_fd(self.task, fd, pages)?, info.number("pos", 10)? as i64);
            let found = &inodes.inodes[inode as usize];
            check_reopening(found, fd, *flags, offset).about(inodes::name(self.task, found))?;
            HostObject::Inode { inode, offset }
        };
        let mut locks = Vec::new();
        if !kind.is_some_and(|(_, saver)| saver.is_per_fd) {
            locks = locks::parse(info, &["FLOCK", "OFDLCK"]);
            self.by_inode.entry(stat.inode).or_default().push(*index);
        }
        self.files.descriptions.push(schema::Description {
            flags: flags & !libc::O_ASYNC,
            locks,
            object,
        });
        Ok(())
    }

    /// Has each kind save its descriptions. Also gives what they say for `--inspect`, by index.
    pub fn finish(
        self,
        inodes: &mut InodeTable,
        pages: &mut PageWriter<'_>,
    ) -> Outcome<(OpenFiles, BTreeMap<usize, String>)> {
        let Self {
            task, mut files, ref descriptions, ref by_inode, ref targets, ref kinds, ..
        } = self;
        let save_inode = &mut |fd: &HostFd| inodes.of_fd(task, fd, pages);
        let mut dump = Dump { caller: task, descriptions, by_inode, targets, save_inode };
        let mut summaries = BTreeMap::new();
        for (&name, (saver, indexes)) in kinds {
            let all: Vec<_> = indexes.iter().map(|&index| &descriptions[index]).collect();
            for (&index, (state, summary)) in indexes.iter().zip((saver.save)(&all, &mut dump)?) {
                files.descriptions[index].object = HostObject::Kind(name.into(), state);
                summaries.insert(index, summary);
            }
        }
        Ok((files, summaries))
    }
}

/// Refuses now what a restore would fail on, or get wrong.
fn check_reopening(inode: &Inode, fd: &HostFd, flags: i32, offset: i64) -> Outcome<()> {
    const END_OF_LISTING: i64 = i32::MAX as i64;
    let rights = match flags & libc::O_ACCMODE {
        libc::O_RDONLY => libc::R_OK,
        libc::O_WRONLY => libc::W_OK,
        _ => libc::R_OK | libc::W_OK,
    };
    match inode {
        _ if flags & libc::O_PATH != 0 => Ok(()),
        Inode::OnHost { .. } => {
            fd.check_access(rights as u32).about("it could not be opened again")
        }
        Inode::InMemory { .. }
            if fd.stat()?.file_type() == libc::S_IFDIR && (1..END_OF_LISTING).contains(&offset) =>
        {
            refuse("a directory of a tmpfs that is half read cannot be saved")
        }
        _ => Ok(()),
    }
}
