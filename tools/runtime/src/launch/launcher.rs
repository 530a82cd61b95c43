//! The steps that the front takes before it forks.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, BufRead};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitStatus;

use sedge_manifest::{LogLevel, Manifest};

use super::config::{self, Program};
use super::first_process::FirstProcess;
use super::options::{LogFormat, Options, Start};
use super::overlays::Overlays;
use super::status::{FAILED, exit_code, exit_status};
use super::trace_reader::TraceReader;
use super::{caller, front, limits, supervisor};
use crate::error::{Error, Result, cannot, failed_to};
use crate::instance::InstanceDirectory;
use crate::report::{Notice, Report, Reporter};
use crate::snapshot::Restored;
use crate::{host, wall};

/// An instance that the calling process is about to become the front of.
pub struct Launcher {
    manifest: Manifest,
    options: Options,
    program: Program,
    restored: Option<Restored>,
    overlays: Overlays,
    report: Reporter,
}

impl Launcher {
    /// Call [`note_caller`](super::note_caller) first. For a snapshot, this changes the working
    /// directory and takes up the low fd numbers.
    pub fn prepare(
        start: Start,
        arguments: &[OsString],
        mut options: Options,
        report: Reporter,
    ) -> Result<Self> {
        limits::lift();
        let (manifest, program, restored, overlays) = match start {
            Start::Program(mut manifest) => {
                options.apply(&mut manifest);
                let mut arguments =
                    Vec::from_iter(arguments.iter().map(|it| it.as_bytes().to_vec()));
                let conflicts = manifest.overlay_conflicts(&manifest.entrypoint.location);
                if !conflicts.is_empty() {
                    return Err(Error::Manifest(conflicts));
                }
                let overlays = Overlays::open(&mut manifest)?;
                crate::container::complete(&mut manifest, &mut arguments, overlays.root())?;
                if manifest.log_level != LogLevel::None
                    && let Some(warning) = manifest.dropped_arguments(&arguments)
                {
                    report(Report::Notice(Notice::Manifest(warning)));
                }
                let argv = manifest.argv(&arguments)?;
                let env = manifest.environment(&sedge_manifest::host_environment())?;
                (*manifest, Program { argv, env }, None, overlays)
            }
            Start::Snapshot { path, environment, verify } => {
                options.make_absolute();
                let adjust = |manifest: &mut Manifest| options.apply(manifest);
                let (mut manifest, mut restored) =
                    Restored::open(Path::new(&path), verify, adjust, report)?;
                caller::inherited_fds(&manifest)?;
                restored.prepare(arguments, &environment)?;
                let overlays = Overlays::open(&mut manifest)?;
                (manifest, Program::default(), Some(restored), overlays)
            }
        };
        Ok(Self { manifest, options, program, restored, overlays, report })
    }

    /// The manifest, with the options applied.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Runs the instance until its first process ends. This process blocks every signal for good,
    /// adopts orphans, and gives up its fds 0 and 1. It should exit afterwards.
    ///
    /// # Safety
    /// The process has one thread, and is linked as the [module](crate::launcher) says.
    pub unsafe fn run(self) -> Result<ExitStatus> {
        let Self { manifest, options, program, restored, mut overlays, report } = self;
        if !wall::has_xsave() {
            return Err(Error::NoXsave);
        }
        let inherited = caller::inherited_fds(&manifest)?;
        let blocked = host::block_signals();
        let mut directory = InstanceDirectory::create()?;
        let (config, entrypoint) =
            config::build(&manifest, &options, program, &overlays, &mut directory)?;
        let (log, relay) = open_log(&manifest)?;
        let (manifest, options) = (&manifest, &options);
        let first = FirstProcess {
            manifest,
            options,
            protected: overlays.protected(&config.mounts),
            config,
            entrypoint,
            log,
            inherited,
            blocked,
            restored,
            inodes: overlays.begin(manifest)?,
            report,
        };

        let (front_end, supervisor_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
        match host::fork().map_err(failed_to("start the supervisor"))? {
            Some(supervisor) => {
                drop((first, overlays, relay, supervisor_end));
                front::wait(manifest, front_end, supervisor, directory).map(exit_status)
            }
            None => {
                drop(front_end);
                supervisor::run(first, overlays, directory, supervisor_end, relay)
            }
        }
    }

    /// Like [`Self::run`], with a JSON trace in place of the log. Another process calls `read` on that,
    /// and then `finish` with the result and the guest's exit code. Gives the code that `finish` gives.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn run_traced<T>(
        mut self,
        read: impl FnOnce(&mut dyn BufRead) -> T,
        finish: impl FnOnce(T, i32) -> i32,
    ) -> Result<i32> {
        caller::inherited_fds(&self.manifest)?;
        let reader = TraceReader::start(&self.manifest.sedge.inherit_fds, read, finish)?;
        (self.manifest.log_level, self.manifest.log_file) = (LogLevel::Trace, Some(reader.path()));
        self.options.log_format = LogFormat::Json;
        let report = self.report;
        // SAFETY: passed on to the caller.
        let ran = unsafe { self.run() }.map_err(|error| report(Report::Failed(error)));
        reader.finish(exit_code(ran.unwrap_or(exit_status(FAILED))))
    }
}

/// The fd that guests log to, and perhaps one from which the supervisor copies that to stderr.
///
/// A guest that held stderr itself would keep a caller's pipe open after closing its own, as
/// daemons do. So it gets stderr only when the user has asked for more than errors.
fn open_log(manifest: &Manifest) -> Result<(OwnedFd, Option<OwnedFd>)> {
    match (&manifest.log_file, manifest.log_level) {
        (Some(path), level) if level > LogLevel::None => {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            Ok((file.map_err(|error| cannot("open the log file", path, error))?.into(), None))
        }
        (_, LogLevel::None | LogLevel::Error) => {
            let (reader, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
            Ok((writer.into(), Some(reader.into())))
        }
        _ => Ok((
            rustix::io::fcntl_dupfd_cloexec(io::stderr(), 0).map_err(failed_to("log to stderr"))?,
            None,
        )),
    }
}
