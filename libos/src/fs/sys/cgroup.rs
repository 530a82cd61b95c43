//! `/sys/fs/cgroup`: the instance's limits, as a container's cgroup shows them.

use alloc::string::ToString;
use core::sync::atomic::Ordering::Relaxed;

use crate::base::prelude::*;
use crate::fs::kernfs::Item;
use crate::process::Task;
use crate::vfs::MountInfo;

/// `/proc/cgroups`. No controller has a hierarchy of version 1.
pub(crate) const CONTROLLERS: &str = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n\
    cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n";

const PLAIN: &str = "cgroup.controllers cgroup.procs cgroup.subtree_control";
const LIMITED: &str = "cgroup.controllers cgroup.procs cgroup.subtree_control cpu.max cpu.stat \
    cpu.weight memory.current memory.high memory.low memory.max memory.stat memory.swap.current \
    memory.swap.max pids.current pids.max";

pub(super) fn mount() -> Option<MountInfo> {
    Some(MountInfo { path: b"fs/cgroup", is_noexec: true, ..MountInfo::new("cgroup2") })
}

fn or_max(limit: Option<impl Into<u64>>) -> String {
    limit.map_or("max".into(), |limit| limit.into().to_string())
}

pub(super) fn find<'a>(task: &'a Task, names: &[&str]) -> Result<Item<'a>> {
    const PERIOD_MICROSECONDS: u32 = 100_000;
    let (config, registry) = (task.config(), task.registry());
    let has_limits =
        config.max_memory.is_some() || config.max_millicpus.or(config.max_processes).is_some();
    let (files, memory) =
        (if has_limits { LIMITED } else { PLAIN }, registry.board.memory_used.load(Relaxed));
    let line = match *names {
        [] => return Ok(Item::directory_of(files)),
        [name] if !files.split(' ').any(|file| file == name) => return Err(ENOENT),
        ["cgroup.controllers"] => if has_limits { "cpu memory pids" } else { "" }.into(),
        ["cgroup.procs"] => {
            Vec::from_iter(registry.members().map(|it| it.pid.to_string())).join("\n")
        }
        ["cgroup.subtree_control"] => String::new(),
        ["cpu.max"] => {
            let quota = config.max_millicpus.map(|share| share * (PERIOD_MICROSECONDS / 1000));
            format!("{} {PERIOD_MICROSECONDS}", or_max(quota))
        }
        ["cpu.stat"] => format!("usage_usec {}", registry.board.cpu_used.load(Relaxed)),
        ["cpu.weight"] => "100".into(),
        ["memory.current"] => memory.to_string(),
        ["memory.high"] => "max".into(),
        ["memory.low" | "memory.swap.current"] => "0".into(),
        ["memory.max"] => or_max(config.max_memory),
        ["memory.stat"] => format!("anon {memory}\nfile 0\ninactive_file 0\nactive_file 0"),
        ["memory.swap.max"] => or_max(config.max_memory.and(Some(0_u64))),
        ["pids.current"] => registry.task_count(true).to_string(),
        ["pids.max"] => or_max(config.max_processes),
        _ => return Err(ENOENT),
    };
    Ok(Item::text(|| Ok(line + "\n")))
}
