//! A directory with Sedge, a guest program and things to mount, which an unprivileged user can use.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use sedge_tests::workload::{NOBODY, give_away, unprivileged};
use sedge_tests::{ManifestBuilder, sedge_binary, without};
use tempfile::TempDir;

pub struct Scene {
    _dir: TempDir,
    root: PathBuf,
}

impl Scene {
    /// Compiles `sources` into `ro/program`.
    pub fn new(sources: &[&str]) -> Self {
        // Not /tmp, which a tmpfs covers in the guest.
        let base = std::env::var_os("SEDGE_TEST_DIR").unwrap_or("/var/tmp".into());
        let dir = tempfile::Builder::new().prefix("sedge-wall-").tempdir_in(base).unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let scene = Self { root: dir.path().canonicalize().unwrap(), _dir: dir };
        for name in ["empty", "outside", "ro", "run", "rw", "rw/ro"] {
            fs::create_dir(scene.path(name)).unwrap();
            give_away(&scene.path(name)).unwrap();
        }
        // A copy made here could still be open for writing in another test's fork.
        succeed(Command::new("cp").arg(sedge_binary()).arg(scene.path("sedge")));
        let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compiler.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-static", "-Iconformance", "-o"]);
        succeed(compiler.arg(scene.path("ro/program")).args(sources));
        scene
    }

    pub fn with_probe() -> Self {
        Self::new(&["tests/wall/probe.c"])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a file of the unprivileged user's, and returns its path.
    pub fn canary(&self, name: &str) -> String {
        fs::write(self.path(name), "canary").unwrap();
        give_away(&self.path(name)).unwrap();
        self.path(name).display().to_string()
    }

    /// Starts a probe of the unprivileged user's in a group of its own. It ends with its input.
    pub fn canary_process(&self) -> Child {
        let mut canary = unprivileged(self.path("ro/program"));
        canary.arg("canary").stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut canary = canary.spawn().unwrap();
        canary.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        canary
    }

    /// Mounts `ro`, `rw` and `rw/ro` at their host paths, and has no network.
    pub fn manifest(&self) -> ManifestBuilder {
        ManifestBuilder::new(self.path("ro/program"))
            .root(self.path("empty"))
            .read_only(self.path("ro"))
            .read_write(self.path("rw"))
            .read_only(self.path("rw/ro"))
            .tmpfs("/tmp")
            .start_dir(self.path("rw"))
            .set_str("sedge.net", "none")
            .set_str("sedge.orphans", "kill")
    }

    /// `sedge run` for the unprivileged user.
    pub fn command(&self, manifest: &ManifestBuilder, arguments: &[&str]) -> Command {
        self.complete(unprivileged(self.path("sedge")), manifest, arguments)
    }

    /// The same, with these layers left out.
    pub fn command_without(
        &self,
        layers: &[&str],
        manifest: &ManifestBuilder,
        arguments: &[&str],
    ) -> Command {
        self.complete(self.sedge_without(layers), manifest, arguments)
    }

    /// `sedge` for the unprivileged user, with these layers left out and no command yet.
    pub fn sedge_without(&self, layers: &[&str]) -> Command {
        let mut sedge = unprivileged(self.path("sedge"));
        sedge.arg(without(layers));
        sedge
    }

    /// `sedge run` for the user who runs the tests, with these layers left out.
    pub fn own_command(
        &self,
        layers: &[&str],
        manifest: &ManifestBuilder,
        arguments: &[&str],
    ) -> Command {
        let mut sedge = Command::new(self.path("sedge"));
        sedge.arg(without(layers));
        self.complete(sedge, manifest, arguments)
    }

    fn complete(&self, mut sedge: Command, manifest: &ManifestBuilder, words: &[&str]) -> Command {
        manifest.write(self.path("manifest")).unwrap();
        sedge.arg("run").arg(self.path("manifest")).args(words);
        sedge.env("SEDGE_RUNTIME_DIR", self.path("run")).current_dir(&self.root);
        sedge.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        sedge
    }

    /// The directories of instances.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        entries(&self.path("run")).iter().flat_map(|user| entries(user)).collect()
    }

    /// Every living host process that runs this scene's Sedge.
    pub fn processes(&self) -> Vec<i32> {
        let program = |dir: &PathBuf| as_tracer(|| dir.join("exe").read_link()).ok();
        // Not even the user may see the program of a process that is not dumpable.
        let first_word = |dir: &PathBuf| {
            let words = fs::read_to_string(dir.join("cmdline")).ok()?;
            words.split('\0').next().map(PathBuf::from)
        };
        let is_sedge =
            |dir: &&PathBuf| program(dir).or_else(|| first_word(dir)) == Some(self.path("sedge"));
        let pid = |dir: &PathBuf| dir.file_name()?.to_str()?.parse().ok();
        entries("/proc".as_ref()).iter().filter(is_sedge).filter_map(pid).collect()
    }
}

/// Reads what `/proc` shows only to a tracer. Root in a container lacks `CAP_SYS_PTRACE`, and has
/// to ask as the unprivileged user.
fn as_tracer<T>(read: impl Fn() -> std::io::Result<T>) -> std::io::Result<T> {
    read().or_else(|_| {
        // SAFETY: the calls take no pointer, and change only this thread. Only root's succeed.
        let swap = |(uid, gid)| unsafe { (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32) };
        let own = swap((NOBODY, NOBODY));
        let result = read();
        swap(own);
        result
    })
}

pub fn children(pid: i32) -> Vec<i32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// The child of the reaper, which is the supervisor's.
pub fn first_process(front: &Child) -> i32 {
    (0..3).fold(front.id() as i32, |pid, _| children(pid)[0])
}

pub fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().into()
}

/// Asserts the exit status, and returns stdout and stderr.
#[track_caller]
pub fn expect_status(output: std::io::Result<Output>, status: i32) -> (String, String) {
    let output = output.unwrap();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    assert_eq!(output.status.code(), Some(status), "{}\n{stdout}\n{stderr}", output.status);
    (stdout, stderr)
}

/// Returns stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    expect_status(command.output(), 0).0
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}
