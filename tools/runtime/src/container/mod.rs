//! Fills in what a manifest leaves to the image at its root, as Docker does: the program, the user,
//! the environment and the working directory. The LibOS then looks the program up in `PATH` and makes
//! that directory, since only it sees all the mounts as that user.

pub mod accounts;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sedge_libos::config::LowerSpec;
use sedge_libos::overlay::Lower;
use sedge_manifest::path::clean;
use sedge_manifest::{Argv, ImageDefaults, Manifest, Mount, MountKind, OuterEnv, host_environment};

pub use self::accounts::home_of;
use crate::changes::{StoredOverlay, View};
use crate::error::{Error, Result, cannot, failed_to};
use crate::host::{as_path, io_error};
use crate::image::{Config, Image};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LONGEST_ACCOUNTS: u64 = 64 << 20;

/// The overlay at the root: its lower tree, its image and its kept changes.
pub type Root<'a> = (&'a LowerSpec, Option<&'a Image>, Option<&'a StoredOverlay>);

/// Takes the launcher's `arguments`, if they go into the manifest.
pub fn complete(
    manifest: &mut Manifest,
    arguments: &mut Vec<Vec<u8>>,
    root: Option<Root<'_>>,
) -> Result<()> {
    let Some((defaults, root)) = manifest.image_defaults.take().zip(root) else { return Ok(()) };
    let of_tree = Config { cmd: vec!["/bin/sh".into()], ..Config::default() };
    let config = root.1.map_or(&of_tree, Image::config);
    let image = Lower::open(root.0, &Default::default()).map(View::of).map_err(io_error);
    let image = image.map_err(failed_to("open the image"))?;
    crate::devices::mount_in_image(manifest, |path| {
        image.resolve(path.as_os_str().as_bytes()).is_ok()
    });
    follow_links(manifest, &image);
    let changed = root.2.map(View::open).transpose()?;
    let home = set_user(manifest, &defaults, config, changed.as_ref().unwrap_or(&image))?;
    let texts = [&config.entrypoint, &config.cmd, &config.env].into_iter().flatten();
    if texts.chain([&config.working_directory, &home]).any(|text| text.contains('\0')) {
        return Err(Error::Image("the image's config or its user's home holds a NUL".into()));
    }
    set_environment(manifest, config, &home)?;
    if !defaults.has_start_dir {
        manifest.fs.start_dir.value = clean(&Path::new("/").join(&config.working_directory));
    }
    if manifest.entrypoint.value.as_os_str().is_empty() {
        set_program(manifest, defaults.entrypoint, config, arguments)?;
    }
    Ok(())
}

/// Moves each mount, with those in it, to where the image's links lead, as from `/var/run` to `/run`.
/// The links that a guest has left in a store have no say.
fn follow_links(manifest: &mut Manifest, image: &View) {
    let points: HashSet<_> = manifest.fs.mounts.iter().map(|mount| mount.path.clone()).collect();
    for Mount { path, .. } in &mut manifest.fs.mounts {
        let outermost = path.ancestors().filter(|&above| points.contains(above)).last();
        let moved = outermost.unwrap_or(path).ancestors().find_map(|known| {
            let found = image.resolve(known.as_os_str().as_bytes()).ok()?;
            Some(clean(&Path::new("/").join(as_path(&found)).join(path.strip_prefix(known).ok()?)))
        });
        *path = moved.filter(|moved| moved.parent().is_some()).unwrap_or_else(|| path.clone());
    }
}

/// One of the guest's account files, from the image or from the host's file that is mounted there.
/// A missing one is empty.
fn read_accounts(manifest: &Manifest, view: &View, path: &str) -> Result<String> {
    let mount = manifest.fs.mount_of(path.as_ref());
    let opened = match (&mount.kind, manifest.fs.host_path_of(path.as_ref())) {
        (MountKind::Chroot { .. }, Some(host)) => {
            // The guest may have left a link or a FIFO in a directory that it can write.
            let links = if mount.path == Path::new(path) { 0 } else { libc::O_NOFOLLOW };
            File::options().read(true).custom_flags(links | libc::O_NONBLOCK).open(host)
        }
        _ => view.resolve(path.as_bytes()).and_then(|path| view.open_file(&path)),
    };
    let mut bytes = Vec::with_capacity(8 << 10);
    match opened.and_then(|file| file.take(LONGEST_ACCOUNTS + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 > LONGEST_ACCOUNTS => {
            let limit = format!("it is over the limit of {} MiB", LONGEST_ACCOUNTS >> 20);
            Err(cannot("read the image's", path.as_ref(), io::Error::other(limit)))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(cannot("read the image's", path.as_ref(), error))
        }
        _ => Ok(String::from_utf8_lossy(&bytes).into()),
    }
}

/// Gives the user's home.
fn set_user(
    manifest: &mut Manifest,
    defaults: &ImageDefaults,
    config: &Config,
    view: &View,
) -> Result<String> {
    let mut who = defaults.user.as_ref().unwrap_or(&config.user).clone();
    if defaults.has_gid {
        who = format!("{}:{}", who.split(':').next().unwrap_or_default(), manifest.gid);
    }
    let read = |path| read_accounts(manifest, view, path);
    let account = accounts::find(&who, &read("/etc/passwd")?, &read("/etc/group")?)
        .map_err(|problem| Error::Image(format!("cannot run as {who:?}: {problem}")))?;
    (manifest.uid, manifest.gid, manifest.groups) = (account.uid, account.gid, account.groups);
    Ok(account.home)
}

/// What the manifest gives by name goes before the image's variables. Those go before the rest of
/// the host's, whose `PATH` and `HOME` mean nothing here.
fn set_environment(manifest: &mut Manifest, config: &Config, home: &str) -> Result<()> {
    let takes_all = manifest.env.outer == OuterEnv::Host;
    if takes_all {
        manifest.env.outer = OuterEnv::Filtered;
    }
    let given = manifest.environment(&host_environment())?;
    if takes_all {
        manifest.env.outer = OuterEnv::Host;
    }
    let mut names: HashSet<_> =
        given.iter().filter_map(|entry| entry.split(|&byte| byte == b'=').next()).collect();
    // Of two with one name, the later holds.
    let images = config.env.iter().filter_map(|entry| entry.split_once('='));
    let all = [("PATH", DEFAULT_PATH), ("HOME", home)].into_iter().chain(images).rev();
    let new = all.filter(|(name, _)| !name.is_empty() && names.insert(name.as_bytes()));
    let new: Vec<_> = new.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    manifest.env.values.splice(..0, new.into_iter().rev());
    Ok(())
}

/// Arguments take the place of the image's command, and another entrypoint drops that too.
fn set_program(
    manifest: &mut Manifest,
    entrypoint: Option<Vec<Vec<u8>>>,
    config: &Config,
    arguments: &mut Vec<Vec<u8>>,
) -> Result<()> {
    let bytes = |words: &[String]| Vec::from_iter(words.iter().map(|word| word.clone().into()));
    let mut argv = manifest.argv(arguments)?;
    if matches!(manifest.argv.value, Argv::Entrypoint | Argv::CommandLine) {
        let takes_default = arguments.is_empty() && entrypoint.is_none();
        argv = entrypoint.unwrap_or_else(|| bytes(&config.entrypoint));
        // Docker's builder writes this for an entrypoint that has been cleared.
        if argv == [b""] {
            argv.clear();
        }
        argv.append(&mut if takes_default {
            bytes(&config.cmd)
        } else {
            std::mem::take(arguments)
        });
        manifest.argv.value = Argv::Fixed(argv.clone());
    }
    let program = argv.first().filter(|program| !program.is_empty()).ok_or_else(|| {
        Error::Image("the image names no command; give one, as in -- /bin/sh".into())
    })?;
    manifest.entrypoint.value = as_path(program).into();
    Ok(())
}
