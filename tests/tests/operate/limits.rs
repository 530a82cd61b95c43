//! The limits of a whole instance, held by the supervisor or by a cgroup.

use anyhow::Result;
use sedge_tests::not_judged;
use serde_json::{Value, json};

use crate::scene::{HOSTS, Scene, assert_has};

const KINDS: [&str; 9] =
    ["private", "shared", "segment", "tmpfs", "nameless", "memfd", "stacks", "children", "late"];

fn with_hog() -> Result<Scene> {
    let scene = Scene::new()?;
    scene.stage.compile("hog", include_str!("hog.c")).map(|()| scene)
}

/// Gives the report.
fn hog(scene: &Scene, without: &str, options: &str, kind: &str) -> Result<Value> {
    scene.run(without, &format!("$box --ro . --report end {options} ./hog {kind} || true"))?;
    scene.json("end")
}

#[test]
fn each_kind_of_memory_counts() -> Result<()> {
    let scene = with_hog()?;
    for (without, kind) in HOSTS.into_iter().flat_map(|host| KINDS.map(|kind| (host, kind))) {
        let report = hog(&scene, without, "--memory 200M --timeout 60", kind)?;
        assert_eq!(report["reason"], "memory", "{kind} without {without:?}: {report}");
        assert!(report["peak_memory_bytes"].as_u64() >= Some(200 << 20), "{kind}: {report}");
    }
    Ok(())
}

#[test]
fn what_processes_share_or_have_freed_counts_once() -> Result<()> {
    let scene = with_hog()?;
    for kind in ["cousins", "relay"] {
        let report = hog(&scene, "", "--memory 200M", kind)?;
        assert_eq!(json!([report["status"], report["limits_reached"]]), json!([0, []]), "{report}");
    }
    Ok(())
}

#[test]
fn a_fork_bomb_and_threads_get_no_more_than_their_count() -> Result<()> {
    let scene = with_hog()?;
    for without in HOSTS {
        let said = scene.run(
            without,
            "$box --ro . --processes 10 ./hog threads
            $box -d --name bomb --ro . --report end --processes 30 ./hog bomb >/dev/null
            is_full() { [ $(sedge ps bomb | grep -c hog) = 30 ]; }; await is_full; sleep 0.3; is_full
            sedge enter bomb true 2>/dev/null || echo $?; sedge stop -t 0 bomb",
        )?;
        assert_eq!(said, "9 125", "{without}");
        let report = scene.json("end")?;
        assert_eq!(report["limits_reached"], json!(["processes"]), "{report}");
        assert!(report["refused"]["processes"].as_u64() > Some(0), "{report}");
    }
    Ok(())
}

/// A loaded machine only makes the share smaller.
#[test]
fn busy_loops_get_their_share_of_time() -> Result<()> {
    let scene = with_hog()?;
    for without in HOSTS {
        let report = hog(&scene, without, "--cpus 0.2", "spin")?;
        let [used, passed] = ["cpu_seconds", "wall_seconds"].map(|it| report[it].as_f64().unwrap());
        assert!(report["status"] == 0 && used >= 0.6 && used < 0.4 * passed, "{report}");
    }
    Ok(())
}

#[test]
fn an_overlay_is_held_to_its_size() -> Result<()> {
    let scene = Scene::new()?;
    let said = scene.run(
        "",
        "mkdir tree; head -c 30M /dev/zero >tree/lower
        limited() { $box --cow tree --overlay-size 20M --report end sh -c \"$1\" 2>&1; }
        limited \"head -c 10M $PWD/tree/lower >$PWD/tree/new\"
        limited \"head -c 40M /dev/zero >$PWD/tree/new; sleep 600\" || ls tree",
    )?;
    assert_has(&said, "overlay_size");
    assert!(said.ends_with(" lower") && scene.json("end")?["reason"] == "overlay_size", "{said}");
    Ok(())
}

#[test]
fn a_guest_sees_its_limits() -> Result<()> {
    let said = Scene::new()?.run(
        "",
        "$box -m 256M --cpus 0.5 --processes 40 sh -c 'cd /sys/fs/cgroup; cat memory.max cpu.max pids.max
            grep MemTotal /proc/meminfo; nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo
            getconf _PHYS_PAGES'",
    )?;
    assert_eq!(said, "268435456 50000 100000 40 MemTotal: 262144 kB 1 1 1 65536");
    Ok(())
}

/// `tests/vm/run` gives its user a cgroup, as systemd does.
#[test]
fn a_cgroup_holds_the_limits_where_the_user_can_make_one() -> Result<()> {
    let scene = Scene::new()?;
    let base = "base=/sys/fs/cgroup$(dirname $(sed -n 's/^0:://p' /proc/self/cgroup))";
    let is_delegated =
        "[ -w $base/cgroup.procs ]; grep -q 'cpu.*memory.*pids' $base/cgroup.subtree_control";
    if scene.run("", &format!("{base}; {is_delegated}")).is_err() {
        not_judged("this user has no cgroup with controllers");
        return Ok(());
    }
    let said = scene.run(
        "",
        &format!(
            "{base}; id=$($box -d --report end -m 64M --cpus 0.8 --processes 20 sleep 600)
            (cd $base/sedge-$id; cat memory.max cpu.max pids.max)
            sedge enter $id -- dd if=/dev/zero of=/tmp/file bs=1M count=200 || echo $?
            sedge wait $id || [ -e $base/sedge-$id ] || echo removed"
        ),
    )?;
    assert_eq!(said, "67108864 80000 100000 28 137 removed");
    let report = scene.json("end")?;
    assert_eq!(json!([report["reason"], report["peak_memory_bytes"]]), json!(["memory", 64 << 20]));
    Ok(())
}
