//! The builder of an instance. It starts the `sedge` executable, and hands that the request.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, ExitStatus, Output, Stdio};
use std::sync::OnceLock;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Resource, Rlimit, Signal, getpid, getppid, set_parent_process_death_signal, setrlimit, setsid,
};
use sedge_manifest::Manifest;

use crate::child::Child;
use crate::error::{Result, cannot, failed_to};
use crate::host;
use crate::launch::{Options, Request, SERVE_ARGUMENT, Start};

/// This process's limit on fds, as it was before [`raise_open_files`].
static OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

/// Lets this process have as many fds as its hard limit allows. Its instances keep the old limit.
pub fn raise_open_files() {
    OPEN_FILES.get_or_init(|| host::lift_limit(Resource::Nofile));
}

/// An instance to be started, in the manner of [`std::process::Command`].
///
/// The guest gets the caller's standard fds, ignored signals and limits, as a child process would.
/// An fd in `sedge.inherit_fds` must be open without `FD_CLOEXEC`.
#[must_use]
pub struct Command {
    start: Start,
    arguments: Vec<OsString>,
    options: Options,
    launcher: PathBuf,
    directory: Option<PathBuf>,
    variables: Vec<(OsString, OsString)>,
    stdio: [Option<Stdio>; 3],
    is_tied: bool,
}

impl Command {
    /// Runs the manifest's program.
    pub fn new(manifest: Manifest) -> Self {
        Self::starting(Start::Program(Box::new(manifest)))
    }

    /// Runs a copy of a saved instance.
    pub fn restore(snapshot: impl Into<PathBuf>) -> Self {
        let (path, environment) = (snapshot.into().into(), Vec::new());
        Self::starting(Start::Snapshot { path, environment, verify: false })
    }

    fn starting(start: Start) -> Self {
        let (arguments, options, directory, variables, stdio) = Default::default();
        let (launcher, is_tied) = ("sedge".into(), false);
        Self { start, arguments, options, launcher, directory, variables, stdio, is_tied }
    }

    /// Restores a file that is used once, and so gets no note that it was checked.
    pub(crate) fn restore_once(snapshot: PathBuf) -> Self {
        let (path, environment) = (snapshot.into(), Vec::new());
        Self::starting(Start::Snapshot { path, environment, verify: true })
    }

    /// Ends the instance with the thread that starts it, and keeps it from the caller's terminal.
    pub(crate) fn tied(self) -> Self {
        Self { is_tied: true, ..self }
    }

    /// Adds an argument, as after the manifest in `sedge run`. A copy reads it from `/dev/sedge/arguments`.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds several arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Sets a variable of the launcher's. The guest gets it only if the manifest passes it on.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the host directory at which relative host paths start. The guest's own is `fs.start_dir`.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Sets what the options of `sedge run` do.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Names the `sedge` executable, which must be of this release. By default it is found in `PATH`.
    pub fn launcher(self, executable: impl Into<PathBuf>) -> Self {
        Self { launcher: executable.into(), ..self }
    }

    /// Sets the guest's fd 0.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.stdio[0] = Some(stdin.into());
        self
    }

    /// Sets the guest's fd 1.
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.stdio[1] = Some(stdout.into());
        self
    }

    /// Sets the guest's fd 2. The LibOS's log goes there too, unless it has a file.
    pub fn stderr(mut self, stderr: impl Into<Stdio>) -> Self {
        self.stdio[2] = Some(stderr.into());
        self
    }

    /// Starts the instance, and returns once its wall is up and it is listed.
    pub fn spawn(self) -> Result<Child> {
        let Self { start, arguments, options, launcher, directory, variables, stdio, is_tied } =
            self;
        let request = serde_json::to_vec(&Request::new(start, arguments, options))
            .map_err(failed_to("pass the manifest to the launcher"))?;
        let (socket, launchers_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        // What does not fit is dropped, and a guest can cause hundreds of notices before the last.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&launchers_end, 1 << 20);
        let number = launchers_end.as_raw_fd();

        let mut command = process::Command::new(&launcher);
        command.arg(SERVE_ARGUMENT).arg(number.to_string()).envs(variables);
        let [stdin, stdout, stderr] = stdio.map(|given| given.unwrap_or_else(Stdio::inherit));
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        if let Some(directory) = directory {
            command.current_dir(directory);
        }
        let (caller, open_files) = (getpid(), OPEN_FILES.get().copied());
        // SAFETY: the closure only makes syscalls, and the fd is open until `spawn` has returned.
        unsafe {
            command.pre_exec(move || {
                open_files.map_or(Ok(()), |old| setrlimit(Resource::Nofile, old))?;
                if is_tied {
                    setsid()?;
                    set_parent_process_death_signal(Some(Signal::KILL))?;
                    (getppid() == Some(caller)).then_some(()).ok_or(Errno::SRCH)?;
                }
                Ok(fcntl_setfd(BorrowedFd::borrow_raw(number), FdFlags::empty())?)
            })
        };
        let front = command.spawn().map_err(|error| cannot("run", &launcher, error))?;
        drop((command, launchers_end));
        // If this fails, the launcher has ended, and `Child` finds out why.
        let _ = (&socket).write_all(&request);
        let _ = socket.shutdown(std::net::Shutdown::Write);
        Child::once_started(front, socket)
    }

    /// Runs it until its first process ends.
    pub fn status(self) -> Result<ExitStatus> {
        self.spawn()?.wait()
    }

    /// Runs it, by default with no input, and collects what it writes.
    pub fn output(mut self) -> Result<Output> {
        for (stdio, default) in self.stdio.iter_mut().zip([Stdio::null, Stdio::piped, Stdio::piped])
        {
            stdio.get_or_insert_with(default);
        }
        self.spawn()?.wait_with_output()
    }
}
