//! A directory and an empty cache of the unprivileged user's, and what is in that cache.

use std::fs;
use std::io::read_to_string;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sedge_libos::config::{Config, LowerSpec};
use sedge_libos::overlay::Lower;
use sedge_runtime::changes::View;
use sedge_tests::workload::{Finished, Job, Stage, give_away};
use sedge_tests::{not_judged, sedge_binary};
use tempfile::TempDir;

use crate::build::Layout;

pub struct Scene {
    pub stage: Stage,
    /// In memory, since a pull waits until its file system is on the disk.
    memory: TempDir,
}

/// Whether these programs are installed. If not, the test says so.
pub fn has(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|name| !Path::new("/usr/bin").join(name).exists());
    missing.inspect(|name| not_judged(format_args!("{name} is not installed"))).is_none()
}

pub fn finish(command: Command) -> Finished {
    Job::spawn(command).unwrap().finish(Job::PATIENCE).unwrap()
}

#[track_caller]
pub fn succeed(command: Command) -> String {
    let Finished { status, stdout, stderr, .. } = finish(command);
    assert!(status.success(), "{status}: {stdout}{stderr}");
    stdout.trim_end().into()
}

/// It must be an error of Sedge's, which says `why`.
#[track_caller]
pub fn refuse(command: Command, why: &str) {
    let Finished { status, stdout, stderr, .. } = finish(command);
    assert_eq!((status.code(), &*stdout), (Some(125), ""), "no {why:?}: {stderr}");
    assert!(stderr.contains(why), "no {why:?} in {stderr}");
}

impl Scene {
    pub fn new() -> Self {
        let memory =
            tempfile::Builder::new().prefix("sedge-images-").tempdir_in("/dev/shm").unwrap();
        give_away(memory.path()).unwrap();
        let this = Self { stage: Stage::empty().unwrap(), memory };
        for name in ["sedge", "sedge-image"] {
            let (from, to) = (sedge_binary().with_file_name(name), this.path(name));
            // A copy made here could still be open for writing in another test's fork.
            let copy = || Command::new("cp").args([&from, &to]).status().unwrap().success();
            assert!(fs::hard_link(&from, &to).is_ok() || copy());
        }
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.stage.dir().join(name)
    }

    /// A path in the cache.
    pub fn cache(&self, name: &str) -> PathBuf {
        self.memory.path().join("sedge/images/1").join(name)
    }

    pub fn count(&self, directory: &str) -> usize {
        fs::read_dir(self.cache(directory)).unwrap().count()
    }

    pub fn shell(&self, script: &str) -> String {
        self.stage.shell(script).unwrap().stdout.trim_end().into()
    }

    pub fn sedge(&self, words: &[&str]) -> Command {
        let mut command = self.stage.host_command(self.path("sedge"));
        command.args(words).env("XDG_CACHE_HOME", self.memory.path());
        command.env("DOCKER_CONFIG", self.stage.dir());
        command
    }

    pub fn pulling(&self, reference: &str) -> Command {
        self.sedge(&["image", "pull", reference])
    }

    /// Gives the id.
    #[track_caller]
    pub fn pull(&self, reference: &str) -> String {
        succeed(self.pulling(reference))
    }

    /// Writes the layout to `oci`, and gives the command that pulls it.
    pub fn pulling_layout(&self, layout: &Layout) -> Command {
        layout.write(&self.path("oci"));
        self.pulling("oci:oci")
    }

    /// Runs a script in an image, with the host's programs.
    pub fn script(&self, options: &[&str], script: &str) -> Command {
        self.sedge(
            &[&["exec", "--ro", "/usr"], options, &["--", "/usr/bin/sh", "-ec", script]].concat(),
        )
    }

    pub fn image_path(&self, id: &str) -> PathBuf {
        self.cache("images").join(id.strip_prefix("sha256:").unwrap())
    }

    pub fn view(&self, id: &str) -> View {
        let path = |name| self.image_path(id).join(name).as_os_str().as_bytes().to_vec();
        let spec =
            LowerSpec { directory: path("tree"), index: Some(path("index")), is_roots: true };
        View::of(Lower::open(&spec, &Config::default()).unwrap())
    }

    /// Each name of an image: `DIRECTORY/`, `LINK->TARGET` or `FILE=CONTENT`.
    pub fn tree(&self, id: &str) -> String {
        let (view, mut lines, mut left) = (self.view(id), Vec::new(), vec![String::new()]);
        while let Some(path) = left.pop() {
            let text = |bytes| String::from_utf8(bytes).unwrap();
            lines.push(match view.stat(path.as_bytes()).unwrap().file_type() {
                libc::S_IFDIR => {
                    let names = view.names(path.as_bytes()).unwrap().into_iter().rev();
                    left.extend(
                        names.map(|it| Path::new(&path).join(text(it)).display().to_string()),
                    );
                    path + "/"
                }
                libc::S_IFLNK => {
                    format!("{path}->{}", text(view.read_link(path.as_bytes()).unwrap()))
                }
                libc::S_IFREG => {
                    format!(
                        "{path}={}",
                        read_to_string(view.open_file(path.as_bytes()).unwrap()).unwrap()
                    )
                }
                _ => path,
            });
        }
        lines[1..].join(" ")
    }

    /// The tree that these layers give.
    #[track_caller]
    pub fn unpack(&self, tars: &[Vec<u8>]) -> String {
        self.tree(&succeed(self.pulling_layout(&Layout::of(tars))))
    }
}
