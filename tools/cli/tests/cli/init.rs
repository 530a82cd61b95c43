//! `sedge init`, on a small program. The application tests try it on large ones.

use std::net::TcpListener;

use crate::Scratch;
use crate::probe::assert_has;

/// Writes `app.manifest`, checks and runs it, and gives its text.
#[track_caller]
fn init(scratch: &Scratch, arguments: &[&str]) -> String {
    let words =
        [&["sedge", "init", "--force", "-o", "app.manifest", "./probe"], arguments].concat();
    let first = scratch.run(&words).expect(0, "give them again");
    let text = scratch.read("app.manifest");
    scratch.run(&["sedge", "check", "app"]).expect(0, "");
    let again = scratch.run(&[&["sedge", "run", "app"], arguments].concat());
    // Before Linux 6.7, a table of ports is owed a warning.
    const GAP: &str = "nothing guards TCP ports";
    let has_gap =
        text.contains("sedge.net = {") && scratch.run(&["sedge", "doctor"]).stdout.contains(GAP);
    assert_eq!(again.expect(0, if has_gap { GAP } else { "" }).stdout, first.stdout);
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
    assert_has(&text, &[&format!("sedge.allow = [\"127.0.0.1:{port}\"]")]);
}

#[test]
fn writes_no_argument_and_no_value() {
    let scratch = Scratch::new();
    let variables =
        ["HOME", "LANG", "LD_LIBRARY_PATH", "TZ", "ASKED"].map(|name| (name, "hunter2"));
    for secret in ["postgres://u:hunter2@host", "admin:hunter2", "-phunter2", "DB_PW=hunter2"] {
        let words = ["sedge", "init", "-o", "-", "--env", "ASKED", "true", secret];
        let ran = scratch.run_with(&variables, &words).expect(0, "give them again");
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:#?}");
        assert_has(
            &ran.stdout,
            &["loader.env.ASKED = { passthrough = true }", "loader.env.TZ = {"],
        );
    }
    scratch.run(&["sedge", "init", "-o", "-", "-e", "A=b", "true"]).expect(125, "only the name");
}

#[test]
fn a_variable_that_is_only_mentioned_is_named_and_not_passed_on() {
    let scratch = Scratch::new();
    scratch.write("script", "#!/bin/sh\n# Does not use API_TOKEN.\nenv | grep -c hunter[2]");
    let run = |words| scratch.run_with(&[("API_TOKEN", "hunter2"), ("UNHEARD_OF", "1")], words);
    let first = run(&["sedge", "init", "-o", "app.manifest", "./script"]);
    assert_eq!(run(&["sedge", "run", "app"]).stdout, "0\n");
    assert_eq!(first.expect(0, "mentions API_TOKEN, which").stdout, "1\n");
}

/// Writes the manifest of a shell script, and runs it under that. Gives the writable host paths.
#[track_caller]
fn writable_for(scratch: &Scratch, script: &str, told: &str) -> Vec<String> {
    let home = scratch.absolute("home");
    let run = |words: &[&str]| scratch.run_with(&[("HOME", &home)], words);
    scratch.write("script", &format!("#!/bin/sh -e\n{script}"));
    run(&["sedge", "init", "--force", "-o", "app.manifest", "./script"]).expect(0, told);
    run(&["sedge", "run", "app"]).expect(0, "");
    let text = scratch.read("app.manifest");
    let uris = text.lines().filter_map(|line| line.split_once("\"file:")?.1.strip_suffix("\" },"));
    uris.map(|path| path.replace(&home, "~")).collect()
}

#[test]
fn one_entry_does_not_give_away_a_home() {
    let scratch = Scratch::new();
    scratch.write("home/.ssh/key", "");
    scratch.write("home/.config/other", "");
    scratch.link("home/here", ".");
    let left = "only what the program used there";
    for (script, told, writable) in [
        ("echo a >> ~/.history", left, &["~/.history"][..]),
        ("mkdir -p ~/.app/deep; : > ~/.app/deep/file", left, &["~/.app"]),
        ("mkdir -p ~/.config/app", left, &["~/.config/app"]),
        ("mkdir -p ~/.cache/app; : > ~/.cache/app/file", left, &["~/.cache/app"]),
        ("mkdir ~/lock; : > ~/lock/file; rm -r ~/lock", left, &[]),
        ("ln -sf .ssh ~/link", left, &[]),
        ("touch -c ~", "", &[]),
        ("touch -c ~/here", "", &[]),
    ] {
        assert_eq!(writable_for(&scratch, script, told), writable, "{script}");
    }
    assert_eq!(scratch.read("home/.history"), "a\na\n");
}

#[test]
fn a_journal_in_a_home_is_not_left_to_a_tmpfs() {
    let scratch = Scratch::new();
    scratch.write("home/db", "");
    scratch.write("script", "#!/bin/sh -e\n: > ~/db-journal; echo a >> ~/db; rm ~/db-journal");
    let run = |words: &[&str]| scratch.run_with(&[("HOME", &scratch.absolute("home"))], words);
    run(&["sedge", "init", "-o", "app.manifest", "./script"]).expect(0, "/db\"; move that");
    run(&["sedge", "run", "app"]).expect(2, "db-journal: Read-only file system");
    assert_eq!(scratch.read("home/db"), "a\n");
}

#[test]
fn one_entry_does_not_give_away_tmp() {
    let (scratch, place) = (Scratch::new(), tempfile::NamedTempFile::new_in("/tmp").unwrap());
    let path = place.path().to_str().unwrap();
    std::fs::remove_file(path).unwrap();
    let script = format!("echo a >> {path}; rm $(mktemp)");
    assert_eq!(writable_for(&scratch, &script, "does not mount \"/tmp\""), [path]);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "a\na\n");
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
