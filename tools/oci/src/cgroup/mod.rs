//! A container's cgroup, in each of the host's hierarchies.

mod devices;
mod hierarchy;
mod settings;
mod systemd;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use hierarchy::{Place, is_unified, places_of};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::host;
use crate::spec::{Linux, Resources};

#[derive(Default, Serialize, Deserialize)]
pub struct Cgroup {
    places: Vec<Place>,
    /// The directories that are made for the container, and go with it.
    own: Vec<PathBuf>,
    is_unified: bool,
}

/// Where `linux.cgroupsPath` leads from the caller's own cgroups.
fn places_at(path: &Path) -> Result<Vec<Place>> {
    let is_plain =
        |part| matches!(part, Component::Normal(_) | Component::RootDir | Component::CurDir);
    ensure!(path.components().all(is_plain), "linux.cgroupsPath: {path:?} leads upwards");
    ensure!(path.file_name().is_some(), "linux.cgroupsPath: {path:?} is not a cgroup of its own");
    let mut places = places_of("self")?;
    let is_unified = is_unified(&places);
    for Place { mount, directory, .. } in &mut places {
        // In version 2, a cgroup that has processes can give its children no controller.
        if is_unified && directory != mount {
            directory.pop();
        }
        *directory =
            path.strip_prefix("/").map_or_else(|_| directory.join(path), |it| mount.join(it));
    }
    Ok(places)
}

impl Cgroup {
    /// Finds the container's cgroup, and makes no directory yet. Only systemd moves `process` at once.
    pub fn choose(linux: &Linux, id: &str, by_systemd: bool, process: Pid) -> Result<Self> {
        let path = &linux.cgroups_path;
        let mut places = match by_systemd {
            true => systemd::start_scope(path, id, process)?,
            false if path.is_empty() => places_at(format!("sedge-oci-{id}-{process}").as_ref())?,
            false => places_at(path.as_ref())?,
        };
        if by_systemd {
            // systemd would undo the limits of the scope itself.
            places.iter_mut().for_each(|place| place.directory.push("container"));
        }
        let new = places.iter().map(|place| place.directory.clone()).filter(|it| !it.exists());
        Ok(Self { own: new.collect(), is_unified: is_unified(&places), places })
    }

    /// Makes it, puts `process` into it, and sets its limits.
    pub fn set_up(&mut self, linux: &Linux, process: Pid) -> Result<()> {
        let (path, resources) = (&linux.cgroups_path, &linux.resources);
        let (rules, is_root) = (devices::rules(&resources.devices)?, host::is_real_root());
        for place in std::mem::take(&mut self.places) {
            let joined = make(&place).and_then(|()| join(&place, process));
            let is_forbidden = |error: &io::Error| {
                matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
            };
            match joined {
                // A limit that needs it is refused below.
                Err(error) if !is_root && path.is_empty() && is_forbidden(&error) => continue,
                joined => joined
                    .with_context(|| format!("cannot join the cgroup {:?}", place.directory))?,
            }
            if self.is_unified {
                enable_controllers(&place);
            }
            self.places.push(place);
        }
        self.limit(resources)?;
        match self.with("devices").filter(|_| is_root) {
            Some(cgroup) if self.is_unified => devices::attach(cgroup, &rules),
            Some(cgroup) => devices::write(cgroup, &rules),
            None => Ok(()),
        }
        .context("linux.resources.devices")
    }

    fn with(&self, controller: &str) -> Option<&Path> {
        let place = self.places.iter().find(|place| self.is_unified || place.has(controller));
        place.map(|place| &*place.directory)
    }

    /// Whether it holds the container to `linux.resources.devices`.
    pub fn guards_devices(&self) -> bool {
        host::is_real_root() && self.with("devices").is_some()
    }

    /// Sets all that is given, but for the rules about devices.
    pub fn limit(&self, resources: &Resources) -> Result<()> {
        let set = |settings::Setting { key, file, value }: &settings::Setting| {
            let controller = file.split('.').next().unwrap_or_default();
            let path = self.with(controller).map(|it| it.join(file)).filter(|it| it.exists());
            let path = path.with_context(|| {
                format!("linux.resources.{key} cannot be honoured: the container has no cgroup with {file:?}")
            })?;
            host::set(path, value)
                .with_context(|| format!("linux.resources.{key}: cannot set {file:?} to {value:?}"))
        };
        let cpu_max = self.with("cpu").and_then(|it| fs::read_to_string(it.join("cpu.max")).ok());
        // Of two limits that bound each other, either may have to move first.
        let mut left = settings::of(resources, self.is_unified, &cpu_max.unwrap_or_default())?;
        left.retain(|setting| set(setting).is_err());
        left.iter().try_for_each(set)
    }

    pub fn add(&self, process: Pid) -> Result<()> {
        let joined = self.places.iter().try_for_each(|place| join(place, process));
        joined.context("cannot join the container's cgroup")
    }

    pub fn is_frozen(&self) -> bool {
        let (file, line) = if self.is_unified {
            ("cgroup.events", "frozen 1")
        } else {
            ("freezer.state", "FROZEN")
        };
        let text = self.with("freezer").and_then(|it| fs::read_to_string(it.join(file)).ok());
        text.is_some_and(|text| text.lines().any(|it| it == line))
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let cgroup =
            self.with("freezer").context("the container has no cgroup that can be frozen")?;
        let (file, values) = match self.is_unified {
            true => ("cgroup.freeze", ["0", "1"]),
            false => ("freezer.state", ["THAWED", "FROZEN"]),
        };
        let set = |is_frozen| host::set(cgroup.join(file), values[usize::from(is_frozen)]);
        set(is_frozen).with_context(|| format!("cannot write {file:?}"))?;
        let is_done = || (self.is_frozen() == is_frozen).then_some(());
        host::await_some(Duration::from_secs(10), is_done).with_context(|| {
            let _ = set(false);
            "the container's processes do not all freeze"
        })
    }

    /// Its last processes may still be ending.
    pub fn remove(&self) -> Result<()> {
        self.own.iter().try_for_each(|directory| {
            let is_gone = || (remove_tree(directory).is_ok() || !directory.exists()).then_some(());
            host::await_some(Duration::from_secs(5), is_gone)
                .with_context(|| format!("cannot remove the cgroup {directory:?}: it is in use"))
        })
    }
}

/// Each directory on the way from the hierarchy's root, after its parent.
fn steps(place: &Place) -> Vec<(&Path, &Path)> {
    let upwards = place.directory.ancestors().take_while(|it| *it != place.mount);
    let mut steps = Vec::from_iter(upwards.filter_map(|it| Some((it.parent()?, it))));
    steps.reverse();
    steps
}

fn make(place: &Place) -> io::Result<()> {
    for (parent, directory) in steps(place) {
        fs::create_dir(directory)
            .or_else(|error| if directory.is_dir() { Ok(()) } else { Err(error) })?;
        // A new cpuset of version 1 takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| place.has("cpuset")) {
            if fs::read(directory.join(file))?.trim_ascii().is_empty() {
                host::set(directory.join(file), fs::read(parent.join(file))?)?;
            }
        }
    }
    Ok(())
}

/// As far as the caller may. A limit that lacks its controller is refused later.
fn enable_controllers(place: &Place) {
    for (parent, _) in steps(place) {
        let all = fs::read_to_string(parent.join("cgroup.controllers")).unwrap_or_default();
        // On a cgroup that has processes, one for threads would spoil the others.
        let has_processes = fs::read(parent.join("cgroup.procs")).is_ok_and(|it| !it.is_empty());
        for controller in all.split_whitespace().filter(|_| parent == place.mount || !has_processes)
        {
            let _ = host::set(parent.join("cgroup.subtree_control"), format!("+{controller}"));
        }
    }
}

fn join(place: &Place, process: Pid) -> io::Result<()> {
    host::set(place.directory.join("cgroup.procs"), process.to_string())
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    let children =
        fs::read_dir(cgroup)?.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    children.map(|child| child.path()).try_for_each(|child| remove_tree(&child))?;
    fs::remove_dir(cgroup)
}
