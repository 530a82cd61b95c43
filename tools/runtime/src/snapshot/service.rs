//! What a supervisor does for snapshots.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use sedge_libos::config::Config;
use sedge_libos::snapshot::wire::{self, InheritedFd};
use sedge_manifest::Manifest;

use super::draft::Destination;
use super::launch::{self, InstanceInfo, Launch, Source};
use super::lease::Lease;
use super::recorder::{Recorder, refused};
use super::restore::Restored;
use crate::error::{Result, failed_to};
use crate::report::{Notice, Report, Reporter};

pub struct SnapshotService<'a> {
    manifest: &'a Manifest,
    sources: Vec<Source>,
    inherited_fds: Vec<InheritedFd>,
    shared: PathBuf,
    /// For the snapshots that the guest asks for, until a thread serves those.
    recorder: Option<Box<(UnixListener, Recorder)>>,
    lease: Option<Lease>,
    report: Reporter,
}

impl<'a> SnapshotService<'a> {
    /// Call it before the guest starts, while the `inherited` fds are open.
    pub fn new(
        manifest: &'a Manifest,
        config: &Config,
        inherited: &[i32],
        shared: PathBuf,
        report: Reporter,
    ) -> Self {
        let (sources, inherited_fds) = (launch::sources(config), launch::inherited_fds(inherited));
        Self { manifest, sources, inherited_fds, shared, recorder: None, lease: None, report }
    }

    /// Checks that the instance has the mounts of the snapshot that it starts from, and watches that.
    pub fn watch(&mut self, restored: &Restored) -> Result<()> {
        launch::compare(&restored.sources, &self.sources)?;
        let file = restored.file.try_clone().map_err(failed_to("watch the snapshot"))?;
        self.lease = Some(Lease::new(file, self.report));
        Ok(())
    }

    /// Lets the guest ask for snapshots, which go to `path`.
    pub fn listen(&mut self, path: &Path) -> Result<()> {
        let recorder = Recorder::new(self.info().map_err(refused)?, Destination::open(path)?)?;
        recorder.reserve()?;
        self.recorder = Some(Box::new((recorder.listen(wire::STANDING_RECORDER)?, recorder)));
        Ok(())
    }

    fn info(&self) -> Result<InstanceInfo, String> {
        let launch = Launch::new(self.manifest, &self.sources)?;
        let (inherited_fds, shared) = (self.inherited_fds.clone(), self.shared.clone());
        Ok(InstanceInfo { launch, inherited_fds, shared })
    }

    /// Call it once the first process is forked, since it may start threads.
    pub fn start(&mut self) {
        self.lease.iter().for_each(Lease::take);
        let Some((listener, recorder)) = self.recorder.take().map(|both| *both) else { return };
        let report = self.report;
        // Without the thread the listener is closed, and the guest's read fails.
        let _ = std::thread::Builder::new().spawn(move || {
            for mut guest in listener.incoming().map_while(Result::ok) {
                if let Err(error) = recorder.serve(&mut guest) {
                    report(Report::Notice(Notice::SnapshotFailed(error)));
                }
            }
        });
    }

    /// Answers a signal from `sedge snapshot` or about the restored file, and ignores any other.
    pub fn handle_signal(&self, signal: &libc::signalfd_siginfo) {
        if let Some(file) = launch::request(signal) {
            launch::answer(file, &self.info());
        } else if signal.ssi_signo as i32 == libc::SIGIO {
            self.lease.iter().for_each(Lease::handle_signal);
        }
    }
}
