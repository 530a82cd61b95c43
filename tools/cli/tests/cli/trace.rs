//! The lines of the trace.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::Scratch;
use crate::probe::{SYSTEM, assert_has};

fn trace(options: &[&str], what: &str) -> String {
    let ran = Scratch::with_probe_as_pid_1().probe(options, &[what]);
    assert_eq!(ran.status, 0, "{ran:#?}");
    ran.stderr
}

fn objects(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn text_decodes_calls_and_signals() {
    assert_has(
        &trace(&["--log-level", "trace"], "calls"),
        &[
            "debug: mount \"/tmp\" as tmpfs\n",
            "debug: mount \"/usr\" from \"/usr\", read-only\n",
            "\n[P1:T1:probe] trace: ---- openat(AT_FDCWD, \"/missing.conf\", O_RDONLY|O_CLOEXEC) = -2 ENOENT\n",
            "---- access(\"near\", R_OK) = -2 ENOENT (in \"/tmp\")\n",
            "---- signal SIGUSR1 {si_signo=SIGUSR1, si_code=SI_TKILL, si_pid=1, si_uid=0}: handled\n",
            "---- clock_nanosleep(CLOCK_REALTIME, 0, {tv_sec=0, tv_nsec=1000}, NULL) ...\n",
            "---- return from clock_nanosleep(CLOCK_REALTIME, 0, {tv_sec=0, tv_nsec=1000}, NULL) = 0\n",
            "---- exit_group(0) ...\n",
            "debug: process 1 exited with status 0\n",
        ],
    );
}

#[test]
fn only_a_command_that_waits_shows_its_entry() {
    let log = trace(&["--trace", "fcntl,futex"], "commands");
    let has_entry = |command| -> Vec<_> {
        log.lines()
            .filter(|line| line.contains(command))
            .map(|line| line.ends_with("..."))
            .collect()
    };
    assert_eq!(has_entry(" F_SETLK,"), [false], "{log}");
    assert_eq!(has_entry(" F_SETLKW,"), [true, false], "{log}");
    assert_eq!(has_entry(" FUTEX_WAKE|"), [false], "{log}");
    assert_eq!(has_entry(" FUTEX_WAIT|"), [true, false], "{log}");
}

#[test]
fn json_has_the_same_facts_and_times() {
    let lines = objects(&trace(&["--log-level", "trace", "--log-format", "json"], "calls"));
    let access = lines.iter().find(|line| line["args"]["path"] == "near").unwrap();
    let expected = json!({
        "pid": 1, "tid": 1, "exe": "probe", "level": "trace", "event": "call", "syscall": "access",
        "args": { "path": "near", "mode": "R_OK", "in": "/tmp" }, "result": -2, "errno": "ENOENT",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&access[key], value, "{key} in {access}");
    }
    assert!(access["time"].as_f64().unwrap() > 1e9);
    let sleep: Vec<_> = lines.iter().filter(|line| line["syscall"] == "clock_nanosleep").collect();
    assert_eq!([&sleep[0]["event"], &sleep[1]["event"]], ["enter", "return"]);
    assert!(sleep[1]["duration_ns"].as_u64().unwrap() >= 1000);
    assert_eq!(sleep[0]["args"]["time"], json!({ "tv_sec": 0, "tv_nsec": 1000 }));
    for expected in [
        json!({ "event": "signal", "signal": "SIGUSR1",
            "info": { "si_signo": "SIGUSR1", "si_code": "SI_TKILL", "si_pid": 1, "si_uid": 0 } }),
        json!({ "event": "mount", "path": "/usr", "source": "/usr", "read_only": true }),
        json!({ "event": "interpreter", "path": "/lib64/ld-linux-x86-64.so.2" }),
        json!({ "event": "exit", "status": 0 }),
    ] {
        let is_it = |line: &Value| expected.as_object().unwrap().iter().all(|(k, v)| line[k] == *v);
        assert!(lines.iter().any(is_it), "{expected}");
    }
}

#[test]
fn a_selector_picks_by_name_class_and_failure() {
    let scratch = Scratch::with_probe();
    let shown = |selector| {
        let log = scratch.probe(&["--trace", selector], &["calls"]).stderr;
        log.lines()
            .filter_map(|line| Some(line.split_once("---- ")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(shown("chdir"), ["chdir(\"/tmp\") = 0"]);
    let signals = shown("signal,!rt_sigaction").join("\n");
    assert_has(&signals, &["tgkill(2, 2, SIGUSR1) = 0", "signal SIGUSR1"]);
    assert!(!signals.contains("rt_sigaction") && !signals.contains("openat"), "{signals}");
    let failed = shown("file,failed");
    assert!(failed.len() >= 2 && failed.iter().all(|line| line.contains(") = -")), "{failed:#?}");
    scratch.probe(&["--trace", "opne"], &["calls"]).expect(125, "`opne` is not a syscall");
}

/// A slow reader keeps the pipe full, which is when the host splits long writes.
#[test]
fn lines_of_threads_never_interleave() {
    let scratch = Scratch::with_probe();
    for format in ["text", "json"] {
        let words =
            ["sedge", "run", "--trace", "rename", "--log-format", format, "probe", "threads"];
        let mut child = scratch.command(&words).stderr(Stdio::piped()).spawn().unwrap();
        let (mut pipe, mut log) = (child.stderr.take().unwrap(), Vec::new());
        while (&mut pipe).take(100).read_to_end(&mut log).unwrap() > 0 {}
        assert!(child.wait().unwrap().success());
        let log = String::from_utf8(log).unwrap();
        let calls: Vec<_> = log.lines().filter(|line| line.contains("---- ")).collect();
        assert_eq!(calls.len(), 400);
        for line in calls {
            assert!(line.len() < libc::PIPE_BUF, "{} bytes", line.len());
            assert_has(line, &["---- rename(", ") = -", " (in "]);
            let message = match format {
                "json" => objects(line)[0]["message"].as_str().unwrap().to_owned(),
                _ => line.strip_prefix("[P2:T").unwrap().to_owned(),
            };
            let quotes = message.replace("\\\"", "").matches('"').count();
            assert_eq!(quotes, 8, "two paths and two directories in {line}");
        }
    }
}

#[test]
fn guest_bytes_cannot_forge_a_line() {
    let text = trace(&["--log-level", "trace"], "forge");
    assert_has(
        &text,
        &[
            r#""\n[P7:T7:x] error: forged\n{\"time"#,
            r#"[P1:T1:x\x5d error: forged\n[P7:T7:\"] trace"#,
        ],
    );
    for line in text.lines() {
        let level = line.split_once("] ").unwrap().1;
        assert!(line.starts_with("[P1:T1:") && !level.starts_with("error"), "{line}");
        assert!(!line.contains(char::is_control), "{line}");
    }
    let lines = objects(&trace(&["--log-level", "trace", "--log-format", "json"], "forge"));
    assert_eq!(lines.len(), text.lines().count());
    assert!(lines.iter().all(|line| line["pid"] == 1 && line["level"] != "error"));
}

#[test]
fn the_values_of_variables_show_only_on_request() {
    let scratch = Scratch::with_probe();
    scratch.manifest(SYSTEM, "loader.env.TOKEN = 'hunter2'");
    let guest = ["spawn", "/probe", "environ"];
    let report = |options: &[&str]| {
        scratch.write("timeline", "");
        scratch.probe(options, &guest).stderr + &scratch.read("timeline")
    };
    for options in [
        &["--log-level", "trace"][..],
        &["--log-level", "trace", "--log-format", "json"],
        &["--explain"],
        &["--perfetto", "timeline"],
    ] {
        let hidden = report(options);
        assert!(hidden.contains("TOKEN=") && !hidden.contains("hunter2"), "{hidden}");
        assert!(report(&[options, &["--trace", "env"]].concat()).contains("TOKEN=hunter2"));
    }
    assert_has(&report(&["--trace", "execve"]), &[r#"["TOKEN="...]"#, r#"[""...]"#]);
    assert_has(&report(&["--trace", "read,readv,env"]), &["read(3, \"TOKEN=hunter2", "readv("]);
}

#[test]
fn a_refusal_shows_its_reason() {
    let log = |format| {
        let start = ["sedge", "exec", "--trace", "mkdir", "--log-format", format, "--"];
        Scratch::new().run(&[&start[..], &["/bin/mkdir", "/usr/new"]].concat()).stderr
    };
    let reason = "it lies in a read-only mount, or in none";
    assert_has(&log("text"), &[&format!("mkdir(\"/usr/new\", 0777) = -30 EROFS ({reason})\n")]);
    assert_has(&log("json"), &[&format!("\"errno\":\"EROFS\",\"reason\":\"{reason}\"")]);
}
