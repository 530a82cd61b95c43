//! What each entry of `mounts` stands for, with the host's side of it held open.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::CWD;
use rustix::mount::MountPropagationFlags;

use super::options::{self, Attributes, Options};
use super::{calls, files};
use crate::cgroup::{self, Place};
use crate::spec::{Mount, Spec};

/// The types that the LibOS makes up, with their usual places and its names for them.
const KERNELS: [(&str, &str, &str); 4] = [
    ("proc", "/proc", "proc"),
    ("sysfs", "/sys", "sys"),
    ("devpts", "/dev/pts", "devpts"),
    ("mqueue", "/dev/mqueue", "mqueue"),
];

pub enum Source {
    Kernel(&'static str),
    Bind(OwnedFd),
    /// A new file system of this type, from this source.
    New(String, PathBuf),
}

pub struct Step {
    pub destination: PathBuf,
    pub source: Source,
    pub options: Options,
}

pub struct Plan {
    pub root: OwnedFd,
    /// The directory that the configuration names, where hooks look for the container's mounts.
    pub place: OwnedFd,
    pub steps: Vec<Step>,
    /// The cgroups of version 1 that share a mount with another, each with the name of that.
    pub links: Vec<(PathBuf, String)>,
    pub receives_mounts: bool,
    /// The `sedge` executable.
    pub launcher: OwnedFd,
    /// Whether no directory may hold a device, since no cgroup keeps the container from one.
    is_nodev: bool,
}

impl Plan {
    /// The caller has just entered the container's mount namespace, and is still who it was.
    pub fn open(
        spec: &Spec,
        (bundle, root): (&Path, &Path),
        launcher: &Path,
        guards_devices: bool,
    ) -> Result<Self> {
        rustix::mount::mount_change(
            "/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )
        .context("cannot detach from the host's mounts")?;
        let receives_mounts = match spec.linux.rootfs_propagation.as_str() {
            "" => false,
            name => options::receives_mounts(name)
                .with_context(|| format!("linux.rootfsPropagation: there is no {name:?}"))?,
        };
        let mut this = Self {
            root: calls::clone(CWD, root, true)
                .with_context(|| format!("root.path: cannot mount {root:?}"))?,
            place: files::reopen(std::fs::File::open("/")?, root)?,
            steps: Vec::new(),
            links: Vec::new(),
            receives_mounts,
            launcher: calls::clone(CWD, launcher, false)
                .with_context(|| format!("cannot mount {launcher:?}"))?,
            is_nodev: !guards_devices
                && spec.linux.resources.devices.iter().any(|rule| !rule.allow),
        };
        this.restrict(&this.root, receives_mounts)?;
        if spec.mounts.iter().all(|mount| mount.destination != Path::new("/dev")) {
            this.add(&tmpfs("/dev", &["nosuid".into(), "mode=755".into()]), bundle)?;
        }
        for mount in &spec.mounts {
            this.add(mount, bundle)
                .with_context(|| format!("mounts: cannot mount {:?}", mount.destination))?;
        }
        Ok(this)
    }

    fn restrict(&self, mount: &OwnedFd, receives_mounts: bool) -> Result<()> {
        if !receives_mounts {
            calls::make_private(mount)?;
        }
        if self.is_nodev && files::kind_of(mount)?.is_dir() {
            calls::change(mount, Attributes { clear: 0, set: libc::MOUNT_ATTR_NODEV }, true)?;
        }
        Ok(())
    }

    fn add(&mut self, mount: &Mount, bundle: &Path) -> Result<()> {
        let mut options = Options::of(mount)?;
        // An engine that cannot count on a new one binds the host's.
        let kernels = KERNELS.iter().find(|(kind, place, _)| match options.bind {
            Some(_) => [&mount.source, &mount.destination] == [Path::new(place); 2],
            None => *kind == mount.kind,
        });
        let source = match (kernels, options.bind) {
            (Some(&(kind, _, name)), _) => {
                let is_known = |option: &str| {
                    let key = option.split('=').next().unwrap_or_default();
                    kind == "devpts"
                        && ["newinstance", "ptmxmode", "mode", "gid", "uid", "max"].contains(&key)
                };
                if let Some(option) = options.data.iter().find(|option| !is_known(option)) {
                    bail!("the option {option:?} cannot be honoured");
                }
                Source::Kernel(name)
            }
            (None, Some(is_recursive)) => {
                let source = bundle.join(&mount.source);
                let tree = calls::clone(CWD, &source, is_recursive)
                    .with_context(|| format!("{source:?}"))?;
                self.restrict(&tree, options.receives_mounts)?;
                self.receives_mounts |= options.receives_mounts;
                if self.is_nodev {
                    options.own.clear &= !libc::MOUNT_ATTR_NODEV;
                    options.recursive.clear &= !libc::MOUNT_ATTR_NODEV;
                }
                Source::Bind(tree)
            }
            (None, None) if mount.kind == "cgroup" || mount.kind == "cgroup2" => {
                return self.add_cgroups(mount, bundle);
            }
            (None, None) => Source::New(mount.kind.clone(), mount.source.clone()),
        };
        self.steps.push(Step { destination: mount.destination.clone(), source, options });
        Ok(())
    }

    /// Shows the caller's own cgroups.
    fn add_cgroups(&mut self, mount: &Mount, bundle: &Path) -> Result<()> {
        let bind = |destination, place: &Place| Mount {
            destination,
            kind: "bind".into(),
            source: place.directory.clone(),
            options: mount.options.clone(),
        };
        let places = cgroup::places_of("self")?;
        if cgroup::is_unified(&places) {
            return self.add(&bind(mount.destination.clone(), &places[0]), bundle);
        }
        self.add(
            &tmpfs(&mount.destination, &[&mount.options[..], &["mode=755".into()]].concat()),
            bundle,
        )?;
        for place in &places {
            let name = place.mount.file_name().unwrap_or_default();
            self.add(&bind(mount.destination.join(name), place), bundle)?;
            if let Some(name) = name.to_str().filter(|name| name.contains(',')) {
                self.links
                    .extend(name.split(',').map(|it| (mount.destination.join(it), name.into())));
            }
        }
        Ok(())
    }
}

fn tmpfs(destination: impl Into<PathBuf>, options: &[String]) -> Mount {
    Mount {
        destination: destination.into(),
        kind: "tmpfs".into(),
        source: "tmpfs".into(),
        options: options.into(),
    }
}
