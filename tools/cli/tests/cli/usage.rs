//! Options, exit statuses and generated text.

use crate::{Scratch, binary};

#[test]
fn sedges_own_errors_are_125_and_leave_stdout_alone() {
    let scratch = Scratch::new();
    scratch.write("bad.manifest", "libos.entrypoint = 'a'\nloader.uid = 'x'");
    scratch.write("good.manifest", "libos.entrypoint = 'a'");
    for (words, status, told) in [
        (&["sedge"][..], 125, "Usage"),
        (&["sedge", "run", "--log-level", "loud", "good"], 125, "invalid value"),
        (&["sedge", "run", "none"], 125, "none: error: cannot read"),
        (&["sedge", "run", "/bin/sh"], 125, "not a manifest"),
        (&["sedge", "run", "bad"], 125, "bad.manifest:2: error: loader.uid"),
        (&["sedge", "run", "good", "--help"], 125, "the manifest takes none"),
        (&["sedge", "exec", "--ro", "none", "--", "sh"], 125, "cannot mount \"none\""),
        (&["sedge", "exec", "./bin"], 126, "not an executable file"),
        (&["sedge", "exec", "no-such-command", "--help"], 127, "command not found"),
    ] {
        assert_eq!(scratch.run(words).expect(status, told).stdout, "");
    }
}

#[test]
fn an_unknown_key_stops_every_command_that_would_run_the_guest() {
    let scratch = Scratch::new();
    let sound = "libos.entrypoint = '/bin/echo'\nloader.log_level = 'none'\nfs.root.uri = 'file:/'";
    for (typo, told) in [
        ("sedge.nett = 'none'", "error: sedge.nett: unknown key\n  fix: did you mean sedge.net?"),
        (
            "fs.mounts = [{ path = '/a', uri = 'file:.', readonly = true }]",
            "fs.mounts[0].read_only?",
        ),
    ] {
        scratch.write("app.manifest", &format!("{sound}\n{typo}"));
        assert_eq!(scratch.run(&["sedge", "run", "app"]).expect(125, told).stdout, "");
        assert_eq!(scratch.run(&["gramine-direct", "app"]).expect(1, told).stdout, "");
    }
}

#[test]
fn a_template_and_a_long_manifest_need_little_address_space() {
    let scratch = Scratch::new();
    let limited = |kilobytes: &str, manifest| {
        let script = format!("ulimit -v {kilobytes} && exec \"$@\"");
        scratch.run(&["sh", "-c", &script, "sh", binary().to_str().unwrap(), "run", manifest])
    };
    let sound = "libos.entrypoint = '/bin/{{ 'true' }}'\nfs.root.uri = 'file:/'\n";
    scratch.write("app.template", sound);
    limited("500000", "app.template").expect(0, "");
    let nesting = "{% set n = namespace(a=[]) %}{% for a in range(99999) %}\
        {% set n.a = [[[[[[[[[[n.a]]]]]]]]]] %}{% endfor %}";
    scratch.write("deep.template", nesting);
    limited("500000", "deep.template")
        .expect(125, "steps\n  fix: shorten its loops, or raise ulimit");

    let file =
        |n| format!("[[sgx.trusted_files]]\nuri = 'file:/none/{n:0900}'\nsha256 = '{n:064}'\n");
    let files: String = (0..10_000).map(file).collect();
    let sound = sound.replace("{{ 'true' }}", "true");
    scratch.write("long.manifest", &format!("{sound}sgx.allowed_files = ['file:/']\n{files}"));
    limited("200000", "long.manifest").expect(0, "");
}

#[test]
fn a_whole_name_stands_for_itself() {
    let scratch = Scratch::new();
    for (name, program) in [("app.manifest", "true"), ("app.manifest.manifest", "false")] {
        scratch
            .write(name, &format!("libos.entrypoint = '/bin/{program}'\nfs.root.uri = 'file:/'"));
    }
    scratch.run(&["sedge", "run", "--confinement", "off", "app.manifest"]).expect(0, "");
}

#[test]
fn help_completions_and_man_pages_name_the_commands() {
    let scratch = Scratch::new();
    for words in [&["sedge", "--help"][..], &["sedge", "completions", "bash"], &["sedge", "man"]] {
        assert!(scratch.run(words).expect(0, "").stdout.contains("render"));
    }
    scratch.run(&["sedge", "man", "-o", "man1"]).expect(0, "");
    assert!(scratch.path("man1/sedge-run.1").is_file());
}

#[test]
fn each_command_has_the_summary_that_the_list_gives() {
    let scratch = Scratch::new();
    let list = scratch.run(&["sedge", "--help"]).expect(0, "").stdout;
    let commands = list.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = commands.map_while(|line| line.trim().split_once(' ')).collect();
    assert!(commands.len() > 10, "{list}");
    for (name, summary) in commands {
        let help = scratch.run(&["sedge", "help", name]).expect(0, "").stdout;
        assert_eq!(help.lines().next(), Some(summary.trim()));
    }
}

#[test]
fn a_resume_without_a_checkpoint_is_an_error() {
    let scratch = Scratch::new();
    scratch.run(&["sedge", "--resume-checkpoint", "x"]).expect(125, "for Sedge's own use");
    scratch.run(&["sedge", "--resume-checkpoint", "99"]).expect(125, "cannot read the checkpoint");
    scratch.run(&["sedge", "--resume-checkpoints", "3"]).expect(125, "unexpected argument");
}

#[test]
fn render_keeps_comments_and_a_failure_keeps_the_old_file() {
    let scratch = Scratch::new();
    scratch.write("app.manifest.template", "# note\na = '{{ a }}'\n");
    scratch.run(&["sedge", "render", "-Da=b", "-o", "app.manifest", "app"]).expect(0, "");
    scratch.run(&["sedge", "render", "-o", "app.manifest", "app"]).expect(125, "-D a=VALUE");
    let rendered = std::fs::read_to_string(scratch.path("app.manifest")).unwrap();
    assert_eq!(rendered, "# note\na = 'b'\n");
}
