//! Turns a manifest into the LibOS's configuration.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use sedge_libos::config::{self, Config, Entrypoint, MountSpec};
use sedge_manifest::path::quote;
use sedge_manifest::{Diagnostic, ForkMemory, LogLevel, Manifest, MockSyscall, Mount};

use super::options::{LogFormat, Options};
use super::overlays::Overlays;
use super::{file_policy, limits, resolver};
use crate::error::{Error, Result, failed_to};
use crate::guest_tree::mark_covered;
use crate::host::path_bytes;
use crate::instance::InstanceDirectory;

/// What the first program is given.
#[derive(Default)]
pub struct Program {
    pub argv: Vec<Vec<u8>>,
    /// As `NAME=value` strings.
    pub env: Vec<Vec<u8>>,
}

pub fn build(
    manifest: &Manifest,
    options: &Options,
    program: Program,
    overlays: &Overlays,
    directory: &mut InstanceDirectory,
) -> Result<(Config, Entrypoint)> {
    let trace = options.trace.as_deref().map(str::parse::<sedge_libos::Selection>).transpose();
    let mut passing_key = [0; _];
    getrandom(&mut passing_key, GetRandomFlags::empty()).map_err(failed_to("draw a key"))?;
    let config = Config {
        mounts: mounts(manifest, options, overlays, directory)?,
        uid: manifest.uid,
        gid: manifest.gid,
        groups: manifest.groups.clone(),
        host_uid: rustix::process::geteuid().as_raw(),
        host_gid: rustix::process::getegid().as_raw(),
        host_groups: host_groups(),
        has_unmapped_owners: false,
        has_nosymfollow_sources: false,
        has_own_network: manifest.sedge.net == sedge_manifest::Net::None,
        loopback: None,
        published: manifest
            .sedge
            .publish
            .iter()
            .map(|it| (it.host.port(), it.guest_port))
            .collect(),
        logs_lookups: options.logs_lookups,
        as_pid_1: manifest.sedge.as_pid_1,
        hostname: resolver::hostname(manifest),
        instance_id: directory.id,
        passing_key,
        log_level: match manifest.log_level {
            LogLevel::None => config::LogLevel::None,
            LogLevel::Error => config::LogLevel::Error,
            LogLevel::Warning => config::LogLevel::Warning,
            LogLevel::Debug => config::LogLevel::Debug,
            LogLevel::Trace => config::LogLevel::Trace,
        },
        log_format: match options.log_format {
            LogFormat::Text => config::LogFormat::Text,
            LogFormat::Json => config::LogFormat::Json,
        },
        trace: trace.map_err(|error| Error::TraceSelector(error.to_string()))?.unwrap_or_default(),
        randomize_addresses: !manifest.disable_aslr,
        patch_syscalls: !is_set("SEDGE_NO_PATCH"),
        fork_in_place: !is_set("SEDGE_NO_FAST_FORK"),
        fork_memory: match manifest.sedge.fork_memory {
            ForkMemory::Cow => config::ForkMemory::CopyOnWrite,
            ForkMemory::Copy => config::ForkMemory::Copy,
        },
        allow_subprocesses: !manifest.sys.disallow_subprocesses,
        allow_flock: manifest.sys.enable_flock != Some(false),
        share_eventfds: manifest.sys.allow_eventfd != Some(false),
        allow_unlisted_files: manifest.file_policy.as_ref().is_some_and(|it| it.allow_all_but_log),
        keys: file_policy::keys(manifest),
        max_processes: manifest.sedge.limits.processes,
        max_memory: manifest.sedge.limits.memory,
        max_millicpus: manifest.sedge.limits.millicpus,
        shows_shared_memory: manifest.sedge.limits.memory.is_some(),
        max_brk: manifest.sys.brk_max_size,
        mocked_syscalls: manifest.sys.mock_syscalls.iter().map(mock).collect::<Result<_, _>>()?,
        allowed_ioctls: manifest.sys.allowed_ioctls.clone(),
        devices: crate::devices::find(manifest).map_err(Error::Manifest)?,
        allow_perf_events: manifest.sedge.allow_perf_events,
        share_random_state: manifest.sedge.share_random_state,
        container: options.container.as_ref().map(|container| Box::new(container.config())),
    };
    let entrypoint = Entrypoint {
        path: path_bytes(&manifest.entrypoint.value),
        arguments: program.argv,
        environment: program.env,
        directory: path_bytes(&manifest.fs.start_dir.value),
        searches_path: manifest.searches_path,
        is_in_image: manifest.fs.root.is_image(),
        open_files: open_files(manifest),
        soft_limits: limits::for_guest(&config.mounts),
        setup: options.container.as_ref().map(|container| container.process.clone()),
    };
    Ok((config, entrypoint))
}

fn host_groups() -> Vec<u32> {
    let all = rustix::process::getgroups().unwrap_or_default().into_iter();
    all.filter(|&group| group != rustix::process::getegid()).map(|group| group.as_raw()).collect()
}

/// For the switches that turn a short cut off, and change nothing but speed.
fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

fn mock(call: &MockSyscall) -> Result<(u64, i64), Diagnostic> {
    let known = sedge_libos::syscalls().find(|known| known.name == call.name.value);
    known.map(|known| (known.number, call.result)).ok_or_else(|| {
        let message = format!("Linux has no syscall named {:?}", call.name.value);
        Diagnostic::error(
            &call.name.location,
            "sys.debug__mock_syscalls",
            message,
            "use a name that `sedge syscalls` lists",
        )
    })
}

/// The root, the built-in mounts, and then the manifest's others and what its keys add.
fn mounts(
    manifest: &Manifest,
    options: &Options,
    overlays: &Overlays,
    directory: &mut InstanceDirectory,
) -> Result<Vec<MountSpec>> {
    let tmpfs = |directory: &InstanceDirectory, path: &Path, index| {
        let source = directory.make_tmpfs(index)?;
        Ok::<_, Error>(MountSpec::tmpfs(path_bytes(path), path_bytes(&source)))
    };
    let (mut specs, mut mistakes) = (Vec::new(), Vec::new());
    for (index, mount) in manifest.fs.all_mounts().enumerate() {
        let spec = match overlays.spec(index, mount, directory)?.ok_or_else(|| host_source(mount)) {
            Ok(overlay) => overlay,
            Err(Ok(Some(source))) => file_policy::mount_of(manifest, mount, source),
            Err(Ok(None)) => tmpfs(directory, &mount.path, specs.len())?,
            Err(Err(mistake)) => {
                mistakes.push(mistake);
                continue;
            }
        };
        specs.push(MountSpec { read_only: mount.read_only, immutable: mount.immutable, ..spec });
        if specs.len() == 1 && options.container.is_none() {
            specs.extend(
                ["proc", "dev", "sys"].map(|it| MountSpec::new(format!("/{it}"), it, None)),
            );
            if manifest.fs.mount_of("/dev/shm".as_ref()) == &manifest.fs.root {
                specs.push(tmpfs(directory, "/dev/shm".as_ref(), specs.len())?);
            }
        }
    }
    if !mistakes.is_empty() {
        return Err(Error::Manifest(mistakes));
    }
    options.container.iter().for_each(|container| container.add_kernel_mounts(&mut specs));
    specs.extend(file_policy::install_policy(manifest, &specs, directory)?);
    specs.extend(resolver::mount(manifest, directory, specs.len())?);
    specs.extend(resolver::mounts_in_image(manifest, directory, specs.len())?);
    specs.extend(resolver::mount_for_gateway(manifest, directory, specs.len())?);
    mark_covered(&mut specs);
    Ok(specs)
}

/// `None` for a mount that has no source on the host.
fn host_source(mount: &Mount) -> Result<Option<Vec<u8>>, Diagnostic> {
    let key = if mount.path == Path::new("/") { "fs.root" } else { "fs.mounts" };
    let mistake = |message, fix: &str| Diagnostic::error(&mount.location, key, message, fix);
    file_policy::prepare_encrypted(mount).map_err(|(message, fix)| mistake(message, fix))?;
    let resolve = |source: &Path| match source.canonicalize() {
        Ok(path) if key == "fs.root" && !path.is_dir() => Err(mistake(
            format!("{} is not a directory", quote(source)),
            "give the root a directory",
        )),
        Ok(path) => Ok(path.into_os_string().into_vec()),
        Err(error) => Err(mistake(
            format!("cannot mount the host's {}: {error}", quote(source)),
            &sedge_manifest::missing_path_fix(source),
        )),
    };
    mount.source().map(resolve).transpose()
}

/// The guest's soft and hard `RLIMIT_NOFILE`.
fn open_files(manifest: &Manifest) -> (u64, u64) {
    const LINUX_MAXIMUM: u64 = 1 << 30;
    let host = getrlimit(Resource::Nofile);
    // Sedge's own fds count against the host's limit: one for each step to a mount, and a few more.
    let overlays = manifest.fs.all_mounts().filter(|mount| mount.is_overlay()).count();
    let own = 64 + 4 * (manifest.fs.mounts.len() + overlays) as u64;
    let hard = host
        .maximum
        .map_or(LINUX_MAXIMUM, |maximum| maximum - own.min(maximum / 2))
        .min(manifest.sedge.limits.open_files.map_or(LINUX_MAXIMUM, u64::from));
    (
        manifest
            .sys
            .fds_limit
            .map(u64::from)
            .or(limits::lift().open_files)
            .unwrap_or(hard)
            .min(hard),
        hard,
    )
}

/// Sets the first process's host limits. The LibOS holds the guest to its own limit on fds.
/// Gives the host's, which a restore sets itself once it has built the processes.
pub fn apply_limits(manifest: &Manifest, config: &Config, restores: bool) -> Result<u64> {
    /// The host fds that the LibOS holds, besides one for each directory on the way to a mount.
    const OWN_FDS: usize = 64;
    let limits = &manifest.sedge.limits;
    let capped = |limit: Option<u64>, resource| {
        [limit, getrlimit(resource).maximum].into_iter().flatten().min()
    };
    // The LibOS writes the guest's core files. The host's would be of Sedge.
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })
        .map_err(failed_to("turn off the host's core files"))?;
    let anchors = config.mounts.iter().flat_map(|mount| &mount.path).filter(|&&byte| byte == b'/');
    let overlays = config.mounts.iter().filter(|mount| mount.lower.is_some()).count();
    let reserve = (OWN_FDS + anchors.count() + 4 * overlays) as u64;
    let open_files =
        capped(limits.open_files.map(|limit| u64::from(limit) + reserve), Resource::Nofile);
    let maximum = if restores { capped(None, Resource::Nofile) } else { open_files };
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_err(failed_to("raise the limit on open files"))?;
    if config.devices.classes().any(|class| class.locks_memory) {
        // It stands in for root's CAP_IPC_LOCK, which the wall takes away. Others cannot raise it.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    }
    if let Some(size) = manifest.sys.stack_size {
        let limit = Rlimit { current: Some(size), ..getrlimit(Resource::Stack) };
        setrlimit(Resource::Stack, limit)
            .map_err(failed_to("set sys.stack.size within the host's hard limit"))?;
    }
    Ok(open_files.unwrap_or(u64::MAX))
}
