//! Gramine's commands: their arguments, their output and their exit codes.

use std::path::Path;

use sedge_manifest::{Manifest, Source};

use crate::Scratch;

const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn parse(text: &str) -> Manifest {
    Manifest::parse(&Source::new("m", text)).into_result().unwrap()
}

fn trusted(text: &str) -> Vec<String> {
    let files = parse(text).file_policy.unwrap().trusted;
    assert_eq!(text.matches(SHA256_OF_ABC).count(), files.len());
    files.iter().map(|file| file.path.value.display().to_string()).collect()
}

#[test]
fn a_template_becomes_a_manifest_with_defaults_and_hashes() {
    let scratch = Scratch::new();
    for name in ["tree/b", "tree/a \"q\"", "tree/sub/c"] {
        scratch.write(name, "abc");
    }
    scratch.link("tree/dangling", "none");
    scratch.link("tree/dir", "sub");
    scratch.link("tree/file", "b");
    let template = "libos.entrypoint = '{{ app }}'\nloader.env.Z = 'z'\nloader.env.A = 'a'\n\
        sgx.trusted_files = ['file:tree/', 'file:tree/b']";
    scratch.write("t", template);
    scratch.run(&["gramine-manifest", "-Dapp=/x", "t", "app.manifest"]).expect(0, "");
    scratch.run(&["gramine-manifest-check", "app.manifest"]).expect(0, "");
    let text = std::fs::read_to_string(scratch.path("app.manifest")).unwrap();
    assert_eq!(trusted(&text), ["tree/a \"q\"", "tree/b", "tree/file", "tree/sub/c"]);
    assert_eq!(parse(&text).environment(&[]).unwrap(), [b"Z=z", b"A=a"]);
    assert!(text.contains("max_threads = 4") && text.contains("libsysdb.so"), "{text}");
}

#[test]
fn chroot_resolves_links_inside_itself() {
    let scratch = Scratch::new();
    scratch.write("root/data/real", "abc");
    scratch.link("root/link", "/../data/real");
    let template = "libos.entrypoint = 'a'\nsgx.trusted_files = ['file:/link']";
    let ran = scratch.run(&["gramine-manifest", "--chroot", "root", "-c", template]).expect(0, "");
    assert_eq!(trusted(&ran.stdout), ["/link"]);
}

#[test]
fn the_runtime_directory_runs_a_program_by_itself_and_mounts_read_only() {
    let scratch = Scratch::new();
    let template = "libos.entrypoint = '{{ gramine.runtimedir / 'ld-linux-x86-64.so.2' }}'\n\
        fs.mounts = [{ path = '/lib', uri = \"file:{{ gramine.runtimedir(libc='glibc') }}\" }]";
    let manifest = parse(&scratch.run(&["gramine-manifest", "-c", template]).expect(0, "").stdout);
    let (loader, mount) = (manifest.entrypoint.value.to_str().unwrap(), &manifest.fs.mounts[0]);
    let directory = mount.source().unwrap();
    assert!(mount.read_only && Path::new(loader).starts_with(directory));
    assert!(directory.read_dir().unwrap().all(|entry| !entry.unwrap().path().is_symlink()));
    let directory = directory.to_str().unwrap();
    let listed = scratch.run(&[loader, "--library-path", directory, "--list", "/bin/true"]);
    assert!(listed.expect(0, "").stdout.contains(&format!("{directory}/libc.so.6")));
}

#[test]
fn exit_codes_are_gramines() {
    let scratch = Scratch::new();
    scratch.write("unknown.manifest", "libos.entrypoint = '/none'\nloader.colour = 1");
    scratch.write("broken.manifest", "a = ");
    scratch.write("missing.manifest", "libos.entrypoint = '/none'");
    let trusting = |uri| format!("libos.entrypoint = 'a'\nsgx.trusted_files = ['{uri}']");
    for (words, status, told) in [
        (&["gramine-manifest"][..], 2, "required"),
        (&["gramine-manifest", "none"], 2, "cannot read"),
        (&["gramine-manifest", "-c", "{{ a }}"], 1, "undefined"),
        (&["gramine-manifest", "broken.manifest"], 1, "not valid TOML"),
        (&["gramine-manifest", "unknown.manifest"], 1, "unknown key"),
        (&["gramine-manifest", "--no-check", "unknown.manifest"], 0, ""),
        (&["gramine-manifest", "-c", &trusting("file:bin")], 1, "is a directory"),
        (&["gramine-manifest", "--no-check", "-c", &trusting("bin")], 1, "not a file: URI"),
        (&["gramine-manifest-check", "broken.manifest"], 2, "not valid TOML"),
        (&["gramine-direct"], 2, ""),
        (&["gramine-direct", "--version"], 0, ""),
        (&["gramine-direct", "missing.manifest"], 2, "missing.manifest.manifest"),
        (&["gramine-direct", "broken"], 1, "not valid TOML"),
        (&["gramine-direct", "missing"], 1, "error"),
    ] {
        scratch.run(words).expect(status, told);
    }
    let checked = scratch.run(&["gramine-manifest-check", "unknown.manifest"]).expect(1, "");
    assert!(checked.stdout.starts_with("error in manifest: "));
}

#[test]
fn the_serializer_takes_no_options() {
    let ran = Scratch::new().run(&["gramine-argv-serializer", "--help", "", "é"]).expect(0, "");
    assert_eq!(ran.stdout, "--help\0\0é\0");
}

#[test]
fn links_replace_other_files_only_when_forced() {
    let scratch = Scratch::new();
    scratch.run(&["sedge", "gramine-links", "bin"]).expect(0, "");
    scratch.write("real/gramine-manifest", "real");
    scratch.run(&["sedge", "gramine-links", "real"]).expect(125, "--force");
    assert!(!scratch.path("real/gramine-direct").exists());
    scratch.run(&["sedge", "gramine-links", "--force", "real"]).expect(0, "");
    assert!(scratch.path("real/gramine-manifest").is_symlink());
}
