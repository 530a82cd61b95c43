//! `sedge init`, on a small program. The application tests try it on large ones.

use std::net::TcpListener;

use crate::Scratch;
use crate::probe::assert_has;

/// Writes `app.manifest`, checks and runs it, and gives its text.
#[track_caller]
fn init(scratch: &Scratch, arguments: &[&str]) -> String {
    let words =
        [&["sedge", "init", "--force", "-o", "app.manifest", "./probe"], arguments].concat();
    let first = scratch.run(&words).expect(0, "");
    let text = scratch.read("app.manifest");
    scratch.run(&["sedge", "check", "app"]).expect(0, "");
    assert_eq!(scratch.run(&["sedge", "run", "app"]).expect(0, "").stdout, first.stdout);
    text
}

#[test]
fn grants_what_was_used_and_no_more() {
    let scratch = Scratch::with_probe();
    let names = ["few/a {{ b }}", "many/1", "many/2", "many/3", "many/deep/4", "real/file"];
    names.iter().chain(&["few/unread", "out/old"]).for_each(|name| scratch.write(name, ""));
    scratch.link("many/link", "../real/file");
    let text = init(&scratch, &[&["read"], &names[..5], &["many/link"]].concat());
    let read_only = |name| format!("{}\", read_only = true }}", scratch.absolute(name));
    assert_has(
        &text,
        &["sedge.net = \"none\"", "/few/a {", &read_only("many"), &read_only("real/file")],
    );
    let writable = text.lines().filter(|line| line.contains("uri") && !line.contains("read_only"));
    assert!(
        writable.count() == 0 && !text.contains("/few\"") && !text.contains("\"file:/etc\""),
        "{text}"
    );

    let text = init(&scratch, &["write", "out/new"]);
    assert_has(&text, &[&format!("uri = \"file:{}\" }}", scratch.absolute("out"))]);
}

#[test]
fn names_the_port_that_was_used() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let text = init(&Scratch::with_probe(), &["connect", &port]);
    assert_has(&text, &[&format!("sedge.net = {{ connect = [{port}] }}")]);
}

#[test]
fn passes_needed_variables_and_writes_no_secret() {
    let scratch = Scratch::with_probe();
    let run = |words: &[&str]| {
        let output =
            scratch.command(words).env("PROBE_TOKEN", "hunter2").env("UNHEARD_OF", "1").output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    run(&["sedge", "init", "-o", "app.manifest", "./probe", "getenv", "x=hunter2"]);
    let text = scratch.read("app.manifest");
    assert!(!text.contains("hunter2") && !text.contains("UNHEARD_OF"), "{text}");
    assert_eq!(run(&["sedge", "run", "app", "getenv"]), "hunter2\n");
}

#[test]
fn keeps_an_existing_file_and_reports_a_failed_run() {
    let scratch = Scratch::with_probe();
    scratch
        .run(&["sedge", "init", "-o", "probe.manifest", "./probe", "write", "ran"])
        .expect(125, "--force");
    assert!(!scratch.path("ran").exists());
    scratch.run(&["sedge", "init", "-o", "a", "./none"]).expect(127, "not found");
    scratch
        .run(&["sedge", "init", "-o", "a", "./probe", "read", "none"])
        .expect(1, "ended with status 1");
}
