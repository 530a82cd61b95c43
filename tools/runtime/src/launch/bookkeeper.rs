//! What a supervisor notes about its instance, and tells at the end: in the report, and to those who wait.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use sedge_libos::Board;
use sedge_manifest::{LogLevel, Manifest};

use super::options::LogFormat;
use super::status::{RawStatus, exit_code, exit_status};
use crate::control::{self, Answer};
use crate::ending::{Ending, Reason, Refusal, Refused};
use crate::error::{Result, failed_to};
use crate::gateway::Refusals;
use crate::host;
use crate::quota::Account;
use crate::report::{Notice, Report, Reporter};

pub struct Bookkeeper {
    id: String,
    name: String,
    start: Instant,
    /// `sedge.report`, while it can be written.
    file: Option<File>,
    pub refusals: Option<Arc<Refusals>>,
    waiting: Vec<OwnedFd>,
}

/// Tells of each refusal in the LibOS's log, if the user has asked for one, and else as a notice.
pub fn refusals(
    manifest: &Manifest,
    log: &OwnedFd,
    format: LogFormat,
    report: Reporter,
) -> Refusals {
    let level = manifest.log_level;
    let log = (level > LogLevel::Error).then(|| log.try_clone().ok().map(File::from)).flatten();
    Refusals::new(move |refusal: &Refusal| match (log.as_ref(), format) {
        (Some(mut log), LogFormat::Text) => {
            _ = log.write_all(format!("sedge: {refusal}\n").as_bytes())
        }
        (Some(mut log), LogFormat::Json) => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let [message, allow] =
                [refusal.to_string(), refusal.allow.clone()].map(serde_json::Value::from);
            let line = format!(
                "{{\"time\":{}.{:09},\"pid\":0,\"tid\":0,\"exe\":\"sedge\",\"level\":\"warning\",\
                 \"message\":{message},\"event\":\"refusal\",\"allow\":{allow}}}\n",
                now.as_secs(),
                now.subsec_nanos()
            );
            _ = log.write_all(line.as_bytes())
        }
        (None, _) if level == LogLevel::None => {}
        (None, _) => report(Report::Notice(Notice::Refused(refusal.clone()))),
    })
}

impl Bookkeeper {
    pub fn new(id: String, name: String, file: Option<File>) -> Self {
        Self { id, name, start: Instant::now(), file, refusals: None, waiting: Vec::new() }
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn add_waiter(&mut self, client: OwnedFd) {
        self.waiting
            .retain(|old| !host::await_any([Some(old.as_fd())], Some(Default::default()))[0]);
        self.waiting.push(client);
    }

    pub fn tell_waiters(&self, status: RawStatus) {
        for client in &self.waiting {
            let _ = control::send(client, &Answer::Ended(status.into()), &[]);
        }
    }

    /// The report's text. Without the second argument, the instance has never had a process.
    pub fn report(
        &self,
        status: RawStatus,
        used: Option<(&Account, &Board)>,
        has_failed: bool,
    ) -> Vec<u8> {
        let status = exit_status(status);
        let mut ending = Ending {
            id: self.id.clone(),
            name: self.name.clone(),
            status: exit_code(status),
            signal: status.signal(),
            wall_seconds: self.start.elapsed().as_micros() as f64 / 1e6,
            ..Ending::default()
        };
        if let Some((account, board)) = used {
            let own = if ending.signal.is_some() { Reason::Signal } else { Reason::Exit };
            let own = (board.has_started() && !has_failed).then_some(own);
            let count = |number| {
                board.refused_calls.get(number as usize).map_or(0, |count| count.load(Relaxed))
            };
            let calls = sedge_libos::syscalls().map(|call| (call.name, count(call.number)));
            ending = Ending {
                reason: account.killed_for.or(own).unwrap_or(Reason::Error),
                limits_reached: account.limits_reached.clone(),
                cpu_seconds: account.cpu.as_micros() as f64 / 1e6,
                peak_memory_bytes: account.peak_memory,
                refused: Refused {
                    network: self.refusals.as_deref().map(Refusals::list).unwrap_or_default(),
                    processes: board.refused_processes.load(Relaxed),
                    syscalls: calls
                        .filter(|call| call.1 > 0)
                        .map(|(name, count)| (name.into(), count))
                        .collect(),
                },
                ..ending
            };
        }
        [serde_json::to_vec_pretty(&ending).unwrap_or_default(), b"\n".into()].concat()
    }

    /// A file is written again at the end of the orphans, and a stream only once.
    pub fn write(&mut self, report: &[u8]) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let is_own = rustix::fs::fcntl_getfl(&file)
            .is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::APPEND));
        let can_repeat = is_own && file.rewind().and_then(|()| file.set_len(0)).is_ok();
        file.write_all(report).map_err(failed_to("write the report"))?;
        self.file = can_repeat.then_some(file);
        Ok(())
    }
}
