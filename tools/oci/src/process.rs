//! `process`, as the LibOS takes it.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sedge_libos::config::{CapabilitySets, Setup};

use crate::seccomp;
use crate::spec::{Process, Spec};

/// In the order of their numbers.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID \
    SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER \
    SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE \
    SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN \
    SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

const LIMITS: [(&str, Resource); 16] = [
    ("RLIMIT_AS", Resource::As),
    ("RLIMIT_CORE", Resource::Core),
    ("RLIMIT_CPU", Resource::Cpu),
    ("RLIMIT_DATA", Resource::Data),
    ("RLIMIT_FSIZE", Resource::Fsize),
    ("RLIMIT_LOCKS", Resource::Locks),
    ("RLIMIT_MEMLOCK", Resource::Memlock),
    ("RLIMIT_MSGQUEUE", Resource::Msgqueue),
    ("RLIMIT_NICE", Resource::Nice),
    ("RLIMIT_NOFILE", Resource::Nofile),
    ("RLIMIT_NPROC", Resource::Nproc),
    ("RLIMIT_RSS", Resource::Rss),
    ("RLIMIT_RTPRIO", Resource::Rtprio),
    ("RLIMIT_RTTIME", Resource::Rttime),
    ("RLIMIT_SIGPENDING", Resource::Sigpending),
    ("RLIMIT_STACK", Resource::Stack),
];

pub fn capability_names() -> impl Iterator<Item = String> {
    CAPABILITIES.split(' ').map(|name| format!("CAP_{name}"))
}

fn capability_set(names: &[String]) -> Result<u64> {
    names.iter().try_fold(0, |set, name| {
        let number = capability_names().position(|known| known == *name);
        Ok(set
            | 1 << number
                .with_context(|| format!("process.capabilities: Linux has no {name:?}"))?)
    })
}

fn resource(name: &str) -> Result<Resource> {
    let known = LIMITS.iter().find(|known| known.0 == name).map(|known| known.1);
    known.with_context(|| format!("process.rlimits: Linux has no {name:?}"))
}

/// Checks `process`, which is to run in the container of `spec`.
pub fn setup(process: &Process, spec: &Spec) -> Result<Setup> {
    let Process { user, args, env, cwd, rlimits, .. } = process;
    ensure!(args.first().is_some_and(|it| !it.is_empty()), "process.args names no program");
    ensure!(cwd.is_absolute(), "process.cwd: {cwd:?} is not an absolute path");
    if let Some(bad) = env.iter().find(|it| it.find('=').is_none_or(|at| at == 0)) {
        bail!("process.env: {bad:?} is not NAME=VALUE");
    }
    let mut ids = [&user.uid, &user.gid].into_iter().chain(&user.additional_gids);
    ensure!(ids.all(|&id| id != u32::MAX), "process.user: {} is no id", u32::MAX);
    let mut limits = Vec::<(u32, u64, u64)>::new();
    for limit in rlimits {
        let (name, number) = (&limit.kind, resource(&limit.kind)? as u32);
        ensure!(limit.soft <= limit.hard, "process.rlimits: the soft {name} is above the hard one");
        ensure!(limits.iter().all(|it| it.0 != number), "process.rlimits has {name} twice");
        limits.push((number, limit.soft, limit.hard));
    }
    let first = spec.process.as_ref().and_then(|first| first.capabilities.as_ref());
    let sets = process.capabilities.as_ref().or(first).cloned().unwrap_or_default();
    let filter = spec.linux.seccomp.as_ref().map(seccomp::compile).transpose();
    let [bounding, effective, inheritable, permitted, ambient] =
        [&sets.bounding, &sets.effective, &sets.inheritable, &sets.permitted, &sets.ambient]
            .map(|it| capability_set(it));
    let (effective, inheritable, permitted) = (effective?, inheritable?, permitted?);
    ensure!(effective & !permitted == 0, "process.capabilities: an effective one is not permitted");
    // Linux knows no others, and runc's own example asks for more.
    let ambient = ambient? & inheritable & permitted;
    Ok(Setup {
        uid: user.uid,
        gid: user.gid,
        groups: user.additional_gids.clone(),
        umask: user.umask.unwrap_or(0o022),
        capabilities: CapabilitySets {
            bounding: bounding?,
            effective,
            inheritable,
            permitted,
            ambient,
        },
        no_new_privileges: process.no_new_privileges,
        limits,
        filter: filter.context("linux.seccomp")?,
    })
}

/// Its variables, each once. As under runc, `home` stands in for a missing `HOME`.
pub fn environment(process: &Process, home: impl FnOnce() -> String) -> Vec<(String, String)> {
    let mut all = Vec::<(String, String)>::new();
    for (name, value) in process.env.iter().filter_map(|entry| entry.split_once('=')) {
        match all.iter_mut().find(|earlier| earlier.0 == name) {
            Some(earlier) => earlier.1 = value.into(),
            None => all.push((name.into(), value.into())),
        }
    }
    all.retain(|(name, value)| name != "HOME" || !value.is_empty());
    if all.iter().all(|(name, _)| name != "HOME") {
        all.push(("HOME".into(), home()));
    }
    all
}

/// Gives the caller what its guests inherit from the host. The LibOS lowers limits for the guest
/// alone, so here they only rise.
pub fn prepare_host(process: &Process) -> Result<()> {
    /// For the fds that the LibOS holds besides the guest's.
    const OWN_FDS: u64 = 1024;
    for limit in &process.rlimits {
        let resource = resource(&limit.kind)?;
        let raise = |hard| match getrlimit(resource) {
            old if old.maximum.is_none_or(|old| old >= hard) => Ok(()),
            old => setrlimit(resource, Rlimit { maximum: Some(hard), ..old }),
        };
        raise(limit.hard).with_context(|| {
            format!("process.rlimits: cannot raise the hard {} to {}", limit.kind, limit.hard)
        })?;
        if resource == Resource::Nofile {
            let _ = raise(limit.hard.saturating_add(OWN_FDS));
        }
    }
    process.oom_score_adj.map_or(Ok(()), |score| {
        crate::host::set("/proc/self/oom_score_adj", score.to_string())
            .with_context(|| format!("process.oomScoreAdj: cannot set {score}"))
    })
}
