//! The steps that the front takes before it forks.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitStatus;

use sedge_manifest::{LogLevel, Manifest};

use super::bookkeeper::Bookkeeper;
use super::config::{self, Program};
use super::detach::{Detached, Output, Side};
use super::first_process::FirstProcess;
use super::options::{LogFormat, Options, Start};
use super::overlays::Overlays;
use super::status::{FAILED, exit_code, exit_status};
use super::trace_reader::TraceReader;
use super::{caller, front, limits, supervisor};
use crate::error::{Error, Result, cannot, failed_to};
use crate::instance::{InstanceDirectory, OpenRecord, name_of};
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
                options.apply(&mut manifest)?;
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
                let adjust = |manifest: &mut Manifest| {
                    // Its processes know the mount that a gateway brings.
                    manifest.sedge.names_refusals = manifest.sedge.has_gateway();
                    options.apply(manifest)
                };
                let (mut manifest, mut restored) =
                    Restored::open(Path::new(&path), verify, adjust, report)?;
                caller::inherited_fds(&manifest)?;
                restored.prepare(arguments, &environment)?;
                let overlays = Overlays::open(&mut manifest)?;
                // For the programs that enter it.
                let env =
                    manifest.environment(&sedge_manifest::host_environment()).unwrap_or_default();
                (manifest, Program { argv: Vec::new(), env }, Some(restored), overlays)
            }
        };
        Ok(Self { manifest, options, program, restored, overlays, report })
    }

    /// The manifest, with the options applied.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Runs the instance until its first process ends. This process blocks every signal for good,
    /// adopts orphans, and gives up its fds 0 and 1. It should exit afterwards. With `sedge.detach`
    /// it returns twice: once the program runs, and in a child that has become the front.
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
        let output = manifest.sedge.detach.then(Output::new).transpose()?;
        let (log, relay) =
            open_log(&manifest, output.as_ref().map_or(rustix::stdio::stderr(), Output::writer))?;
        let (id, name) = (directory.short_id(), name_of(&manifest));
        let books = Bookkeeper::new(
            id.clone(),
            name.clone(),
            manifest.sedge.report.as_deref().map(open_report).transpose()?,
        );
        let reports = manifest.sedge.report.iter().flat_map(std::path::absolute);
        let (manifest, options) = (&manifest, &options);
        let first = FirstProcess {
            manifest,
            options,
            protected: overlays.protected(&config.mounts).into_iter().chain(reports).collect(),
            config,
            entrypoint,
            log,
            inherited,
            blocked,
            restored,
            inodes: overlays.begin(manifest)?,
            report,
        };

        let side =
            output.map(|output| output.detach(OpenRecord::create(&id, &name)?)).transpose()?;
        let detached = match side {
            Some(Side::Caller(caller)) => {
                directory.disown();
                drop((first, overlays, relay, directory));
                return Ok(caller.wait(id, report));
            }
            Some(Side::Front(detached)) => Some(detached),
            None => None,
        };
        let (front_end, supervisor_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
        match host::fork().map_err(failed_to("start the supervisor"))? {
            Some(supervisor) => {
                detached.iter().for_each(Detached::take_stderr);
                drop((first, overlays, relay, supervisor_end, books, detached));
                front::wait(manifest, front_end, supervisor, directory).map(exit_status)
            }
            None => {
                drop(front_end);
                let outside = supervisor::Outside {
                    channel: Some(supervisor_end),
                    relay: relay.map(File::from),
                    books,
                    detached,
                };
                supervisor::run(first, overlays, directory, outside)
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
        if self.manifest.sedge.detach {
            let fix =
                "keep it with --log-level trace --log-file FILE, and give that to `sedge explain`";
            return Err(Error::Settings(format!(
                "nobody would be left to read the trace of a detached instance; {fix}"
            )));
        }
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

/// One of the caller's streams, such as `/dev/stdout`, keeps what it holds.
fn open_report(path: &Path) -> Result<File> {
    let is_stream =
        path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
    let file = OpenOptions::new()
        .write(true)
        .create(true)
        .append(is_stream)
        .truncate(!is_stream)
        .open(path);
    file.map_err(|error| cannot("write the report to", path, error))
}

/// The fd that guests log to, and perhaps one from which the supervisor copies that to stderr.
///
/// A guest that held stderr itself would keep a caller's pipe open after closing its own, as
/// daemons do. So it gets stderr only when the user has asked for more than errors.
fn open_log(manifest: &Manifest, stderr: BorrowedFd<'_>) -> Result<(OwnedFd, Option<OwnedFd>)> {
    match (&manifest.log_file, manifest.log_level) {
        (Some(path), level) if level > LogLevel::None => {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            Ok((file.map_err(|error| cannot("open the log file", path, error))?.into(), None))
        }
        (_, LogLevel::None | LogLevel::Error) => {
            let (reader, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
            rustix::io::ioctl_fionbio(&reader, true).map_err(failed_to("make a pipe"))?;
            Ok((writer.into(), Some(reader.into())))
        }
        _ => Ok((
            rustix::io::fcntl_dupfd_cloexec(stderr, 0).map_err(failed_to("log to stderr"))?,
            None,
        )),
    }
}
