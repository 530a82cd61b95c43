//! An instance that waits for commands, and ends with the program that has made it.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use sedge_runtime::sandbox::{Job, Sandbox, Settings};
//!
//! let sandbox = Sandbox::start(&Settings {
//!     image: Some("python:3.12".into()),
//!     cow: vec![".".into()],
//!     memory: Some("1G".into()),
//!     allow: vec!["files.example.org:443".into()],
//!     ..Settings::default()
//! })?;
//! let tests = sandbox.run(Job::new(["pytest", "-q"]).timeout(Duration::from_secs(60)))?;
//! println!("{} ({:?})", tests.status, tests.reason);
//!
//! sandbox.write("/tmp/note", b"hello")?;
//! assert_eq!(sandbox.read("/tmp/note")?, b"hello");
//! for overlay in sandbox.diff()? {
//!     overlay.changes.iter().for_each(|change| println!("{:?}", overlay.path_of(change)));
//! }
//!
//! let copy = sandbox.fork(&Default::default())?;
//! copy.run(Job::new(["make", "clean"]))?;
//! # Ok::<(), sedge_runtime::Error>(())
//! ```
//!
//! Each command [enters](crate::Instance::enter) the instance. So do reading and writing, which
//! therefore see the guest's mounts and links with the guest's rights, from behind the wall.

pub(crate) mod guest;
mod job;
mod keeper;
mod running;
mod settings;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::Duration;

pub use job::{Finished, Job, MAX_OUTPUT};
use keeper::{Keeper, lock};
pub use running::{Control, Running, Stream};
pub use settings::{ForkSettings, Settings};

use crate::changes::ChangedOverlay;
use crate::command::Command;
use crate::container::accounts;
use crate::ending::Reason;
use crate::error::{Error, Result, cannot};
use crate::instance::{Instance, Scratch};
use crate::snapshot;

const ROOT: Option<(u32, u32)> = Some((0, 0));
/// For how long a file may be copied. A guest can stop the process that does it.
const PATIENCE: Duration = Duration::from_secs(120);
/// How often the changes are listed before a guest that keeps replacing files makes that fail.
const LISTINGS: usize = 8;

/// An instance in which commands run, one after another or at once, and share files and a network.
///
/// Any thread may use it. It ends when it is dropped, and with this program, however that ends.
/// The [module](self) has an example.
pub struct Sandbox {
    keeper: Arc<Keeper>,
    /// A fork holds it alone, so that it takes turns with other forks and with copies of files.
    turn: RwLock<()>,
    launcher: PathBuf,
}

impl Sandbox {
    /// Returns once it is ready for commands.
    pub fn start(settings: &Settings) -> Result<Self> {
        Self::start_with_progress(settings, drop)
    }

    /// The same, and passes on each line that tells how the pull of an image is going.
    pub fn start_with_progress(settings: &Settings, progress: impl FnMut(String)) -> Result<Self> {
        let (options, (manifest, warnings)) = (settings.options()?, settings.manifest()?);
        let launcher = settings.launcher.clone().unwrap_or("sedge".into());
        let command = Command::new(manifest).options(options).launcher(&launcher);
        Ok(Self::new(Keeper::start(command, warnings, progress)?, launcher))
    }

    fn new(keeper: Keeper, launcher: PathBuf) -> Self {
        Self { keeper: keeper.into(), turn: RwLock::default(), launcher }
    }

    /// Its id and name, its processes, and what they use.
    pub fn instance(&self) -> &Instance {
        &self.keeper.instance
    }

    /// Runs a command with no input, and collects its output. One that fails is no `Err`.
    pub fn run(&self, job: Job) -> Result<Finished> {
        Ok(self.spawn(job)?.wait())
    }

    /// Starts a command, to feed it or to follow its output.
    ///
    /// ```no_run
    /// # use sedge_runtime::sandbox::{Job, Sandbox};
    /// # let sandbox = Sandbox::start(&Default::default())?;
    /// let mut make = sandbox.spawn(Job::new(["make"]))?;
    /// while let Some((stream, bytes)) = make.read() {
    ///     println!("{stream:?}: {}", bytes.escape_ascii());
    /// }
    /// assert!(make.wait().status.success());
    /// # Ok::<(), sedge_runtime::Error>(())
    /// ```
    pub fn spawn(&self, job: Job) -> Result<Running> {
        let ids = job.user.as_deref().map(|user| self.ids_of(user)).transpose()?;
        let _turn = self.turn.read();
        Running::start(&self.keeper, &job, ids)
    }

    fn ids_of(&self, who: &str) -> Result<(u32, u32)> {
        let read = |path: &str| match self.errand(guest::READ, path.as_ref(), &[], ROOT) {
            Err(Error::Host { error, .. }) if error.kind() == io::ErrorKind::NotFound => {
                Ok(String::new())
            }
            bytes => bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        };
        let group = if who.contains(':') { read("/etc/group")? } else { String::new() };
        let account = accounts::find(who, &read("/etc/passwd")?, &group)
            .map_err(|problem| Error::Settings(format!("cannot run as {who:?}: {problem}")))?;
        Ok((account.uid, account.gid))
    }

    /// The content of a regular file of up to [`MAX_OUTPUT`] bytes. What the guest's Linux refuses
    /// is an [`Error::Host`] with its errno.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.errand(guest::READ, path.as_ref(), &[], None)
    }

    /// Makes a file with any directories that it lacks, or replaces its content.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.errand(guest::WRITE, path.as_ref(), content.as_ref(), None).map(drop)
    }

    /// Has the sandbox's own program do something to a file, and gives its output.
    fn errand(
        &self,
        verb: &str,
        path: &Path,
        input: &[u8],
        ids: Option<(u32, u32)>,
    ) -> Result<Vec<u8>> {
        let job = Job::new([guest::PATH.as_ref(), verb.as_ref(), path]).timeout(PATIENCE);
        let job = if path.is_absolute() { job.current_dir("/") } else { job };
        let _turn = self.turn.read();
        let mut running = Running::start(&self.keeper, &job, ids)?;
        running.feed(input);
        let Finished { status, reason, stdout, stderr } = running.wait();
        let error = match (reason, status.code()) {
            (Reason::Exit, Some(0)) => return Ok(stdout),
            (Reason::Exit, _) if !stderr.is_empty() => io::Error::other(keeper::message(&stderr)),
            (Reason::Exit, Some(code)) if code == i32::from(guest::NOT_REGULAR) => {
                io::Error::other("it is not a regular file")
            }
            (Reason::Exit, Some(errno)) => io::Error::from_raw_os_error(errno),
            (Reason::MaxOutput, _) => io::Error::from_raw_os_error(libc::EFBIG),
            (Reason::Timeout, _) => io::Error::from_raw_os_error(libc::ETIMEDOUT),
            (Reason::Signal, _) => io::Error::other(format!("the copy was ended by {status}")),
            _ => return Err(self.keeper.ended()),
        };
        Err(cannot(verb, path, error))
    }

    /// What has been added, changed and removed so far in its image and its [`cow`](Settings::cow)
    /// directories. Commands may go on meanwhile.
    pub fn diff(&self) -> Result<Vec<ChangedOverlay>> {
        let list = || -> Result<Vec<_>> {
            let states = self.errand(guest::READ, "/dev/sedge/changes".as_ref(), &[], ROOT)?;
            let all = self.instance().overlays().map_err(|error| self.keeper.explain(error))?;
            all.iter().filter_map(|it| ChangedOverlay::live(it, &states).transpose()).collect()
        };
        // A file may be replaced between the listing and the comparison.
        let mut tries = (1..LISTINGS).map(|_| list());
        tries.find(|listed| !matches!(listed, Err(Error::Host { .. }))).unwrap_or_else(list)
    }

    /// Makes an independent copy by a [`snapshot`], with the files and with the processes that
    /// commands have left in the background. It is refused while a command runs.
    pub fn fork(&self, settings: &ForkSettings) -> Result<Self> {
        let (options, scratch) = (settings.options()?, Scratch::create()?);
        let path = scratch.path().join("snapshot");
        self.save(&path, settings.insecure_share_random_state)?;
        let command = Command::restore_once(path).options(options).launcher(&self.launcher);
        Ok(Self::new(Keeper::start(command, Vec::new(), drop)?, self.launcher.clone()))
    }

    fn save(&self, path: &Path, shares_seeds: bool) -> Result<()> {
        let _turn = self.turn.write();
        let is_busy = self.keeper.commands.load(Relaxed) > 0;
        let outlets = lock(&self.keeper.leftovers).clone();
        let saved = snapshot::save_for_copy(self.instance(), path, &outlets, shares_seeds);
        let busy = "cannot fork while a command runs; wait for it, or have a shell start it with &";
        saved.map_err(|error| {
            self.keeper.explain(if is_busy { Error::Settings(busy.into()) } else { error })
        })
    }

    /// The warnings since the last call, such as a refused connection or a crash, each as text.
    pub fn take_notices(&self) -> Vec<String> {
        self.keeper.take_notices()
    }

    /// Kills every process in it, and returns once it is removed. Dropping it does the same, but
    /// cannot tell of a failure to keep the [`changes`](Settings::changes).
    pub fn close(&self) -> Result<()> {
        self.keeper.close()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
