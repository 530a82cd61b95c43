//! `linux.resources`, as the values of a cgroup's files. The rules for devices are apart.

use anyhow::{Result, bail, ensure};

use crate::spec::Resources;

/// The init, the front, the supervisor, the reaper and the usher.
const OWN_PROCESSES: i64 = 5;

pub struct Setting {
    /// Below `linux.resources`.
    pub key: &'static str,
    /// Its name begins with that of its controller.
    pub file: String,
    pub value: String,
}

#[derive(Default)]
struct List(Vec<Setting>);

impl List {
    fn text(&mut self, key: &'static str, file: &str, value: impl ToString) {
        let setting = Setting { key, file: file.into(), value: value.to_string() };
        self.0.extend(Some(setting).filter(|it| !it.value.is_empty()));
    }

    fn number(&mut self, key: &'static str, file: &str, value: i64) {
        if value != 0 {
            self.text(key, file, value);
        }
    }

    /// For the files that spell no limit as `max`.
    fn limit(&mut self, key: &'static str, file: &str, value: i64) {
        if value < 0 { self.text(key, file, "max") } else { self.number(key, file, value) }
    }
}

/// `cpu_max` is what that file of version 2 holds now, if the cgroup has it.
pub fn of(resources: &Resources, is_unified: bool, cpu_max: &str) -> Result<Vec<Setting>> {
    let Resources { cpu, pids, block_io: io, .. } = resources;
    ensure!(
        !(1..=OWN_PROCESSES).contains(&pids.limit),
        "linux.resources.pids.limit cannot be honoured: {OWN_PROCESSES} processes of Sedge's count towards it"
    );
    let mut list = List::default();
    list.limit("pids.limit", "pids.max", pids.limit);
    list.text("cpu.cpus", "cpuset.cpus", &cpu.cpus);
    list.text("cpu.mems", "cpuset.mems", &cpu.mems);
    if is_unified {
        version_2(resources, cpu_max, &mut list)?
    } else {
        version_1(resources, &mut list)?
    }
    list.number("cpu.idle", "cpu.idle", cpu.idle);
    let throttles = [
        ("blockIO.throttleReadBpsDevice", "read_bps", "rbps", &io.throttle_read_bps_device),
        ("blockIO.throttleWriteBpsDevice", "write_bps", "wbps", &io.throttle_write_bps_device),
        ("blockIO.throttleReadIOPSDevice", "read_iops", "riops", &io.throttle_read_iops_device),
        ("blockIO.throttleWriteIOPSDevice", "write_iops", "wiops", &io.throttle_write_iops_device),
    ];
    for (key, old, new, devices) in throttles {
        for it in devices {
            let device = format!("{}:{}", it.major, it.minor);
            match (is_unified, it.rate) {
                (true, 0) => list.text(key, "io.max", format!("{device} {new}=max")),
                (true, rate) => list.text(key, "io.max", format!("{device} {new}={rate}")),
                (false, rate) => list.text(
                    key,
                    &format!("blkio.throttle.{old}_device"),
                    format!("{device} {rate}"),
                ),
            }
        }
    }
    for it in &resources.hugepage_limits {
        let ending = if is_unified { "max" } else { "limit_in_bytes" };
        list.text("hugepageLimits", &format!("hugetlb.{}.{ending}", it.page_size), it.limit);
    }
    for (device, it) in &resources.rdma {
        let counts = [("hca_handle", it.hca_handles), ("hca_object", it.hca_objects)];
        let words =
            counts.iter().filter_map(|(name, count)| Some(format!(" {name}={}", (*count)?)));
        list.text("rdma", "rdma.max", device.clone() + &String::from_iter(words));
    }
    if let Some(bad) = list.0.iter().find(|it| it.file.contains('/') || it.file.starts_with('.')) {
        bail!("linux.resources.{}: a cgroup has no file {:?}", bad.key, bad.file);
    }
    Ok(list.0)
}

fn version_1(resources: &Resources, list: &mut List) -> Result<()> {
    let Resources { memory, cpu, block_io: io, network, unified, .. } = resources;
    ensure!(unified.is_empty(), "linux.resources.unified needs cgroup v2");
    list.number("memory.limit", "memory.limit_in_bytes", memory.limit);
    list.number("memory.swap", "memory.memsw.limit_in_bytes", memory.swap);
    list.number("memory.reservation", "memory.soft_limit_in_bytes", memory.reservation);
    list.number("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", memory.kernel_tcp);
    list.number("memory.disableOOMKiller", "memory.oom_control", memory.disable_oom_killer.into());
    if let Some(swappiness) = memory.swappiness.filter(|&it| it != u64::MAX) {
        list.text("memory.swappiness", "memory.swappiness", swappiness);
    }
    list.number("cpu.shares", "cpu.shares", cpu.shares);
    list.number("cpu.period", "cpu.cfs_period_us", cpu.period);
    list.number("cpu.quota", "cpu.cfs_quota_us", cpu.quota);
    list.number("cpu.burst", "cpu.cfs_burst_us", cpu.burst);
    list.number("cpu.realtimePeriod", "cpu.rt_period_us", cpu.realtime_period);
    list.number("cpu.realtimeRuntime", "cpu.rt_runtime_us", cpu.realtime_runtime);
    list.number("blockIO.weight", "blkio.bfq.weight", io.weight);
    for it in io.weight_device.iter().filter(|it| it.weight != 0) {
        let value = format!("{}:{} {}", it.major, it.minor, it.weight);
        list.text("blockIO.weightDevice", "blkio.bfq.weight_device", value);
    }
    list.number("network.classID", "net_cls.classid", network.class_id);
    for it in &network.priorities {
        list.text(
            "network.priorities",
            "net_prio.ifpriomap",
            format!("{} {}", it.name, it.priority),
        );
    }
    Ok(())
}

fn version_2(resources: &Resources, cpu_max: &str, list: &mut List) -> Result<()> {
    let Resources { memory, cpu, block_io: io, network, unified, .. } = resources;
    let old = [
        ("memory.kernelTCP", memory.kernel_tcp > 0),
        ("memory.swappiness", memory.swappiness.is_some_and(|it| it != u64::MAX)),
        ("memory.disableOOMKiller", memory.disable_oom_killer),
        ("cpu.realtimePeriod", cpu.realtime_period != 0),
        ("cpu.realtimeRuntime", cpu.realtime_runtime != 0),
        ("network", network.class_id != 0 || !network.priorities.is_empty()),
    ];
    if let Some((key, _)) = old.iter().find(|it| it.1) {
        bail!("linux.resources.{key} cannot be honoured: it needs cgroup v1");
    }
    list.limit("memory.limit", "memory.max", memory.limit);
    list.limit("memory.reservation", "memory.low", memory.reservation);
    if memory.swap > 0 {
        ensure!(
            (1..=memory.swap).contains(&memory.limit),
            "linux.resources.memory.swap needs a limit on memory that is no higher"
        );
        list.text("memory.swap", "memory.swap.max", memory.swap - memory.limit);
    } else {
        list.limit("memory.swap", "memory.swap.max", memory.swap);
    }
    // The ranges of version 1 are stretched over 1 to 10,000, as by runc.
    let weight = |value: i64, least: i64, most: i64| match value {
        0 => 0,
        _ => 1 + (value.clamp(least, most) - least) * 9999 / (most - least),
    };
    list.number("cpu.shares", "cpu.weight", weight(cpu.shares, 2, 262_144));
    if cpu.quota != 0 || cpu.period != 0 {
        // One file holds both, and an update may give only one.
        let (old_quota, old_period) = cpu_max.trim().split_once(' ').unwrap_or(("max", "100000"));
        let quota = match cpu.quota {
            0 => old_quota.into(),
            ..0 => "max".into(),
            quota => quota.to_string(),
        };
        let period = if cpu.period > 0 { cpu.period.to_string() } else { old_period.into() };
        list.text("cpu.quota", "cpu.max", format!("{quota} {period}"));
    }
    list.number("cpu.burst", "cpu.max.burst", cpu.burst);
    list.number("blockIO.weight", "io.weight", weight(io.weight, 10, 1000));
    for it in io.weight_device.iter().filter(|it| it.weight != 0) {
        let value = format!("{}:{} {}", it.major, it.minor, weight(it.weight, 10, 1000));
        list.text("blockIO.weightDevice", "io.weight", value);
    }
    for (file, lines) in unified {
        lines.lines().for_each(|line| list.text("unified", file, line));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    fn settings(json: &str, is_unified: bool) -> String {
        match super::of(&serde_json::from_str(json).unwrap(), is_unified, "20000 50000\n") {
            Ok(all) => all.iter().map(|it| format!("{}={};", it.file, it.value)).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_version_has_its_own_files_and_units() {
        let json = r#"{"memory": {"limit": 10, "swap": 30}, "cpu": {"shares": 1024}, "pids": {"limit": -1}}"#;
        assert_eq!(
            settings(json, false),
            "pids.max=max;memory.limit_in_bytes=10;memory.memsw.limit_in_bytes=30;cpu.shares=1024;"
        );
        assert_eq!(
            settings(json, true),
            "pids.max=max;memory.max=10;memory.swap.max=20;cpu.weight=39;"
        );
    }

    #[test]
    fn a_quota_or_a_period_alone_leaves_the_other() {
        assert_eq!(settings(r#"{"cpu": {"quota": 30000}}"#, true), "cpu.max=30000 50000;");
        assert_eq!(settings(r#"{"cpu": {"quota": -1}}"#, true), "cpu.max=max 50000;");
        assert_eq!(settings(r#"{"cpu": {"period": 40000}}"#, true), "cpu.max=20000 40000;");
    }

    #[test]
    fn no_name_leads_out_of_the_cgroup() {
        assert!(settings(r#"{"unified": {"../pids.max": "1"}}"#, true).contains("has no file"));
    }
}
