//! The built-in manifest of `sedge exec`.

mod request;
mod tree;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::path::clean;
use crate::{
    Argv, Env, Fs, ImageDefaults, Located, Location, LogLevel, Manifest, Net, Orphans, Sedge, Sys,
};
pub use request::{Bind, ExecError, ExecRequest, ExecRoot};
use tree::{absolute, host_mount};

/// What describes the terminal wherever its programs are installed.
const TERMINAL_VARIABLES: &str = "TERM COLORTERM NO_COLOR COLUMNS LINES";

/// What describes the user and the locale, or names files of the host's. No pattern such as `LC_*`
/// will do, since people send secrets through ssh under such names.
const SESSION_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERMINFO TERMINFO_DIRS \
    TZ LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT \
    LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

/// Searched when the caller has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

impl Manifest {
    /// The request's mounts and no network, in an image or else on the host's system.
    ///
    /// On the host's, the guest has the system's directories read-only, a private `/tmp`, `/var/tmp`,
    /// `/run`, `/dev/shm` and home, and the variables that describe the session. The program itself
    /// is mounted if nothing else reaches it. The guest starts in the caller's directory if that is
    /// mounted, and else in `/`.
    pub fn for_exec(request: &ExecRequest) -> Result<Self, ExecError> {
        let location = Location::whole("sedge exec");
        let names = |list: &'static str| list.split(' ').map(String::from);
        let mut manifest = Self {
            entrypoint: Located { value: PathBuf::new(), location: location.clone() },
            argv: Located { value: Argv::CommandLine, location: location.clone() },
            argv0: None,
            searches_path: request.root != ExecRoot::Host,
            env: Env { passthrough: names(TERMINAL_VARIABLES).collect(), ..Env::default() },
            uid: 0,
            gid: 0,
            groups: Vec::new(),
            image_defaults: None,
            log_level: LogLevel::default(),
            log_file: None,
            disable_aslr: false,
            check_invalid_pointers: true,
            fs: tree::build(request, &location)?,
            sys: Sys::default(),
            file_policy: None,
            sedge: Sedge { net: Net::None, ..Sedge::default() },
            origins: Vec::new(),
        };
        let (fs, command) = (&mut manifest.fs, request.command.as_bytes().to_vec());
        let workdir = request.workdir.as_ref().map(|path| match path.is_absolute() {
            true => clean(path),
            false => {
                let host = clean(&request.cwd.join(path));
                fs.guest_path_of(&host).unwrap_or(host)
            }
        });
        if request.root == ExecRoot::Host {
            let paths = candidates(request, workdir.as_deref());
            let program = find_program(request, &paths, fs, &location);
            // Kept changes may hold a program that the host lacks, and only the guest sees those.
            manifest.entrypoint.value = match paths.iter().find(|it| fs.mount_of(it).is_overlay()) {
                Some(path) if command.contains(&b'/') => program.unwrap_or_else(|_| path.clone()),
                Some(_) => {
                    manifest.searches_path = true;
                    request.command.clone().into()
                }
                None => program?,
            };
            tree::open_home(fs, request, &location);
            fs.start_dir.value = workdir.or(fs.guest_path_of(&request.cwd)).unwrap_or("/".into());
            manifest.argv0 = Some(command);
            manifest.env.passthrough.splice(..0, names(SESSION_VARIABLES));
            (manifest.uid, manifest.gid) = (request.uid, request.gid);
        } else {
            manifest.image_defaults = Some(ImageDefaults {
                entrypoint: (!command.is_empty()).then(|| vec![command]),
                has_start_dir: workdir.is_some(),
                ..ImageDefaults::default()
            });
            fs.start_dir.value = workdir.unwrap_or("/".into());
            manifest.sedge.orphans = Orphans::Kill;
        }
        Ok(manifest)
    }
}

/// The guest path of the host's `program`, which is mounted by itself if no mount shows it.
fn mount_program(fs: &mut Fs, program: PathBuf, location: &Location) -> Result<PathBuf, ExecError> {
    let target = program.canonicalize().map_err(|_| ExecError::NotFound(program.clone()))?;
    let shown = fs.guest_path_of(&program);
    if let Some(moved) = shown.filter(|shown| *shown != program && target == program) {
        return Ok(moved);
    }
    for path in [&target, &program] {
        if fs.guest_path_of(path).as_ref() != Some(path) {
            fs.mounts.push(host_mount(path.clone(), true, location));
        }
    }
    Ok(program)
}

/// The paths that a shell in `workdir` would try. A relative command may also be the caller's.
fn candidates(request: &ExecRequest, workdir: Option<&Path>) -> Vec<PathBuf> {
    let command = Path::new(&request.command);
    let paths: Vec<PathBuf> = match request.command.as_bytes() {
        [] => Vec::new(),
        name if name.contains(&b'/') => vec![command.into(), request.cwd.join(command)],
        _ => {
            let search_path = request.search_path.as_deref().unwrap_or(OsStr::new(DEFAULT_PATH));
            std::env::split_paths(search_path).map(|directory| directory.join(command)).collect()
        }
    };
    let start = workdir.unwrap_or(&request.cwd);
    paths.iter().map(|path| absolute(start, path).unwrap_or_else(|_| start.join(path))).collect()
}

/// The program's guest path. A path in a mount of `SRC:DST` is the guest's, and any other the host's.
fn find_program(
    request: &ExecRequest,
    candidates: &[PathBuf],
    fs: &mut Fs,
    location: &Location,
) -> Result<PathBuf, ExecError> {
    let mut error = ExecError::NotFound(request.command.clone().into());
    for path in candidates.iter().cloned() {
        let moved = fs.host_path_of(&path).filter(|host| *host != path);
        let host = moved.as_ref().unwrap_or(&path);
        match host.metadata() {
            Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => {
                return if moved.is_some() { Ok(path) } else { mount_program(fs, path, location) };
            }
            Ok(_) => error = ExecError::NotExecutable(path),
            // It may lead somewhere in the guest's tree.
            Err(_) if moved.is_some() && host.is_symlink() => return Ok(path),
            Err(_) => {}
        }
    }
    Err(error)
}
