//! `sedge check` against trees and programs that are built here.

use crate::{Ran, Scratch};

const RUNTIME: &str = "{ path = '/lib', uri = 'file:{{ gramine.runtimedir() }}' }";

/// Checks a manifest whose root is the scratch directory.
fn check(scratch: &Scratch, entrypoint: &str, mounts: &str, rest: &str) -> Ran {
    let text = format!("libos.entrypoint = '{entrypoint}'\nfs.mounts = [{mounts}]\n{rest}");
    scratch.write("m.template", &text);
    scratch.run(&["sedge", "check", "m.template"])
}

/// `/app` needs `/own/libone.so` through its run path, which needs `/more/libtwo.so`.
fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("more/two.c", "int two(void) { return 0; }");
    scratch.write("own/one.c", "int two(void); int one(void) { return two(); }");
    scratch.write("app.c", "int one(void); int main(void) { return one(); }");
    for command in [
        "cc -shared -fPIC more/two.c -o more/libtwo.so",
        "cc -shared -fPIC own/one.c -o own/libone.so -Lmore -ltwo",
        "cc app.c -o app -Lown -lone -Wl,-rpath-link,more,-rpath,$ORIGIN/own,--enable-new-dtags",
    ] {
        scratch.run(&command.split(' ').collect::<Vec<_>>()).expect(0, "");
    }
    scratch
}

const PATH: &str = "loader.env.LD_LIBRARY_PATH = '/lib:/more'\n";

#[test]
fn libraries_are_followed_as_the_loader_does() {
    let scratch = built();
    check(&scratch, "/app", RUNTIME, PATH).expect(0, "");
    check(&scratch, "/app", RUNTIME, "").expect(125, "\"libtwo.so\", needed by \"/own/libone.so\"");
    let bare = check(&scratch, "/app", "", PATH).expect(125, "the ELF interpreter");
    assert!(bare.stderr.contains("\"libc.so.6\", needed by \"/app\", exists on the host but"));
    let policy =
        format!("{PATH}sgx.trusted_files = ['file:app', 'file:{{{{ gramine.runtimedir() }}}}/']");
    check(&scratch, "/app", RUNTIME, &policy).expect(125, "add \"file:own/libone.so\"");
}

#[test]
fn links_resolve_in_the_guests_tree() {
    let scratch = built();
    scratch.link("inside", "/app");
    scratch.link("outside", "/bin/sh");
    scratch.link("circle", "circle");
    check(&scratch, "inside", RUNTIME, PATH).expect(0, "");
    let listed = "sgx.allowed_files = ['file:inside', 'file:own', 'file:more', 'file:{{ gramine.pkglibdir }}']";
    check(&scratch, "inside", RUNTIME, &format!("{PATH}{listed}")).expect(0, "");
    check(&scratch, "/outside", RUNTIME, PATH).expect(125, "leads to \"/bin/sh\"");
    check(&scratch, "/circle", RUNTIME, PATH).expect(125, "does not exist in the guest");
    let elsewhere = format!("{RUNTIME}, {{ path = '/x', uri = 'file:/bin/sh' }}");
    let followed = check(&scratch, "/outside", &elsewhere, PATH);
    assert!(!followed.stderr.contains("the program"), "{followed:#?}");
}

#[test]
fn the_cause_comes_first() {
    let scratch = Scratch::new();
    scratch.write("script", "#!/bin/sh\n");
    scratch.write("windows", "#!/bin/sh\r\n");
    scratch.write("text", "echo\n");
    scratch.write("self", "#!/self\n");
    let host = "fs.root.uri = 'file:/'\n";
    let hash = format!("sgx.trusted_files = [{{ uri = 'file:text', sha256 = '{:064}' }}]", 0);
    for (entrypoint, mounts, rest, told) in [
        ("/script", "", "", "{ path = \"/bin/sh\", uri = \"file:/bin/sh\", read_only = true }"),
        ("/windows", "", "", "carriage return"),
        ("/text", "", "", "neither an x86-64 ELF program nor"),
        ("/self", "", "", "#! lines in a row"),
        ("/bin", "", "", "not a regular file"),
        ("python3", "", "", "no PATH search"),
        ("/bin/sh", "{ path = '/d', uri = 'file:~/d' }", host, "m.template:2: error: fs.mounts"),
        ("/script", "", "fs.start_dir = '/none'", "fs.start_dir: \"/none\" does not exist"),
        ("/script", "", "loader.env_src_file = 'file:none'", "loader.env_src_file"),
        ("/script", "", "loader.log_file = 'none/log'", "loader.log_file"),
        ("/script", "", "sgx.thread_num = 1\nloader.uidd = 1", "did you mean loader.uid?"),
    ] {
        check(&scratch, entrypoint, mounts, rest).expect(125, told);
    }
    assert!(check(&scratch, "/text", "", &hash).stderr.contains("does not have this hash"));
    let hidden = "{ path = '/t/a', type = 'tmpfs' }, { path = '/t', type = 'tmpfs' }";
    check(&scratch, "/bin/sh", hidden, host).expect(0, "hidden by the later mount");
}

#[test]
fn it_finds_the_program_exactly_when_a_run_does() {
    let scratch = Scratch::new();
    scratch.write("main.c", "int main(void) { return 0; }");
    ["dir/inner/file", "hidden/file"].iter().for_each(|name| scratch.write(name, ""));
    scratch.run(&["cc", "-static", "main.c", "-o", "dir/app"]).expect(0, "");
    scratch.link("deep", "dir/inner");
    scratch.link("by-host", &scratch.absolute("dir"));
    scratch.link("hidden/app", "../dir/app");
    scratch.link("to-hidden", &scratch.absolute("hidden/app"));
    scratch.link("to-covered", &scratch.absolute("hidden/file"));
    let mounts = "{ path = '/hidden', type = 'tmpfs' }, { path = '/made/up', uri = 'file:dir' }";
    for (path, runs) in [
        ("/deep/../app", true),
        ("/by-host/app", true),
        ("/made/../made/up/app", true),
        ("/to-hidden", true),
        ("/dir/app/", false),
        ("/dir/app/../app", false),
        ("/hidden/app", false),
        ("/to-covered/../../dir/app", false),
    ] {
        let checked = check(&scratch, path, mounts, "");
        let ran = scratch.run(&["sedge", "run", "m.template"]);
        assert_eq!([checked.status == 0, ran.status == 0], [runs; 2], "{checked:#?} {ran:#?}");
    }
}

#[test]
fn more_mounts_than_the_soft_limit_on_fds_are_no_mistake() {
    let scratch = built();
    let mounts: String =
        (0..200).map(|n| format!("{{ path = '/m{n}', uri = 'file:own' }},")).collect();
    check(&scratch, "/app", &format!("{mounts}{RUNTIME}"), PATH).expect(0, "");
    let (script, sedge) = ("ulimit -Sn 64; exec \"$0\" check m.template", crate::binary());
    scratch.run(&["sh", "-c", script, sedge.to_str().unwrap()]).expect(0, "");
}

#[test]
fn gramines_paths_are_advised_as_a_template_names_them() {
    let scratch = built();
    let installed = "{ path = '/lib', uri = 'file:/none/gramine/runtime/glibc' }";
    check(&scratch, "/app", installed, "").expect(125, "write {{ gramine.runtimedir() }} for");
    scratch
        .run(&["sedge", "run", "m.template"])
        .expect(125, "write {{ gramine.runtimedir() }} for");
    let listed = "add \"file:{{ gramine.runtimedir() }}/\" to sgx.trusted_files";
    check(&scratch, "/app", RUNTIME, "sgx.trusted_files = ['file:app']").expect(125, listed);
    let unbuilt = "build or install it as the host's \"build/server\"";
    check(&scratch, "build/server", "", "").expect(125, unbuilt);
    scratch.run(&["sedge", "run", "m.template"]).expect(127, unbuilt);
}

#[test]
fn an_interpreter_that_is_not_listed_is_searched_for() {
    let scratch = Scratch::new();
    let rest = "fs.root.uri = 'file:/'\nloader.env.LD_LIBRARY_PATH = '/lib'
        sgx.trusted_files = ['file:{{ gramine.runtimedir() }}/', 'file:/usr/bin/true']";
    check(&scratch, "/usr/bin/true", RUNTIME, rest).expect(0, "");
    scratch.run(&["sedge", "run", "m.template"]).expect(0, "");
}

#[test]
fn it_is_silent_about_what_only_a_run_can_see_in_an_overlay() {
    let scratch = Scratch::new();
    let (overlay, start) =
        ("fs.root = { type = 'overlay', uri = 'file:.' }\n", "fs.start_dir = '/new'\n");
    check(&scratch, "/none", "", overlay).expect(125, "does not exist in the guest");
    check(&scratch, "/none", "", &format!("{overlay}{start}sedge.changes = 'store'")).expect(0, "");
    check(&scratch, "/none", "", &format!("{start}fs.root = {{ type = 'image', uri = 'a:1' }}"))
        .expect(0, "");
    check(&scratch, "/none", "", "fs.root = { type = 'image', uri = 'A b' }")
        .expect(125, "fs.root");
    check(&scratch, "/none", "", "fs.root = { type = 'image', uri = 'oci:none' }")
        .expect(125, "/none");
    let file = "{ path = '/f', type = 'overlay', uri = 'file:m.template' }";
    check(&scratch, "/none", file, "").expect(125, "an overlay needs a directory");
}
