//! `sgx.allowed_files` and `sgx.trusted_files`, and links that would dangle in the guest's tree.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::Scratch;

const MOUNT: &str = "{ path = '/app', uri = 'file:app' }";

/// `app/` as policy.c expects it, with a manifest that `gramine-manifest` has given its hashes.
fn with_lists(keys: &str) -> Scratch {
    let scratch = Scratch::new();
    for name in ["trusted", "changed", "unlisted", "behind", "tree/deep/leaf", "open/old", "opened"]
    {
        scratch.write(&format!("app/{name}"), name);
    }
    scratch.write("app/far/leaf", "far");
    scratch.write("outside/file", "outside");
    scratch.link("app/listed_link", "behind");
    scratch.link("app/link_to_trusted", "trusted");
    scratch.link("app/link_to_unlisted", "unlisted");
    scratch.link("app/open/far", "../far");
    scratch.link("app/tree/outward", scratch.path("outside/file"));
    scratch.write("outside/other", "");
    scratch.link("app/outward", scratch.path("outside/other"));
    let lists = "sgx.allowed_files = ['file:./app/open/', 'file:app/future']\n\
        sgx.trusted_files = ['file:program', 'file:app/trusted', 'file:app/changed', \
        'file:app/listed_link', 'file:app/tree/']";
    scratch.manifest(&format!("{lists}\nfs.start_dir = '/app'\n{keys}"), MOUNT);
    scratch
}

fn hash_and_change(scratch: &Scratch) {
    assert_eq!(scratch.run(&["gramine-manifest", "app.manifest", "app.manifest"]).status, 0);
    scratch.write("app/changed", "chanGed");
}

#[test]
fn only_listed_files_open() {
    let scratch = with_lists("");
    assert_eq!(scratch.pass("policy_decides_what_opens"), "");
    hash_and_change(&scratch);
    assert_eq!(scratch.pass("policy_decides_what_opens"), "");
    assert!(scratch.pass("policy_checks_hashes").contains("app/changed\" does not have its hash"));
}

#[test]
fn only_allowed_files_change() {
    let scratch = with_lists("");
    scratch.pass("policy_decides_what_changes");
    assert_eq!(scratch.read("app/trusted"), b"trusted");
}

#[test]
fn a_file_that_was_verified_is_verified_again_when_it_changes() {
    let scratch = with_lists("");
    hash_and_change(&scratch);
    // Only a file that has been still for a while is remembered.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    let mut command =
        scratch.command(&["gramine-direct", "app", "--helper", "read_twice", "trusted"]);
    let mut guest =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(guest.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    scratch.write("app/trusted", "trusteD");
    assert_eq!((line.as_str(), guest.wait().unwrap().code()), ("trusted\n", Some(libc::EPERM)));
}

#[test]
fn a_file_shows_its_pinned_bytes_or_an_error_for_as_long_as_it_is_open() {
    for case in crate::cases("pinned_") {
        let scratch = Scratch::new();
        scratch.write("app/big", Vec::from_iter((0..700_000).map(|index| (index % 251) as u8)));
        scratch.write("app/trusted", "trusted");
        fs::copy(crate::program(), scratch.path("app/tool")).unwrap();
        fs::create_dir(scratch.path("app/open")).unwrap();
        for name in ["big", "trusted", "tool"] {
            let [old, new] = ["app", "app/open"].map(|it| scratch.path(it).join(name));
            fs::hard_link(old, new).unwrap();
        }
        let keys = "fs.start_dir = '/app'\nsgx.allowed_files = ['file:app/open/']\n\
            sgx.trusted_files = ['file:program', 'file:app/big', 'file:app/trusted', 'file:app/tool']";
        scratch.manifest(keys, MOUNT);
        assert_eq!(scratch.run(&["gramine-manifest", "app.manifest", "app.manifest"]).status, 0);
        let log = scratch.pass(&case);
        assert_eq!(log.contains("has changed"), !case.contains("every_way"), "{case}: {log}");
    }
}

#[test]
fn the_lenient_policy_warns() {
    let scratch =
        with_lists("sgx.file_check_policy = 'allow_all_but_log'\nloader.log_level = 'warning'");
    hash_and_change(&scratch);
    let ran = scratch.run(&["gramine-direct", "app", "--helper", "cat", "unlisted"]);
    assert!(
        ran.stdout == "unlisted" && ran.stderr.contains("app/unlisted\" is not listed"),
        "{ran:?}"
    );
    scratch.pass("policy_checks_hashes");
}

#[test]
fn an_unlisted_entrypoint_is_named() {
    let scratch = Scratch::new();
    scratch.manifest("sgx.allowed_files = ['file:other']", "");
    let ran = scratch.run(&["gramine-direct", "app"]);
    assert!(ran.status == 1 && ran.stderr.contains("neither sgx.trusted_files"), "{ran:?}");
}

#[test]
fn a_dangling_link_is_followed_into_another_mount() {
    let scratch = Scratch::new();
    for name in ["data/file", "data/covered/file", "cover/file", "outside"] {
        scratch.write(name, name);
    }
    scratch.link("app/absolute", scratch.path("data/file"));
    scratch.link("app/relative", "../data");
    scratch.link("app/chain", "absolute");
    scratch.link("app/covered", "../data/covered/file");
    scratch.link("app/outward", "../outside");
    scratch.link("app/guests", "/moved/file");
    let mounts =
        "{ path = '/moved', uri = 'file:data' }, { path = '/moved/covered', uri = 'file:cover' }";
    scratch.manifest("", &format!("{MOUNT}, {mounts}"));
    for path in ["absolute", "relative/file", "chain", "guests"] {
        assert_eq!(scratch.cat(&format!("/app/{path}")), "data/file", "{path}");
    }
    for path in ["relative/missing", "covered", "outward"] {
        assert_eq!(scratch.cat(&format!("/app/{path}")), "ENOENT", "{path}");
    }
}
