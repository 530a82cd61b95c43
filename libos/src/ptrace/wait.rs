//! `wait`, in an instance where threads have been traced. It adds what the host does not know, and
//! holds back the end of a child until that child's tracer has seen it.

use core::sync::atomic::Ordering::SeqCst;

use libc::{__WALL, __WNOTHREAD, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED};
use sedge_pal::ipc::futex::Timeout;
use sedge_pal::process::{self as host, Children, Usage};
use sedge_pal::signal::SigInfo;
use sedge_pal::time::clock::{self, Timespec};
use zerocopy::FromZeros;

use super::{job, notify, release, watch};
use crate::base::prelude::*;
use crate::base::registry::{Member, Tracee, TraceeState};
use crate::process::signal::interrupt::sleep;
use crate::process::{Task, children};

#[derive(Clone, Copy)]
pub(crate) enum Whom {
    Any,
    Thread(Pid),
    Group(Pid),
}

/// What is found, with the guest's ids.
pub(crate) type Found = Option<(SigInfo, Usage)>;

#[derive(Clone, Copy)]
pub(crate) struct Waiter<'a> {
    pub task: &'a Task,
    pub whom: Whom,
    /// The same for the host.
    pub children: Result<Children<'a>>,
    pub options: i32,
}

/// What the host says of one child.
enum Verdict {
    Found(Found),
    /// Something has changed, so everything is to be looked at again.
    Again,
    /// It has ended, and its tracer has yet to wait for it.
    Hidden,
}

impl Waiter<'_> {
    fn has(&self, option: i32) -> bool {
        self.options & option != 0
    }

    fn means(&self, tid: Pid, pid: Pid) -> bool {
        match self.whom {
            Whom::Any => true,
            Whom::Thread(wanted) => tid == wanted,
            Whom::Group(group) => {
                self.task.registry().process(pid).is_ok_and(|it| it.record.group.get().0 == group)
            }
        }
    }

    fn tracees(&self) -> impl Iterator<Item = (Pid, &'static Tracee)> {
        self.task.registry().tracees().filter(|&(tid, tracee)| {
            let is_own = tracee.tracer().is_some_and(|tracer| {
                tracer.pid == self.task.pid()
                    && (!self.has(__WNOTHREAD) || tracer.tid == self.task.tid())
            });
            is_own && self.means(tid, tracee.pid.load(SeqCst))
        })
    }

    fn own_children(&self) -> impl Iterator<Item = Member> {
        let is_child =
            |it: &Member| it.record.parent.get().0 == self.task.pid() && self.means(it.pid, it.pid);
        self.task.registry().members().filter(is_child)
    }

    fn report_of_tracee(&self, tid: Pid, tracee: &Tracee) -> Found {
        let (state, status) = (tracee.state(), tracee.status.load(SeqCst));
        let (pid, info) =
            (tracee.pid.load(SeqCst), notify::describe((tid, tracee.uid.load(SeqCst)), status));
        match state {
            TraceeState::Stopped if status != 0 => {
                if !self.has(WNOWAIT) {
                    tracee.status.compare_exchange(status, 0, SeqCst, SeqCst).ok()?;
                    tracee.signal.store(0, SeqCst);
                }
                Some((SigInfo { code: libc::CLD_TRAPPED, ..info }, self.usage(pid)))
            }
            TraceeState::Ended if self.has(WEXITED) => {
                // A first thread stands for its process, and so comes last.
                if tid == pid && self.task.registry().tracees_in(pid).any(|(other, _)| other != tid)
                {
                    return None;
                }
                let usage = self.usage(pid);
                let found = (tid == pid).then(|| self.reap(pid)).flatten();
                if !self.has(WNOWAIT) {
                    release::detach(self.task, tid, tracee);
                }
                found.or(Some((info, usage)))
            }
            _ => None,
        }
    }

    /// Waits for the host to end a process that has said it will, and reaps it if it is a child.
    fn reap(&self, pid: Pid) -> Found {
        let process = self.task.registry().process(pid).ok()?;
        host::remote::ends_within(process.host, Timespec { seconds: 60, nanoseconds: 0 });
        let options = WEXITED | __WALL | WNOHANG | self.options & WNOWAIT;
        let (info, usage) = host::wait(Children::Process(process.host), options as u32).ok()??;
        Some((children::translate(self.task, info, !self.has(WNOWAIT)), usage))
    }

    /// The processor time of a process that the host does not report on.
    fn usage(&self, pid: Pid) -> Usage {
        let process = self.task.registry().process(pid);
        process.map_or(Usage::new_zeroed(), |it| crate::process::clock::usage_of(it.host))
    }

    /// A stop or a continuation that the LibOS has made.
    fn report_of_job(&self, child: &Member) -> Found {
        let slot = &job::of(self.task, child).status;
        let status = Some(slot.load(SeqCst)).filter(|&status| status != 0)?;
        let info = notify::describe((child.pid, child.record.credentials.get().uid.real), status);
        let is_wanted =
            self.has(if info.code == libc::CLD_STOPPED { WSTOPPED } else { WCONTINUED });
        let is_taken =
            || self.has(WNOWAIT) || slot.compare_exchange(status, 0, SeqCst, SeqCst).is_ok();
        (is_wanted && !watch::is_gone(self.task, child.pid) && is_taken())
            .then(|| (info, self.usage(child.pid)))
    }

    fn judge(&self, info: &SigInfo) -> Result<Verdict> {
        let (task, child) = (self.task, HostPid::from_raw(info.fields[0] as i32));
        let take = |options: i32| host::wait(Children::Process(child), (options | WNOHANG) as u32);
        if let Some(process) = task.registry().by_host(child) {
            let hides_continuation = &job::of(task, &process).hides_continuation;
            match task.registry().tracee(process.pid) {
                Some(tracee) if children::has_ended(info) => {
                    release::process_ended(task, process.pid, libc::SIGKILL);
                    let is_left =
                        |it: &Tracee| it.tracer().is_some_and(|it| watch::is_gone(task, it.pid));
                    if !is_left(tracee) {
                        let is_ready =
                            self.tracees().any(|(_, it)| it.pid.load(SeqCst) == process.pid)
                                && task
                                    .registry()
                                    .tracees_in(process.pid)
                                    .all(|(tid, _)| self.means(tid, process.pid));
                        return Ok(if is_ready { Verdict::Again } else { Verdict::Hidden });
                    }
                    task.registry()
                        .tracees_in(process.pid)
                        .for_each(|(tid, _)| _ = task.registry().detach(tid));
                }
                _ if info.code == libc::CLD_STOPPED && task.registry().controls_job(&process) => {
                    job::take_over(task, &process);
                    return Ok(Verdict::Hidden);
                }
                _ if info.code == libc::CLD_CONTINUED && hides_continuation.load(SeqCst) != 0 => {
                    return take(WCONTINUED | __WALL).map(|_| Verdict::Again);
                }
                _ if info.code == libc::CLD_STOPPED => hides_continuation.store(0, SeqCst),
                _ => {}
            }
        }
        Ok(match take(self.options) {
            Ok(Some((info, usage))) => {
                Verdict::Found(Some((children::translate(task, info, !self.has(WNOWAIT)), usage)))
            }
            _ => Verdict::Again,
        })
    }

    /// Asks the host about each child in turn, since it would name the hidden one again.
    fn judge_each(&self) -> Result<Verdict> {
        let options = (self.options | WNOHANG | WNOWAIT) as u32;
        for (info, _) in self
            .own_children()
            .filter_map(|it| host::wait(Children::Process(it.host), options).ok()?)
        {
            match self.judge(&info)? {
                Verdict::Hidden => {}
                verdict => return Ok(verdict),
            }
        }
        Ok(Verdict::Hidden)
    }

    /// May sleep. It is interrupted whenever there is something new.
    pub fn wait(&self) -> Result<Found> {
        loop {
            let found = self.tracees().find_map(|(tid, tracee)| self.report_of_tracee(tid, tracee));
            if let Some(found) =
                found.or_else(|| self.own_children().find_map(|it| self.report_of_job(&it)))
            {
                return Ok(Some(found));
            }
            let has_tracees = self.tracees().next().is_some();
            if has_tracees {
                watch::start(self.task);
            }
            let verdict = match self
                .children
                .and_then(|it| host::wait(it, (self.options | WNOWAIT) as u32))
            {
                Ok(Some((info, _))) => match self.judge(&info)? {
                    Verdict::Hidden => self.judge_each()?,
                    verdict => verdict,
                },
                Ok(None) => Verdict::Found(None),
                Err(ECHILD) if has_tracees => Verdict::Hidden,
                Err(error) => return Err(error),
            };
            match verdict {
                Verdict::Found(found) => return Ok(found),
                Verdict::Again => {}
                Verdict::Hidden if self.has(WNOHANG) => return Ok(None),
                Verdict::Hidden => {
                    let at =
                        Timespec::from_nanoseconds(clock::monotonic() + watch::PERIOD_NANOSECONDS);
                    if sleep(Some(&Timeout { at, realtime: false })) != Err(ETIMEDOUT) {
                        return Err(Errno::ERESTARTSYS);
                    }
                }
            }
        }
    }
}
