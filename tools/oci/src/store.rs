//! What is known of each container: a directory under `--root`, with its record and its configuration.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::host;
use crate::spec::{self, Spec};

const RECORD: &str = "state.json";
const CONFIG: &str = "config.json";
/// The socket on which the init waits, and its name once `start` has claimed it.
const GATE: [&str; 2] = ["start", "starting"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub created: String,
    /// The pid of its init, or until it has one of its creator, and the time at which that started.
    process: (i32, u64),
    pub is_created: bool,
    pub cgroup: Cgroup,
}

pub struct Container {
    pub id: String,
    pub spec: Spec,
    pub record: Record,
    directory: PathBuf,
}

/// `None` once it has ended.
fn start_time(process: Pid) -> Option<u64> {
    let text = fs::read(format!("/proc/{process}/stat")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let mut fields = text.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(18)?.parse().ok()
}

/// The default of `--root`.
pub fn default_root() -> PathBuf {
    let session = std::env::var_os("XDG_RUNTIME_DIR").filter(|_| !host::is_real_root());
    PathBuf::from(session.unwrap_or("/run".into())).join("sedge-oci")
}

fn directory_of(root: &Path, id: &str) -> Result<PathBuf> {
    let is_plain = id.chars().all(|it| it.is_ascii_alphanumeric() || "_+-.".contains(it));
    ensure!(
        is_plain && !["", ".", ".."].contains(&id),
        "the id {id:?} must be made of letters, digits and _+-."
    );
    Ok(root.join(id))
}

/// The name under which the caller makes or removes a container's directory, so that none is ever
/// seen in part. No id has it. What a killed process has left under such a name is removed.
fn free_draft(root: &Path) -> PathBuf {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let creator =
            entry.file_name().to_str().and_then(|name| name.strip_prefix('~')?.parse().ok());
        let creator = creator.and_then(|pid: i32| Pid::from_raw(pid.max(0)));
        if creator.is_some_and(|pid| pid == getpid() || start_time(pid).is_none()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    root.join(format!("~{}", getpid()))
}

impl Container {
    /// Takes the id. `config` is the text of `spec`.
    pub fn add(
        root: &Path,
        id: &str,
        (spec, config): (Spec, &[u8]),
        [bundle, rootfs]: [PathBuf; 2],
    ) -> Result<Self> {
        let directory = directory_of(root, id)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(root)
            .with_context(|| format!("cannot make {root:?}; name another directory with --root"))?;
        let draft = free_draft(root);
        DirBuilder::new()
            .mode(0o700)
            .create(&draft)
            .with_context(|| format!("cannot write in {root:?}"))?;
        let created = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        let (process, cgroup) = Default::default();
        let record = Record { bundle, rootfs, created, process, is_created: false, cgroup };
        let mut this = Self { id: id.into(), spec, record, directory: draft.clone() };
        let mut fill = || {
            host::replace(&draft.join(CONFIG), config)?;
            this.set_process(getpid())?;
            match renameat_with(CWD, &draft, CWD, &directory, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => bail!("the container {id:?} exists already"),
                renamed => renamed.with_context(|| format!("cannot make {directory:?}")),
            }
        };
        fill().inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        Ok(Self { directory, ..this })
    }

    /// `None` if there is none.
    pub fn find(root: &Path, id: &str) -> Result<Option<Self>> {
        let directory = directory_of(root, id)?;
        let load = || {
            let read = |name| fs::read(directory.join(name));
            let (record, spec) = match read(RECORD).and_then(|record| Ok((record, read(CONFIG)?))) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                texts => texts?,
            };
            let (record, spec) = (serde_json::from_slice(&record)?, spec::read(&spec, false)?);
            anyhow::Ok(Some(Self { id: id.into(), spec, record, directory: directory.clone() }))
        };
        load().with_context(|| format!("cannot read the container in {directory:?}"))
    }

    pub fn load(root: &Path, id: &str) -> Result<Self> {
        Self::find(root, id)?.with_context(|| format!("the container {id:?} does not exist"))
    }

    pub fn all(root: &Path) -> Vec<Self> {
        let names =
            fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut all =
            Vec::from_iter(names.filter_map(|name| Self::find(root, name.to_str()?).ok()?));
        all.sort_by(|a, b| a.id.cmp(&b.id));
        all
    }

    pub fn save(&self) -> Result<()> {
        host::replace(&self.directory.join(RECORD), serde_json::to_vec(&self.record)?)
    }

    pub fn set_process(&mut self, process: Pid) -> Result<()> {
        self.record.process = (process.as_raw_pid(), start_time(process).unwrap_or(0));
        self.save()
    }

    /// Its pid and a pidfd, until it has ended.
    pub fn process(&self) -> Option<(Pid, OwnedFd)> {
        let pid = Pid::from_raw(self.record.process.0.max(0))?;
        let handle = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        (start_time(pid)? == self.record.process.1).then_some((pid, handle))
    }

    pub fn status(&self) -> Status {
        match self.process() {
            None => Status::Stopped,
            Some(_) if !self.record.is_created => Status::Creating,
            Some(_) if self.record.cgroup.is_frozen() => Status::Paused,
            Some(_) if GATE.iter().any(|name| self.directory.join(name).exists()) => {
                Status::Created
            }
            Some(_) => Status::Running,
        }
    }

    pub fn require(&self, wanted: Status) -> Result<()> {
        let status = self.status();
        ensure!(status == wanted, "container not {wanted}: {:?} is {status}", self.id);
        Ok(())
    }

    /// The specification's state. `pid` stands in for that of the init.
    pub fn state_as(&self, status: Status, pid: Option<i32>) -> serde_json::Value {
        let Record { bundle, rootfs, created, process, .. } = &self.record;
        serde_json::json!({
            "ociVersion": spec::VERSION,
            "id": self.id,
            "status": status,
            "pid": if status == Status::Stopped { 0 } else { pid.unwrap_or(process.0) },
            "bundle": bundle,
            "rootfs": rootfs,
            "created": created,
            "annotations": self.spec.annotations,
        })
    }

    pub fn state(&self) -> serde_json::Value {
        self.state_as(self.status(), None)
    }

    /// By an fd, since the whole path may be too long for a socket.
    fn at_gate<T>(
        &self,
        name: &str,
        act: impl FnOnce(PathBuf) -> std::io::Result<T>,
    ) -> std::io::Result<T> {
        let directory = File::open(&self.directory)?;
        act(host::path_of(&directory).join(name))
    }

    pub fn make_gate(&self) -> Result<UnixListener> {
        self.at_gate(GATE[0], UnixListener::bind).context("cannot make a socket")
    }

    /// Of several callers, one gets to talk to the init.
    pub fn pass_gate(&self, talk: impl FnOnce(UnixStream) -> Result<()>) -> Result<()> {
        let [free, claimed] = GATE.map(|name| self.directory.join(name));
        fs::rename(free, &claimed)
            .with_context(|| format!("the container {:?} has been started", self.id))?;
        let talked = self
            .at_gate(GATE[1], UnixStream::connect)
            .context("the container has stopped")
            .and_then(talk);
        fs::remove_file(claimed).ok();
        talked
    }

    pub fn remove(&self) -> Result<()> {
        self.record.cgroup.remove()?;
        let draft = free_draft(self.directory.parent().unwrap_or(&self.directory));
        match fs::rename(&self.directory, &draft).and_then(|()| fs::remove_dir_all(&draft)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {:?}", self.directory)),
        }
    }
}
