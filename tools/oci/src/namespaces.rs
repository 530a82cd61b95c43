//! `linux.namespaces`, with the ids of a user namespace and the settings that the others hold.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use libc::{
    CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER,
    CLONE_NEWUTS,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{DumpableBehavior, Gid, Pid, Uid};
use rustix::thread::{self, UnshareFlags};

use crate::spec::{IdMapping, Spec};
use crate::{host, log};

/// The specification's name of each kind, its name in `/proc`, and its flag.
pub const KINDS: [(&str, &str, i32); 7] = [
    ("cgroup", "cgroup", CLONE_NEWCGROUP),
    ("ipc", "ipc", CLONE_NEWIPC),
    ("network", "net", CLONE_NEWNET),
    ("pid", "pid", CLONE_NEWPID),
    ("uts", "uts", CLONE_NEWUTS),
    ("mount", "mnt", CLONE_NEWNS),
    ("user", "user", CLONE_NEWUSER),
];

#[derive(Default)]
pub struct Namespaces {
    /// The flags of those to make.
    new: i32,
    /// Those to join, which are not the caller's, by their names and flags.
    joined: Vec<(&'static str, i32, File)>,
}

fn unshare(flags: i32) -> rustix::io::Result<()> {
    // SAFETY: the flags are those of namespaces, and leave the fds as they are.
    unsafe { thread::unshare_unsafe(UnshareFlags::from_bits_retain(flags as u32)) }
}

impl Namespaces {
    pub fn of_spec(spec: &Spec) -> Result<Self> {
        let (mut this, mut listed) = (Self::default(), 0);
        for given in &spec.linux.namespaces {
            let kind = KINDS.iter().find(|kind| kind.0 == given.kind);
            let kind = kind.with_context(|| {
                format!("linux.namespaces: the type {:?} cannot be honoured", given.kind)
            })?;
            ensure!(listed & kind.2 == 0, "linux.namespaces has the type {:?} twice", kind.0);
            listed |= kind.2;
            match &given.path {
                path if path.as_os_str().is_empty() => this.new |= kind.2,
                path => this
                    .add(kind, path)
                    .with_context(|| format!("linux.namespaces: cannot join {path:?}"))?,
            }
        }
        ensure!(
            this.new & CLONE_NEWPID != 0,
            "linux.namespaces: a shared pid namespace cannot be honoured: a guest sees only its instance's processes"
        );
        ensure!(
            this.new & CLONE_NEWNS != 0,
            "linux.namespaces: a shared mount namespace cannot be honoured: a guest sees only its instance's mounts"
        );
        ensure!(
            listed & CLONE_NEWIPC != 0,
            "linux.namespaces: the host's ipc namespace cannot be honoured: a guest sees only its instance's IPC objects"
        );
        // Every pod shares one, whether it has a use for that or not.
        if this.new & CLONE_NEWIPC == 0 {
            log::warn(
                "linux.namespaces: the ipc namespace is shared, but System V IPC objects and message queues stay the container's own",
            );
        }
        this.check_ids(spec)?;
        this.check_settings(spec).map(|()| this)
    }

    /// Those of a running process.
    pub fn of_process(process: Pid) -> Result<Self> {
        let mut this = Self::default();
        for kind in &KINDS {
            this.add(kind, format!("/proc/{process}/ns/{}", kind.1).as_ref())
                .with_context(|| format!("cannot open the container's {} namespace", kind.0))?;
        }
        Ok(this)
    }

    fn add(
        &mut self,
        &(name, in_proc, flag): &(&'static str, &str, i32),
        path: &Path,
    ) -> Result<()> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let is_namespace = rustix::fs::fstatfs(&file)?.f_type == libc::NSFS_MAGIC;
        // SAFETY: to a namespace the request takes no argument.
        let is_right =
            is_namespace && unsafe { libc::ioctl(file.as_raw_fd(), libc::NS_GET_NSTYPE) } == flag;
        ensure!(is_right, "it is no {name} namespace");
        if fs::metadata(format!("/proc/self/ns/{in_proc}"))?.ino() != file.metadata()?.ino() {
            self.joined.push((name, flag, file));
        }
        Ok(())
    }

    /// Whether the container's is another than the caller's.
    fn has(&self, flag: i32) -> bool {
        self.new & flag != 0 || self.joined.iter().any(|joined| joined.1 == flag)
    }

    fn has_user(&self) -> bool {
        self.has(CLONE_NEWUSER)
    }

    fn check_ids(&self, spec: &Spec) -> Result<()> {
        for (key, map) in
            [("uidMappings", &spec.linux.uid_mappings), ("gidMappings", &spec.linux.gid_mappings)]
        {
            ensure!(map.is_empty() || self.has_user(), "linux.{key} needs a user namespace");
            let has_root = map.iter().any(|range| range.inner == 0);
            ensure!(
                has_root || self.new & CLONE_NEWUSER == 0,
                "linux.{key} must map the container's id 0"
            );
        }
        ensure!(
            self.has_user() || rustix::process::geteuid().is_root(),
            "linux.namespaces needs a user namespace, unless the caller is root"
        );
        Ok(())
    }

    fn check_settings(&self, spec: &Spec) -> Result<()> {
        for (key, name) in [("hostname", &spec.hostname), ("domainname", &spec.domainname)] {
            ensure!(name.is_empty() || self.has(CLONE_NEWUTS), "{key} needs a uts namespace");
        }
        for name in spec.linux.sysctl.keys() {
            let (kind, flag) = match setting_path(name).as_str() {
                path if path.split('/').any(|it| it == "..") => {
                    bail!("linux.sysctl: {name:?} is no setting")
                }
                path if path.starts_with("net/") => ("network", CLONE_NEWNET),
                "kernel/hostname" | "kernel/domainname" => ("uts", CLONE_NEWUTS),
                _ => bail!(
                    "linux.sysctl: {name:?} cannot be honoured: a guest has only the network's settings and its names from the host"
                ),
            };
            ensure!(self.has(flag), "linux.sysctl: {name:?} needs a {kind} namespace");
        }
        Ok(())
    }

    /// Moves the caller into them, and its next child into that for pids. A new cgroup namespace is
    /// left to [`Self::settle`].
    pub fn enter(&self) -> Result<()> {
        let join = |file: &File| thread::move_into_link_name_space(file.as_fd(), None);
        // One that the user namespace does not own can only be joined before it, and any other
        // perhaps only after.
        let _ = thread::set_thread_groups(&[]);
        let mut joined = Vec::from_iter(&self.joined);
        joined.sort_by_key(|it| it.1 == CLONE_NEWUSER);
        joined.retain(|it| join(&it.2).is_err());
        for (name, _, file) in joined {
            join(file).with_context(|| format!("cannot join the {name} namespace"))?;
        }
        unshare(self.new & !CLONE_NEWCGROUP).context("cannot make the container's namespaces")
    }

    /// From outside, for a process in a new user namespace.
    pub fn map_ids(&self, process: Pid, spec: &Spec) -> Result<()> {
        if self.new & CLONE_NEWUSER != 0 {
            write_map(process, "uid", &spec.linux.uid_mappings).context("linux.uidMappings")?;
            write_map(process, "gid", &spec.linux.gid_mappings).context("linux.gidMappings")?;
        }
        Ok(())
    }

    /// In them, once the ids are mapped.
    pub fn become_root(&self) -> Result<()> {
        if self.has_user() {
            thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
                .and_then(|()| thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
                .and_then(|()| rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable))
                .context("cannot become the user namespace's root")?;
        }
        Ok(())
    }

    /// In them, as their root and in the container's cgroup.
    pub fn settle(&self, spec: &Spec) -> Result<()> {
        unshare(self.new & CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
        if self.new & CLONE_NEWNET != 0 {
            start_loopback().context("cannot start the loopback interface")?;
        }
        if !spec.hostname.is_empty() {
            rustix::system::sethostname(spec.hostname.as_bytes()).context("cannot set hostname")?;
        }
        if !spec.domainname.is_empty() {
            rustix::system::setdomainname(spec.domainname.as_bytes())
                .context("cannot set domainname")?;
        }
        spec.linux.sysctl.iter().try_for_each(|(name, value)| {
            host::set(format!("/proc/sys/{}", setting_path(name)), value)
                .with_context(|| format!("linux.sysctl: cannot set {name:?} to {value:?}"))
        })
    }
}

/// As for sysctl(8), the first separator is that of the whole name, and the other stands for a dot.
fn setting_path(name: &str) -> String {
    let swapped = |letter| match letter {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    let has_slashes = name.chars().find(|it| ['.', '/'].contains(it)) == Some('/');
    if has_slashes { name.into() } else { name.chars().map(swapped).collect() }
}

/// An ordinary user may map its own id, and needs `newuidmap` and `newgidmap` for more.
fn write_map(process: Pid, kind: &str, map: &[IdMapping]) -> Result<()> {
    let line = |it: &IdMapping| format!("{} {} {}\n", it.inner, it.outer, it.size);
    let text: String = map.iter().map(line).collect();
    let is_root = rustix::process::geteuid().is_root();
    if is_root || matches!(map, [IdMapping { size: 1, .. }]) {
        if !is_root && kind == "gid" {
            host::set(format!("/proc/{process}/setgroups"), "deny")?;
        }
        return host::set(format!("/proc/{process}/{kind}_map"), text)
            .context("cannot map the ids");
    }
    let tool = format!("new{kind}map");
    let output =
        Command::new(&tool).arg(process.to_string()).args(text.split_whitespace()).output();
    let output = output.with_context(|| format!("cannot run {tool}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: zeros are a valid request, which the call only reads.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
