//! `sedge diff`.

use sedge_tests::workload::Terminal;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_same_lines, outcome};

#[test]
fn each_kind_of_change_is_listed_and_nothing_else() {
    let scene = Scene::after(
        "mkdir -p dir/sub quiet; ln -s edited link
         for it in dir/sub/in edited gone kind mode opened rewritten touched twin quiet/it; do echo $it > $it; done",
        "echo more >> edited; rm gone kind; mkdir kind; chmod +x mode; ln -sfn mode link
         : >> opened; cp rewritten new; mv new rewritten; touch touched; ln twin twin2
         mv dir moved; mkfifo fifo; echo > quiet/brief; rm quiet/brief; echo > $'\\e[2J\\n'",
    );
    let expected = r#"added    "/work/\033[2J\n"
removed  /work/dir/
removed  /work/dir/sub/
removed  /work/dir/sub/in
changed  /work/edited (content)
added    /work/fifo (fifo)
removed  /work/gone
changed  /work/kind/ (file -> directory)
changed  /work/link (target, symlink to mode)
changed  /work/mode (mode 0644 -> 0755)
added    /work/moved/
added    /work/moved/sub/
added    /work/moved/sub/in (was /work/dir/sub/in)
added    /work/twin2 (hard link to /work/twin)
"#;
    assert_eq!(scene.host("sedge diff store"), expected);
}

#[test]
fn json_gives_both_sides_and_the_bytes_of_a_name() {
    let scene =
        Scene::after("echo a > file", "echo bc > file; chmod 600 file; ln -s $'\\x7f' $'\\xff'");
    let text = scene.host("sedge diff --json store");
    assert!(!text.contains('\x7f'));
    let [file, link]: [Value; 2] = serde_json::from_str(&text).unwrap();
    let side = |mode, size| {
        let (uid, gid) = (&file["old"]["uid"], &file["old"]["gid"]);
        json!({"type": "file", "mode": mode, "size": size, "uid": uid, "gid": gid})
    };
    let expected = json!({
        "change": "changed", "path": "/work/file", "host_path": scene.path("tree/file"),
        "aspects": ["content", "mode"], "old": side("0644", 2), "new": side("0600", 3),
    });
    assert_eq!(file, expected);
    assert_eq!(link["path_bytes"], json!(b"/work/\xff"));
    assert_eq!((&link["old"], &link["new"]["target"]), (&Value::Null, &json!("\x7f")));
    assert_eq!(scene.host("sedge apply store; sedge diff --json store"), "[]\n");
}

const SETUP: &str = r"mkdir -p dir/sub; seq 100 > long; printf 'a\nb' > open; echo a > closed
    : > empty; echo x > emptied; echo x > mode; echo x > 'mode 2'; echo x > dir/sub/in; echo x > linked
    printf 'a\r\nb\r\n' > dos; ln -s long link; ln -s long unlinked; printf '\0\1' > binary";
const TEXT: &str = r#"sed -i '3d; 50s/.*/-- x/; $a end' long; echo >> open; printf 'a\nb' > closed
    rm empty linked unlinked; : > emptied; : > new; chmod +x mode 'mode 2'; mv dir 'moved "dir"'
    ln -s mode linked; echo x > unlinked; ln -sfn open link; printf 'c\r\n' >> dos
    printf 'caf\xe9\n' > $'odd\t\n\e\xff'; echo x > größe; echo x > tool; chmod +x tool"#;

fn check_patch(script: &str, apply: &str) -> (Scene, String) {
    let scene = Scene::after(SETUP, script);
    scene.host(&format!("cd model; {SETUP}\n{script}"));
    let patch = scene.host("sedge diff --patch store | tee patch");
    scene.host(&format!("cp -a tree patched; cd patched; {apply} < ../patch"));
    assert_same_lines(&scene.show("patched"), &scene.show("model"), &patch);
    (scene, patch)
}

#[test]
fn patch_takes_a_patch() {
    check_patch(TEXT, "patch -p1");
}

#[test]
fn git_takes_a_patch_with_binary_files_and_takes_it_back() {
    let more = r"head -c 70000 /bin/bash > binary; printf '\e[2J\n' > escapes
        rm closed; mkdir closed dir; echo x > closed/in; echo x > dir/sub";
    let (scene, patch) = check_patch(&format!("{TEXT}\n{more}"), "git apply");
    assert!(!patch.contains(['\x1b', '\0']) && !patch.starts_with('#'), "{patch}");
    scene.host("cd patched; git apply -R --exclude=linked --exclude=unlinked ../patch; cmp binary ../tree/binary");
}

#[test]
fn a_patch_names_what_it_cannot_hold() {
    let scene = Scene::after(
        "mkdir .git; echo x > closed; chmod 0 closed",
        "rm -f closed; truncate -s 1T huge; mkfifo fifo; mkdir empty; echo x > .git/config; echo x > plain",
    );
    let (status, patch, warning) = outcome(&mut scene.command("sedge diff -p store | tee patch"));
    assert!(status == 0 && warning.contains("cannot hold 5 of the changes"), "{warning}");
    for name in [".git/config", "closed", "empty/", "fifo", "huge"] {
        let is_note =
            |line: &str| line.starts_with("# ") && line.contains(&format!("/work/{name}"));
        assert!(patch.lines().any(is_note), "{name}: {patch}");
    }
    assert_eq!(scene.host("cd tree; git apply ../patch; ls"), "closed\nplain\n");
}

#[test]
fn a_terminal_gets_the_text_with_its_controls_escaped() {
    let scene = Scene::after("", r"printf 'a\e[2J\rb\n' > file");
    let mut terminal = Terminal::start(scene.command("sedge diff --patch store; read")).unwrap();
    terminal.ask("", r"+a\033[2J\rb").unwrap();
    terminal.leave("\n").unwrap();
}

#[test]
fn several_overlays_make_one_patch_for_the_directory_above_them() {
    let scene = Scene::new();
    let options = "--cow tree:/work --cow model:/other --changes store";
    scene.guest_with(options, "echo a > a; echo b > /other/b");
    assert_eq!(scene.host("sedge diff --mount /other store"), "added    /other/b\n");
    assert!(scene.messages("sedge diff --mount /none store", 125).contains("\"/other\""));
    assert_eq!(
        scene.host("sedge diff -p store > patch; patch -sp1 < patch; cat tree/a model/b"),
        "a\nb\n"
    );
}
