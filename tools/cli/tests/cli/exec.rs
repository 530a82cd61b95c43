//! What `sedge exec` gives a program.

use crate::Scratch;

#[test]
fn only_the_session_is_passed_on_unless_more_is_asked_for() {
    let scratch = Scratch::new();
    let outside = [("TERM", "vt"), ("LC_TIME", "C"), ("LC_TOKEN", "1"), ("A", "2"), ("B", "3")];
    let inside = |options: &[&str]| {
        let words = [&["sedge", "exec"], options, &["env"]].concat();
        let text = scratch.run_with(&outside, &words).expect(0, "").stdout;
        let mut lines: Vec<_> = text.lines().filter(|line| !line.starts_with("SEDGE_")).collect();
        lines.sort_unstable();
        lines.join(" ")
    };
    let session = "PATH=/usr/bin:/bin TERM=vt";
    assert_eq!(inside(&[]), format!("LC_TIME=C {session}"));
    assert_eq!(
        inside(&["--env", "A=x", "--env", "A", "-e", "UNSET", "-eB=y", "-eB==z", "-eLC_TIME="]),
        format!("A=2 B==z LC_TIME= {session}")
    );
    assert_eq!(inside(&["--keep-env", "-eB=y"]), format!("A=2 B=y LC_TIME=C LC_TOKEN=1 {session}"));
    scratch.run(&["sedge", "exec", "--env", "=x", "env"]).expect(125, "NAME=VALUE");
}

#[test]
fn the_home_is_private_and_mounts_in_it_work() {
    let scratch = Scratch::new();
    ["home/secret", "home/.cache/kept/a", "home/project/src/b"]
        .iter()
        .for_each(|it| scratch.write(it, "x"));
    let script = "mkdir ~/.cache/new && touch ~/new /run/new /var/tmp/new ~/.cache/kept/new && ls ~ && cat src/b && ! touch lost 2>&-";
    let line =
        format!("cd ~/project; sedge exec --rw ~/.cache/kept --ro src -w . sh -c '{script}'");
    assert_eq!(scratch.bash(&line).expect(0, "").stdout, "new\nproject\nx");
    assert_eq!(
        scratch.bash("cd; echo * .cache/* .cache/*/*").stdout,
        "project secret .cache/kept .cache/kept/a .cache/kept/new\n"
    );
    assert_eq!(scratch.bash("sedge exec --ro ~ cat ~/secret").expect(0, "").stdout, "x");
}

#[test]
fn mounts_go_where_they_are_told() {
    let scratch = Scratch::new();
    ["in/a", "odd:/name/b", "out/.keep"].iter().for_each(|name| scratch.write(name, "x"));
    scratch.write("in/where", "#!/bin/sh\npwd");
    let script = "cat /i/a */*/b > c; touch /t/d; echo y >> /c/a; cat c /c/a";
    let line = format!(
        "sedge exec --ro in:/i --ro odd:/name:/o/p/q --rw out:/o --cow in:/c --tmpfs /t -w /o sh -c '{script}'"
    );
    assert_eq!(scratch.bash(&line).expect(0, "").stdout, "xxxy\n");
    assert_eq!([scratch.read("out/c"), scratch.read("in/a")], ["xx", "x"]);
    assert_eq!(scratch.bash("sedge exec --ro odd:/name cat $PWD/odd:/name/b").stdout, "x");
    for line in [
        "cd in; sedge exec --ro .:/i ./where",
        "sedge exec --ro in:/i -w /i ./where",
        "sedge exec --cow in:/i -w in /i/where",
        "cd in; sedge exec --cow .:/i ./where",
    ] {
        assert_eq!(scratch.bash(line).expect(0, "").stdout, "/i\n");
    }
    let kept = "PATH=$PWD/in:$PATH sedge exec --cow in --changes kept -w in";
    let line = format!("{kept} cp /bin/echo made && {kept} made a && {kept} ./made b");
    assert_eq!(scratch.bash(&line).expect(0, "").stdout, "a\nb\n");
    for (options, told) in [
        ("--ro in:i", "\"i\", is not an absolute path"),
        ("--ro none:/i", "cannot mount \"none\": No such file"),
        ("--cow in/a", "an overlay needs a directory"),
        ("--changes store", "no overlay; give --cow"),
        ("--workdir in", "/in\" is in no mount; add --rw /"),
        ("--workdir /etc/passwd", "is not a directory"),
        ("--root in --rw out:/", "the place of the image"),
        ("--user root", "required arguments"),
    ] {
        scratch.bash(&format!("sedge exec {options} true")).expect(125, told);
    }
}

#[test]
fn an_unmounted_working_directory_is_told_where_it_matters() {
    let scratch = Scratch::new();
    scratch.write("where", "#!/bin/sh\npwd");
    assert_eq!(scratch.bash("sedge exec ./where").expect(0, "add --ro .").stdout, "/\n");
    scratch.bash("sedge exec sh -c 'test -e where'").expect(1, "add --ro .");
    scratch
        .bash("sedge exec --workdir / ./where && sedge exec pwd && sedge exec --ro . ./where")
        .expect(0, "");
}

#[test]
fn the_options_that_an_installed_tool_lacks_are_named() {
    let scratch = Scratch::new();
    let home = scratch.absolute("home");
    scratch
        .write("home/.env/shims/shim", &format!("#!/bin/sh\nexec {home}/.env/libexec/real 2>&-"));
    scratch.write("home/.env/libexec/real", "#!/bin/sh\necho ok");
    scratch.write("home/.local/bin/module", "#!/bin/sh\ncat ~/.local/lib/module 2>&-");
    scratch.write("home/.local/lib/module", "ok\n");
    scratch.write("home/.local/share/keyring", "");
    scratch.write("home/a venv/bin/linked", "#!/usr/bin/env shim");
    scratch.link("home/.local/bin/linked", "../../a venv/bin/linked");
    for command in ["shim", "module", "linked", "sh -c module"] {
        let run = |options| {
            scratch.bash(&format!(
                "PATH=~/.env/shims:~/.local/bin:$PATH; sedge exec {options} {command}"
            ))
        };
        let told = run(String::new()).stderr;
        let options = told.split_once("failed, add ").expect(&told).1.trim_end();
        assert!(!format!("{options} ").contains("/.local "), "{options}");
        assert_eq!(run(options.into()).expect(0, "").stdout, "ok\n");
    }
}

#[test]
fn process_substitution_reaches_the_guest_and_no_other_fd() {
    let scratch = Scratch::new();
    let line = "sedge exec sh -c 'grep \"$@\"; test ! -e /dev/fd/7' - --file=<(echo b) <(echo a; echo b) 7< <(echo)";
    assert_eq!(scratch.bash(line).expect(0, "").stdout, "b\n");
    scratch.bash("sedge exec test -e /dev/fd/7 7< .").expect(1, "");
}

/// Runs the command with the options that `--explain` advises, until it works. Gives those.
#[track_caller]
fn follow_advice(scratch: &Scratch, command: &str) -> String {
    let mut options = String::new();
    for _ in 0..4 {
        let ran = scratch.bash(&format!("sedge exec --explain{options} {command}"));
        if ran.status == 0 {
            return options.replace(scratch.absolute("").trim_end_matches('/'), ".");
        }
        let fix = ran.stderr.split_once("  fix: ").expect(&ran.stderr).1.lines().next().unwrap();
        let (_verb, new) = fix.split(" (").next().unwrap().split_once(' ').unwrap();
        match fix.split_once(" in place of ") {
            Some((_, old)) => options = options.replace(old, new),
            None => options += &format!(" {new}"),
        }
    }
    panic!("{command} still fails with{options}")
}

#[test]
fn explain_advises_options_that_work() {
    let scratch = Scratch::new();
    ["input", "it's/input"].iter().for_each(|name| scratch.write(name, ""));
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let connect = format!("import socket; socket.create_connection(('127.0.0.1', {port}), 60)");
    for (command, options) in [
        ("sh -c 'cat input && touch output'", " --rw ."),
        ("cat $PWD/it?s/input", r" --ro './it'\''s/input'"),
        ("-w / mkdir -p /sedge-new", " --tmpfs /sedge-new"),
        (&format!("python3 -Sc \"{connect}\""), &format!(" --allow 127.0.0.1:{port}")),
    ] {
        assert_eq!(follow_advice(&scratch, command), options);
    }
}
