//! What a sandbox is made from, and the manifest that follows from it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use sedge_manifest::{
    Argv, Bind, ExecRequest, ExecRoot, Limits, Manifest, Mount, MountKind, Net, Orphans, Variable,
    cpus, instance_name, length_of_time, nonzero_size,
};
use serde::Deserialize;

use super::guest;
use crate::error::{Error, Result, failed_to};
use crate::host_network::use_host_network;
use crate::launch::Options;

/// What [`Sandbox::start`](super::Sandbox::start) takes. Each is spelled as the option of
/// `sedge exec` that has its name.
///
/// The default is the host's system directories read-only, a private `/tmp` and home, and no network.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A container image, which is pulled if it is not in the cache.
    pub image: Option<String>,
    /// A host directory that holds an unpacked system.
    pub root: Option<PathBuf>,
    /// Host paths to mount read-only, each as `SRC` or `SRC:DST`.
    pub ro: Vec<String>,
    /// The same, writable.
    pub rw: Vec<String>,
    /// Host directories that the guest can change a view of, while the host's stay as they are.
    pub cow: Vec<String>,
    /// Guest paths for empty directories in memory.
    pub tmpfs: Vec<PathBuf>,
    /// A manifest or template, in place of all the above. Its program is not run. Those below go
    /// before its keys.
    pub manifest: Option<PathBuf>,
    /// The template's variables.
    pub defines: BTreeMap<String, String>,
    /// Where commands start. By default it is the caller's directory if that is mounted, and else
    /// the image's.
    pub workdir: Option<PathBuf>,
    /// Variables for every command.
    pub env: BTreeMap<String, String>,
    /// `USER[:GROUP]` of an image, by names or numbers.
    pub user: Option<String>,
    /// `none` or `host`.
    pub net: Option<String>,
    /// The exits of a private network, each as `HOST:PORT`.
    pub allow: Vec<String>,
    /// The ports that the host can reach, each as `[ADDRESS:]HOST_PORT:GUEST_PORT`.
    pub publish: Vec<String>,
    /// Classes of the host's devices to give it, such as `nvidia`.
    pub devices: Vec<String>,
    /// The most memory, as in `512M`. Past it the sandbox ends.
    pub memory: Option<String>,
    /// The time of so many processors.
    pub cpus: Option<f64>,
    /// The most processes and threads at once.
    pub processes: Option<u32>,
    /// The most disk space for changes, as in `1G`. Past it the sandbox ends.
    pub overlay_size: Option<String>,
    /// For how long the sandbox lasts, as in `90s` or `5m`.
    pub timeout: Option<String>,
    /// A store that keeps the changes, for `sedge apply` or the next sandbox.
    pub changes: Option<PathBuf>,
    /// What `sedge ps` calls it, which no other running instance may be.
    pub name: Option<String>,
    /// The `sedge` executable of this release. By default it is found in `PATH`.
    #[serde(skip)]
    pub launcher: Option<PathBuf>,
}

/// What [`Sandbox::fork`](super::Sandbox::fork) takes. All else is as in the original.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ForkSettings {
    /// As [`Settings::name`].
    pub name: Option<String>,
    /// As [`Settings::publish`]. A copy has none of the original's ports.
    pub publish: Vec<String>,
    /// Copy it even if a process in the background would draw the same keys in both.
    pub insecure_share_random_state: bool,
}

fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::Settings(problem.into()))
}

fn parse<T, E: Display>(
    key: &str,
    text: Option<&str>,
    parser: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let parse = |text| parser(text).or_else(|error| refuse(format!("{key} {text:?}: {error}")));
    text.map(parse).transpose()
}

fn parse_all<T: FromStr<Err: Display>>(key: &str, all: &[String]) -> Result<Vec<T>> {
    all.iter().filter_map(|text| parse(key, Some(text), str::parse).transpose()).collect()
}

fn variables(key: &str, all: &BTreeMap<String, String>) -> Result<Vec<Variable>> {
    let variable = |(name, value): (&String, &String)| {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return refuse(format!("{key}: the name {name:?} is bad, or its value holds a NUL"));
        }
        Ok(Variable { name: name.clone(), value: Some(value.clone()) })
    };
    all.iter().map(variable).collect()
}

impl ForkSettings {
    pub(super) fn options(&self) -> Result<Options> {
        Ok(Options {
            name: parse("name", self.name.as_deref(), instance_name)?,
            publish: parse_all("publish", &self.publish)?,
            ..Options::default()
        })
    }
}

impl Settings {
    pub(super) fn options(&self) -> Result<Options> {
        if self.processes.is_some_and(|count| !(2..=i32::MAX as u32).contains(&count)) {
            return refuse("processes: give at least 2, since the sandbox itself has one");
        }
        let processors = self.cpus.map(|count| count.to_string());
        Ok(Options {
            name: parse("name", self.name.as_deref(), instance_name)?,
            allow: parse_all("allow", &self.allow)?,
            publish: parse_all("publish", &self.publish)?,
            devices: self.devices.clone(),
            limits: Limits {
                memory: parse("memory", self.memory.as_deref(), nonzero_size)?,
                millicpus: parse("cpus", processors.as_deref(), cpus)?,
                processes: self.processes,
                overlay_size: parse("overlay_size", self.overlay_size.as_deref(), nonzero_size)?,
                wall_time: parse("timeout", self.timeout.as_deref(), length_of_time)?,
                ..Limits::default()
            },
            ..Options::default()
        })
    }

    /// The manifest, and the warnings about it.
    pub(super) fn manifest(&self) -> Result<(Manifest, Vec<String>)> {
        let paths = self.tmpfs.iter().chain(&self.workdir).chain(&self.changes);
        let texts = paths.filter_map(|path| path.to_str()).chain(self.image.as_deref());
        if let Some(text) = texts.chain(self.user.as_deref()).find(|text| text.contains('\0')) {
            return refuse(format!("{text:?} holds a NUL"));
        }
        let (mut manifest, warnings) = match &self.manifest {
            Some(path) => self.read_manifest(path)?,
            None => (self.built_in_manifest()?, Vec::new()),
        };
        match (&mut manifest.image_defaults, &self.user) {
            (Some(defaults), Some(user)) => defaults.user = Some(user.clone()),
            (None, Some(_)) => return refuse("user names a user of an image, and there is none"),
            (_, None) => {}
        }
        let has_gateway = !self.allow.is_empty() || !self.publish.is_empty();
        match self.net.as_deref() {
            None => {}
            Some("none") => manifest.sedge.net = Net::None,
            Some("host") if has_gateway || manifest.sedge.has_gateway() => {
                return refuse("allow and publish are for a private network, and net is \"host\"");
            }
            Some("host") if self.manifest.is_some() => manifest.sedge.net = Net::Host,
            Some("host") => use_host_network(&mut manifest),
            Some(other) => return refuse(format!("net {other:?}: write \"none\" or \"host\"")),
        }
        variables("env", &self.env)?.into_iter().for_each(|variable| manifest.env.add(variable));
        if self.changes.is_some() {
            if !manifest.fs.all_mounts().any(Mount::is_overlay) {
                return refuse("changes has nothing to keep; give cow, image or root");
            }
            manifest.sedge.changes.clone_from(&self.changes);
        }
        make_idle(&mut manifest);
        Ok((manifest, warnings))
    }

    fn built_in_manifest(&self) -> Result<Manifest> {
        if !self.defines.is_empty() {
            return refuse("defines are for a template, and no manifest is given");
        }
        let root = match (&self.image, &self.root) {
            (Some(_), Some(_)) => return refuse("give image or root, and not both"),
            (Some(image), None) => ExecRoot::Image(image.clone()),
            (None, tree) => tree.clone().map(ExecRoot::Tree).unwrap_or_default(),
        };
        let binds = |all: &[String]| all.iter().map(|text| Bind::parse(text.as_ref())).collect();
        let request = ExecRequest {
            root,
            read_only: binds(&self.ro),
            read_write: binds(&self.rw),
            copy_on_write: binds(&self.cow),
            tmpfs: self.tmpfs.clone(),
            workdir: self.workdir.clone(),
            ..ExecRequest::new("/bin/sh").map_err(failed_to("find the working directory"))?
        };
        let mut manifest =
            Manifest::for_exec(&request).or_else(|error| refuse(error.to_string()))?;
        let own = manifest.fs.guest_path_of(&request.cwd).filter(|_| self.workdir.is_none());
        if let Some(own) = own.filter(|own| manifest.fs.mount_of(own) != &manifest.fs.root) {
            start_in(&mut manifest, own);
        }
        Ok(manifest)
    }

    fn read_manifest(&self, path: &PathBuf) -> Result<(Manifest, Vec<String>)> {
        let tree = [
            ("image", self.image.is_some()),
            ("root", self.root.is_some()),
            ("ro", !self.ro.is_empty()),
            ("rw", !self.rw.is_empty()),
            ("cow", !self.cow.is_empty()),
            ("tmpfs", !self.tmpfs.is_empty()),
        ];
        if let Some((key, _)) = tree.iter().find(|(_, is_given)| *is_given) {
            return refuse(format!("a manifest names all the mounts, so {key} cannot go with it"));
        }
        let parsed = Manifest::open(path, &variables("defines", &self.defines)?)?;
        let warnings = parsed.diagnostics.iter().map(ToString::to_string).collect();
        let mut manifest = parsed.into_result().map_err(Error::Manifest)?;
        if manifest.sedge.detach || !manifest.sedge.inherit_fds.is_empty() {
            return refuse("a sandbox cannot have sedge.detach or sedge.inherit_fds");
        }
        if let Some(workdir) = &self.workdir {
            let workdir = manifest.fs.start_dir.value.join(workdir);
            start_in(&mut manifest, sedge_manifest::path::clean(&workdir));
        }
        Ok((manifest, warnings))
    }
}

fn start_in(manifest: &mut Manifest, directory: PathBuf) {
    manifest.fs.start_dir.value = directory;
    manifest.image_defaults.iter_mut().for_each(|defaults| defaults.has_start_dir = true);
}

/// Puts the sandbox's own program in the place of the manifest's. As pid 1 it is spared by `kill(-1)`.
fn make_idle(manifest: &mut Manifest) {
    // The launcher resolves it, so it is `sedge`.
    let source = PathBuf::from("/proc/self/exe");
    manifest.file_policy.iter_mut().for_each(|policy| policy.allowed.push(source.clone()));
    manifest.fs.mounts.push(Mount {
        path: guest::PATH.into(),
        kind: MountKind::Chroot { source, device: false },
        read_only: true,
        immutable: false,
        location: manifest.entrypoint.location.clone(),
    });
    manifest.entrypoint.value = guest::PATH.into();
    manifest.argv.value = Argv::Fixed(vec![guest::PATH.into(), guest::ECHO.into()]);
    manifest.argv0 = None;
    (manifest.sedge.as_pid_1, manifest.sedge.orphans) = (true, Orphans::Kill);
}
