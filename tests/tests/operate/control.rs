//! Detaching, naming, entering and watching an instance, and what is told at its end.

use anyhow::Result;
use sedge_tests::workload::{CTRL_C, Terminal};
use serde_json::json;

use crate::scene::{HOSTS, Scene, assert_has};

#[test]
fn a_detached_instance_keeps_its_output_and_status() -> Result<()> {
    for without in HOSTS {
        let said = Scene::new()?.run(
            without,
            "id=$($box -d --name job -- sh -c 'echo one; until [ -e /tmp/go ]; do sleep 0.02; done; echo two >&2; exit 7')
            sedge ps job | grep -q ^$id
            $box -d --name job true 2>error || grep -c '\"job\"' error
            sedge rm job 2>/dev/null || echo running
            sedge logs -f job >followed &
            sedge enter job -- touch /tmp/go || true
            sedge wait job || echo $?; wait
            sedge wait $id || echo $?
            cat followed; sedge logs job; sedge ps -a | grep -o 'status 7, exit'
            sedge rm job; sedge logs job 2>/dev/null || echo $?; find run -mindepth 2",
        )?;
        assert_eq!(said, "1 running 7 7 one two one two status 7, exit 125", "{without}");
    }
    Ok(())
}

#[test]
fn the_caller_hears_why_a_detached_instance_has_not_started() -> Result<()> {
    let said = Scene::new()?.run(
        "",
        "printf 'libos.entrypoint = \"/missing\"\\nsedge.detach = true' >app.manifest
        sedge run app.manifest 2>&1 || echo status $?; find run -mindepth 2",
    )?;
    assert_has(&said, "/missing");
    assert!(said.ends_with("status 127"), "{said}");
    Ok(())
}

#[test]
fn a_visitor_is_one_more_process_of_the_instance() -> Result<()> {
    for without in HOSTS {
        let said = Scene::new()?.run(
            without,
            r#"echo secret >outside; export TOKEN=hunter2
            $box -d --name box -e KEPT=1 -w /tmp -- sh -c 'echo own >note; exec sleep 600' >/dev/null
            await sedge enter box -- grep -q sleep /proc/2/comm
            sedge enter -e ADDED=2 box -- sh -c 'cat note; echo $KEPT $ADDED ${TOKEN-none}'
            sedge enter box -- cat $PWD/outside 2>/dev/null || echo $?
            echo piped | sedge enter box -- cat; sedge enter box -- cat <outside >copy; cat copy
            sedge enter -u root -w /usr box -- sh -c 'id -u; pwd; kill -USR1 $$' || echo $?
            sedge enter box -- missing 2>/dev/null || echo $?
            sedge enter box -- kill 2 || true; sedge wait box || echo $?"#,
        )?;
        assert_eq!(said, "own 1 2 none 1 piped secret 0 /usr 138 127 143", "{without}");
    }
    Ok(())
}

#[test]
fn a_visitor_ends_with_its_caller_and_keeps_no_instance_alive() -> Result<()> {
    let said = Scene::new()?.run(
        "",
        "$box -d --name box sleep 600 >/dev/null
        has() { [ $(sedge ps box | grep -c tail) = $1 ]; }
        for signal in TERM KILL; do
            sedge enter box -- tail -f /dev/null & await has 1
            kill -$signal $!; wait $! || echo $?; await has 0
        done
        sedge enter box -- tail -f /dev/null & await has 1
        sedge enter box -- kill 2 || true; wait $! || echo $?; sedge wait box || echo $?",
    )?;
    assert_eq!(said, "143 137 137 143");
    Ok(())
}

#[test]
fn a_visitor_gets_a_terminal_if_its_caller_has_one() -> Result<()> {
    for without in HOSTS {
        let scene = Scene::new()?;
        let script = "$box -d --name box sleep 600; stty rows 31 cols 97
            sedge enter -e PS1='ready> ' box -- bash --norc || echo left with $?; read";
        let mut command = scene.stage.host_command("bash");
        command.args(["-c", &scene.script(without, script)]);
        let mut terminal = Terminal::start(command)?;
        terminal.ask("", "ready> ")?;
        terminal.ask("stty size </dev/tty\n", "31 97")?;
        terminal.ask("sh -c 'echo $((6 * 7)); exec sleep 600'\n", "42")?;
        terminal.ask(CTRL_C, "ready> ")?;
        terminal.ask("echo status $?\n", "status 130")?;
        terminal.ask("exit 3\n", "left with 3")?;
        assert_eq!(terminal.leave("\n")?, "exit status: 0");
    }
    Ok(())
}

#[test]
fn ps_gives_memory_and_processor_time() -> Result<()> {
    let scene = Scene::new()?;
    scene.stage.compile("hog", include_str!("hog.c"))?;
    scene.run(
        "",
        "$box -d --name box --ro . ./hog hold >/dev/null
        is_ready() { sedge logs box | grep -q ready; }; await is_ready; sedge ps --json >listed",
    )?;
    let instance = &scene.json("listed")?[0];
    let process = &instance["processes"][0];
    assert_eq!([&instance["name"], &process["name"]], ["box", "hog"]);
    for usage in [instance, process] {
        let mebibytes = usage["memory_bytes"].as_u64().unwrap() >> 20;
        assert!((40..60).contains(&mebibytes), "{instance}");
        assert!(usage["cpu_seconds"].as_f64().unwrap() >= 0.15, "{instance}");
    }
    Ok(())
}

#[test]
fn the_report_says_why_an_instance_has_ended() -> Result<()> {
    let scene = Scene::new()?;
    for (command, expected) in [
        ("sh -c 'exit 3'", json!([3, "exit", null])),
        ("sh -c 'kill $$'", json!([143, "signal", 15])),
        ("--timeout 200ms sleep 600", json!([137, "time", 9])),
    ] {
        let status = scene.run("", &format!("$box --report end {command} || echo $?"))?;
        let report = scene.json("end")?;
        assert_eq!(json!([report["status"], report["reason"], report["signal"]]), expected);
        assert_eq!(status, report["status"].to_string());
        assert!(report["peak_memory_bytes"].as_u64() > Some(0), "{report}");
    }
    scene.stage.compile("hog", include_str!("hog.c"))?;
    let said =
        scene.run("", "$box --report end --rw . sh -c './hog ring; echo >end' 2>&1 || true")?;
    assert_has(&said, "Read-only");
    assert_eq!(scene.json("end")?["refused"]["syscalls"], json!({ "io_uring_setup": 1 }));
    Ok(())
}

#[test]
fn an_instance_is_saved_once_its_visitors_have_left() -> Result<()> {
    let said = Scene::new()?.run(
        "",
        "$box -d --name box sleep 600 >/dev/null
        has() { [ $(sedge ps box | grep -c tail) = $1 ]; }
        sedge enter box -- tail -f /dev/null & await has 1
        sedge snapshot box -o saved 2>&1 || kill $!; await has 0
        sedge snapshot box -o saved --stop; sedge restore -d --name copy saved >/dev/null
        sedge enter copy -- cat /proc/2/comm",
    )?;
    assert_has(&said, "has entered");
    assert!(said.ends_with(" sleep"), "{said}");
    Ok(())
}
