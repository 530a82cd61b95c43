//! Mounts a container's tree on the host, so that the kernel holds each mount to its options.
//! The manifest then names those mounts, and the LibOS adds the file systems that it makes up.

mod calls;
mod dev;
mod files;
mod options;
mod plan;
pub mod stage;

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use options::names as option_names;
use options::{Attributes, Options};
pub use plan::Plan;
use plan::{Source, Step};
use rustix::fs::{FileType, StatVfsMountFlags};
use rustix::mount::MountFlags;

use crate::spec::Spec;

/// A mount that the guest sees.
pub struct Shown {
    pub path: PathBuf,
    pub content: Content,
    pub read_only: bool,
}

pub enum Content {
    /// What is at this path in the init's mount namespace.
    Host(PathBuf),
    /// The LibOS's file system of this name.
    Kernel(&'static str),
}

/// The whole tree.
pub struct Layout {
    /// The root first, and each before those that lie in it.
    pub mounts: Vec<Shown>,
    /// The masked paths, as the host's `/proc` and `/sys` have them.
    pub masked_paths: Vec<PathBuf>,
    pub devpts_options: Vec<(String, String)>,
    pub receives_mounts: bool,
}

struct Entry {
    path: PathBuf,
    kernel: Option<&'static str>,
    /// It is made so last, when it has all its mount points.
    read_only: bool,
}

pub struct Tree {
    root: OwnedFd,
    place: OwnedFd,
    entries: Vec<Entry>,
    devpts_options: Vec<String>,
    receives_mounts: bool,
}

impl Tree {
    /// The caller is the container's init.
    pub fn mount(plan: Plan, spec: &Spec) -> Result<Self> {
        let Plan { root, place, steps, links, receives_mounts, launcher, .. } = plan;
        let plain = MountFlags::NOSUID | MountFlags::NODEV;
        stage::mount_over("/proc", "proc", plain | MountFlags::NOEXEC, "")?;
        stage::mount_over(stage::STAGE, "tmpfs", plain, "mode=755")?;
        stage::put(&launcher, stage::LAUNCHER)
            .and(stage::put(&root, stage::ROOT))
            .context("cannot mount root.path")?;
        let read_only = spec.root.as_ref().is_some_and(|root| root.readonly);
        let entries = vec![Entry { path: "/".into(), kernel: None, read_only }];
        let mut this = Self { root, place, entries, devpts_options: Vec::new(), receives_mounts };
        let dev = steps.iter().rfind(|step| step.destination == Path::new("/dev"));
        let has_new_dev = dev.is_some_and(|step| matches!(step.source, Source::New(..)));
        for step in steps {
            let destination = step.destination.clone();
            this.add(step).with_context(|| format!("mounts: cannot mount {destination:?}"))?;
        }
        for (path, target) in links {
            let (_, directory) =
                files::resolve(this.root.as_fd(), path.parent().unwrap_or(&path), None)?;
            rustix::fs::symlinkat(target, directory, path.file_name().unwrap_or_default())?;
        }
        dev::fill(this.root.as_fd(), &spec.linux.devices, has_new_dev)?;
        if let Some(cwd) = spec.process.as_ref().map(|process| &process.cwd) {
            files::resolve(this.root.as_fd(), cwd, Some(FileType::Directory))
                .with_context(|| format!("process.cwd: cannot make {cwd:?}"))?;
        }
        Ok(this)
    }

    fn note(&mut self, path: PathBuf, kernel: Option<&'static str>, read_only: bool) -> Result<()> {
        ensure!(path.parent().is_some(), "it would cover the root");
        self.entries.retain(|covered| !covered.path.starts_with(&path));
        self.entries.push(Entry { path, kernel, read_only });
        Ok(())
    }

    fn bind(&mut self, mount: &OwnedFd, destination: &Path) -> Result<()> {
        let is_directory = files::kind_of(mount)?.is_dir();
        let missing = if is_directory { FileType::Directory } else { FileType::RegularFile };
        let (path, point) = files::resolve(self.root.as_fd(), destination, Some(missing))?;
        self.note(path, None, false)?;
        Ok(calls::attach(mount, point)?)
    }

    fn add(&mut self, Step { destination, source, options }: Step) -> Result<()> {
        let read_only = options.is_read_only();
        let Options { own, recursive, mut flags, copies_up, mut data, .. } = options;
        let (kind, source, kernel) = match source {
            Source::Bind(mount) => {
                calls::change(&mount, recursive, true).and(calls::change(&mount, own, false))?;
                return self.bind(&mount, &destination);
            }
            Source::New(kind, source) => (kind, source, None),
            // This only holds the mount points of what is mounted in it.
            Source::Kernel(name) => ("tmpfs".into(), name.into(), Some(name)),
        };
        if kernel == Some("devpts") {
            self.devpts_options = std::mem::take(&mut data);
        }
        let existed = files::resolve(self.root.as_fd(), &destination, None).is_ok();
        let (path, point) =
            files::resolve(self.root.as_fd(), &destination, Some(FileType::Directory))?;
        self.note(path.clone(), kernel, read_only)?;
        if kind == "tmpfs" && existed {
            data.insert(0, format!("mode={:o}", rustix::fs::fstat(&point)?.st_mode & 0o7777));
        }
        flags.set(MountFlags::RDONLY, read_only && kind != "tmpfs");
        calls::mount_new(&kind, &source, &point, flags, &data.join(","))
            .with_context(|| format!("the type {kind:?} with the options {data:?}"))?;
        let mount = files::reopen(&self.root, &path)?;
        if copies_up {
            const DEEPEST: usize = 256;
            ensure!(kind == "tmpfs", "the option \"tmpcopyup\" needs a tmpfs");
            files::copy_tree(&point, &mount, DEEPEST).context("tmpcopyup")?;
        }
        for change in [recursive, own] {
            calls::change(
                &mount,
                Attributes { set: change.set & !libc::MOUNT_ATTR_RDONLY, ..change },
                false,
            )?;
        }
        Ok(())
    }

    /// Makes the caller's `/dev/pts` one of the container's own.
    pub fn mount_terminals(&self) -> Result<()> {
        let data = [&self.devpts_options[..], &["ptmxmode=666".into()]].concat().join(",");
        stage::mount_over("/dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, &data)
    }

    pub fn add_console(&self, terminal: &OwnedFd) -> Result<()> {
        let add = || {
            let (_, point) = files::resolve(
                self.root.as_fd(),
                "/dev/console".as_ref(),
                Some(FileType::RegularFile),
            )?;
            calls::attach(calls::clone(terminal, "", false)?, point)
        };
        add().context("cannot make /dev/console")
    }

    /// Hooks expect the mounts at `root.path`, and may add to them.
    pub fn lend_to_hooks(&self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        calls::attach(&self.root, &self.place).context("cannot show the mounts at root.path")?;
        run()?;
        Ok(calls::attach(&self.root, File::open(stage::ROOT)?)?)
    }

    /// Where `path` lies in the host's tree of the same kind, if one of the LibOS's holds it.
    fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let holder = self.entries.iter().rfind(|entry| path.starts_with(&entry.path))?;
        Some(Path::new("/").join(holder.kernel?).join(path.strip_prefix(&holder.path).ok()?))
    }

    /// `None` if nothing is there.
    fn find(&self, path: &Path) -> Result<Option<(PathBuf, OwnedFd)>> {
        match files::resolve(self.root.as_fd(), path, None) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            found => Ok(Some(found?)),
        }
    }

    fn make_read_only(&mut self, path: &Path) -> Result<()> {
        ensure!(path.is_absolute(), "it is not an absolute path");
        let Some((path, file)) = self.find(path)? else { return Ok(()) };
        self.entries
            .iter_mut()
            .filter(|it| it.path.starts_with(&path))
            .for_each(|it| it.read_only = true);
        // What the LibOS shows of the machine can never be written.
        if self.on_host(&path).is_none() && self.entries.iter().all(|it| it.path != path) {
            let mount = calls::clone(&file, "", true)?;
            calls::change(&mount, Attributes::READ_ONLY, true).and(calls::attach(&mount, file))?;
        }
        Ok(())
    }

    /// Gives the host's path, if that is to be masked too.
    fn mask(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        ensure!(path.is_absolute(), "it is not an absolute path");
        let on_host = self.on_host(path);
        let is_directory = match &on_host {
            Some(on_host) => on_host.metadata().ok().map(|found| found.is_dir()),
            None => self
                .find(path)?
                .map(|(_, file)| files::kind_of(file))
                .transpose()?
                .map(FileType::is_dir),
        };
        match is_directory {
            None => return Ok(None),
            Some(false) => self.bind(&calls::host_device("/dev/null")?, path)?,
            Some(true) => {
                let (path, point) =
                    files::resolve(self.root.as_fd(), path, Some(FileType::Directory))?;
                self.note(path, None, true)?;
                calls::mount_new("tmpfs", "tmpfs".as_ref(), point, MountFlags::RDONLY, "")?;
            }
        }
        Ok(on_host)
    }

    /// Masks and protects what is to be, and gives each mount a source that no container can move.
    pub fn finish(mut self, spec: &Spec) -> Result<Layout> {
        let mut masked_paths = Vec::new();
        for path in &spec.linux.masked_paths {
            masked_paths
                .extend(self.mask(path).with_context(|| format!("linux.maskedPaths: {path:?}"))?);
        }
        for path in &spec.linux.readonly_paths {
            self.make_read_only(path).with_context(|| format!("linux.readonlyPaths: {path:?}"))?;
        }
        for Entry { path, .. } in self.entries.iter().filter(|entry| entry.read_only) {
            let changed = files::reopen(&self.root, path)
                .and_then(|it| calls::change(it, Attributes::READ_ONLY, false));
            changed.with_context(|| format!("cannot make {path:?} read-only"))?;
        }
        let show = |(index, Entry { path, kernel, read_only }): (usize, &Entry)| {
            let source = || match index {
                0 => Ok(stage::ROOT.into()),
                _ => stage::put(
                    &calls::clone(files::reopen(&self.root, path)?, "", true)?,
                    index.to_string(),
                ),
            };
            let (content, read_only) = match kernel {
                Some(name) => (Content::Kernel(name), *read_only),
                None => {
                    let source: PathBuf =
                        source().with_context(|| format!("cannot mount {path:?}"))?;
                    let flags = rustix::fs::statvfs(&source)?.f_flag;
                    (Content::Host(source), flags.contains(StatVfsMountFlags::RDONLY))
                }
            };
            Ok(Shown { path: path.clone(), content, read_only })
        };
        let settings = self.devpts_options.iter().filter_map(|option| option.split_once('='));
        Ok(Layout {
            mounts: self.entries.iter().enumerate().map(show).collect::<Result<_>>()?,
            masked_paths,
            devpts_options: settings.map(|(key, value)| (key.into(), value.into())).collect(),
            receives_mounts: self.receives_mounts,
        })
    }
}
