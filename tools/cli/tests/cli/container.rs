//! What an image, or its unpacked tree, gives the program that runs in it.

use serde_json::{Value, json};

use crate::Scratch;

/// The trees here hold no programs but scripts, and borrow the host's.
const SYSTEM: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];

/// With `tree/`, whose `show` prints its arguments, ids, directory and some variables.
fn with_tree() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("tree/etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:7:8::/home/ann:/bin/sh\n");
    scratch.write("tree/etc/group", "root:x:0:\nstaff:x:50:ann\n");
    scratch.write(
        "tree/app/show",
        "#!/bin/sh\necho \"$*|$(id -u) $(id -G)|$PWD|$HOME|$A|$TERM|$USER\"",
    );
    scratch
}

/// Makes `oci:layout` of the tree.
fn pack(scratch: &Scratch, config: Value) {
    let add = |name: &str, kind: &str| {
        let line = format!(
            "h=$(sha256sum {name} | head -c64); stat -c \"$h %s\" {name}; mv {name} layout/blobs/sha256/$h"
        );
        let told = scratch.bash(&line).expect(0, "").stdout;
        let (hash, size) = told.trim().split_once(' ').unwrap();
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": kind, "digest": format!("sha256:{hash}"), "size": size.parse::<u64>().unwrap()})
    };
    let add_json = |value: Value, kind| {
        scratch.write("blob", &value.to_string());
        add("blob", kind)
    };
    scratch
        .bash(
            "mkdir -p layout/blobs/sha256; tar cf layer --owner 0 --group 0 --mode a+rX -C tree .",
        )
        .expect(0, "");
    let layer = add("layer", "layer.v1.tar");
    let rootfs = json!({"type": "layers", "diff_ids": [layer["digest"]]});
    let config =
        json!({"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs});
    let manifest = json!({"schemaVersion": 2, "config": add_json(config, "config.v1+json"), "layers": [layer]});
    let index = json!({"schemaVersion": 2, "manifests": [add_json(manifest, "manifest.v1+json")]});
    scratch.write("layout/index.json", &index.to_string());
    scratch.write("layout/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
    assert_eq!(scratch.bash("sedge image pull oci:layout").status, 0);
}

fn exec(rest: &str) -> String {
    format!("TERM=vt USER=me A=host sedge exec --ro {} {rest}", SYSTEM.join(" --ro "))
}

#[test]
fn an_images_settings_hold_unless_an_option_or_the_manifest_has_another() {
    let scratch = with_tree();
    let env = ["PATH=/app:/usr/bin", "A=first", "A=image", "TERM=dumb"];
    pack(
        &scratch,
        json!({"Entrypoint": ["show", "e"], "Cmd": ["c"], "Env": env, "User": "ann", "WorkingDir": "/w/d"}),
    );
    for (options, expected) in [
        ("", "e c|7 8 50|/w/d|/home/ann|image|vt|"),
        ("-u 0 -w /app -e A -e HOME=/h -- x y", "e x y|0 0|/app|/h|host|vt|"),
        ("--entrypoint show -u ann:root --keep-env", "|7 0|/w/d|/home/ann|image|vt|me"),
        ("--entrypoint '' -u 9 -- /app/show x", "x|9 0|/w/d|/|image|vt|"),
    ] {
        let ran = scratch.bash(&exec(&format!("--image oci:layout {options}")));
        assert_eq!(ran.expect(0, "").stdout.trim_end(), expected);
    }
    let mounts =
        SYSTEM.map(|it| format!("{{ path = '{it}', uri = 'file:{it}', read_only = true }}"));
    let start = format!(
        "fs.root = {{ type = 'image', uri = 'oci:layout' }}\nfs.mounts = [{}]\n",
        mounts.join(",")
    );
    for (rest, expected) in [
        ("", "e c|7 8 50|/w/d|/home/ann|image|dumb|"),
        (
            "loader.argv = ['show', 'x']\nloader.gid = 3\nloader.env.A = 'm'",
            "x|7 3|/w/d|/home/ann|m|dumb|",
        ),
        (
            "libos.entrypoint = './show'\nloader.uid = 0\nfs.start_dir = '/app'",
            "|0 0|/app|/root|image|dumb|",
        ),
    ] {
        scratch.write("m.manifest", &format!("{start}{rest}"));
        assert_eq!(
            scratch.bash("sedge check m && sedge run m").expect(0, "").stdout.trim_end(),
            expected
        );
    }
}

#[test]
fn a_tree_runs_a_shell_as_root_and_names_what_it_lacks() {
    let scratch = with_tree();
    let run = |rest: &str| scratch.bash(&exec(&format!("--root tree {rest}")));
    assert_eq!(run("<<< /app/show").expect(0, "").stdout, "|0 0|/|/root||vt|\n");
    run("show").expect(127, "in no directory of the guest's PATH");
    run("-e PATH=/none:/app /app").expect(126, "not an executable file");
    run("-u bob true").expect(125, "no user \"bob\"");
    run("-u ann:none true").expect(125, "no group \"none\"");
    // The pipe would stay open if the orphan outlived the first process.
    run("sh -c 'sleep 1000 &'").expect(0, "");
    let report = run("--explain cat /etc/hostname /etc/os-release").stderr;
    assert!(report.contains("died") && !report.contains("fix:"), "{report}");
}

#[test]
fn the_changes_hold_new_users_and_not_the_networks_files() {
    let scratch = with_tree();
    let run = |rest: &str| scratch.bash(&exec(&format!("--root tree --changes store {rest}")));
    let add = "echo bob:x:20:50::/b: >> /etc/passwd; echo 192.0.2.1 added >> /etc/hosts; mkdir /tmp /run; touch /tmp/a /run/b";
    let host = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let ran = run(&format!("--net host sh -ec '{add}; cat /etc/resolv.conf'"));
    assert_eq!(ran.expect(0, "").stdout, host);
    let look =
        "/app/show; echo /etc/* /tmp/* /run/*; grep -c added /etc/hosts; grep 127 /etc/hosts";
    assert_eq!(
        run(&format!("-u bob sh -c '{look}'")).expect(0, "").stdout,
        "|20 50|/|/b||vt|\n/etc/group /etc/hosts /etc/passwd /tmp/a /run/b\n0\n127.0.0.1\tlocalhost\n"
    );
}

#[test]
fn a_snapshot_holds_the_hosts_file() {
    let scratch = with_tree();
    let script = "echo 192.0.2.1 added > /etc/hosts; exec 5< /etc/hosts; read x < /dev/sedge/snapshot; cat /etc/hosts - <&5";
    let saved = exec(&format!("--root tree --snapshot-to saved sh -c '{script}'"));
    let ran = scratch.bash(&format!("{saved} && sedge restore saved"));
    assert_eq!(ran.expect(0, "").stdout, "192.0.2.1 added\n".repeat(4));
}
