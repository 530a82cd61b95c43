//! `sedge apply`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use sedge_tests::ManifestBuilder;

use crate::scene::{Scene, assert_same_lines};

#[test]
fn what_the_host_has_changed_is_named_and_nothing_is_applied() {
    let scene = Scene::after(
        "mkdir dir; for it in edited removed deleted disguised mode dir/seen other; do echo a > $it; done",
        "for it in edited deleted disguised both other; do echo guest > $it; done
         rm -r removed dir; chmod +x mode",
    );
    scene.host(
        "cd tree; for it in edited removed both mode dir/unseen; do echo host > $it; done; rm deleted
         touch -r disguised ../time; echo b > disguised; touch -r ../time disguised",
    );
    let before = scene.show("tree");
    let refusal = scene.messages("sedge apply store", 125);
    let expected = "tree/both has been made on the host as well
tree/deleted has been removed on the host
tree/dir/unseen would be removed, but the guest never saw it
tree/disguised has changed on the host
tree/edited has changed on the host
tree/mode has changed on the host
tree/removed has changed on the host
nothing was changed";
    assert!(refusal.replace("sedge: error: ", "").starts_with(expected), "{refusal}");
    assert!(refusal.contains("--force"));
    assert_eq!(scene.show("tree"), before);
    let forced = scene.host("sedge apply --force store; cd tree; grep -r . | sort");
    let all = "both:guest\ndeleted:guest\ndisguised:guest\nedited:guest\nmode:host\nother:guest\n";
    assert_eq!(forced, all);
}

#[test]
fn what_loses_nothing_is_no_conflict() {
    let scene = Scene::after(
        "mkdir dir; for it in linked touched copied same opened gone dir/in; do echo a > $it; done",
        "for it in linked touched copied same both; do echo new > $it; done
         : >> opened; rm gone; mv dir moved",
    );
    scene.host(
        "cd tree; ln linked ../backup; touch touched; cp copied it; mv it copied; rm gone; chmod 700 .
         for it in same both opened dir/in dir/more beside; do echo new > $it; done",
    );
    let applied = scene
        .host("sedge apply store; cat backup; cd tree; stat -c %a .; grep -rlx new | sort | xargs");
    assert_eq!(
        applied,
        "a\n700\nbeside both copied linked moved/in moved/more opened same touched\n"
    );
}

#[test]
fn no_link_is_followed() {
    let setup = "mkdir ../outside dir swapped; echo kept > ../outside/file; echo a > dir/file
        ln -s ../outside to_dir; ln -s ../outside/file to_file";
    let scene = Scene::after(
        setup,
        "rm -r dir to_dir to_file; ln -s ../outside dir; mkdir to_dir
         echo guest | tee to_dir/file to_file swapped/file",
    );
    let before = scene.show("outside");
    scene.host("rmdir tree/swapped; ln -s ../outside tree/swapped");
    assert!(scene.messages("sedge apply store", 125).contains("tree/swapped has changed"));
    let applied = scene.host(
        "sedge apply --force store; cd tree; readlink dir; cat to_file {swapped,to_dir}/file",
    );
    assert_eq!(applied, "../outside\nguest\nguest\nguest\n");
    assert_eq!(scene.show("outside"), before);
}

#[test]
fn the_host_gets_no_set_id_file_no_device_and_no_owners() {
    let scene = Scene::new();
    scene.host("cd tree; echo a | tee given mode was; chmod 4755 was");
    let manifest = ManifestBuilder::new("/bin/sh").root(scene.path("model")).system_dirs();
    let manifest = manifest.overlay("/work", scene.path("tree")).start_dir("/work").ids(0, 0);
    manifest.write(scene.path("root.manifest")).unwrap();
    scene.host(
        "sedge run --changes store root -ec \
         'chown 7:7 given; echo b > new; chmod 6755 new mode; ln was twin; mknod device c 1 3'",
    );
    let listed = scene.host("sedge diff store");
    assert!(listed.contains("new (mode 6755)") && listed.contains("-> 7:7)"), "{listed}");
    let warnings = scene.messages("sedge apply store", 0);
    for name in ["device", "given", "mode", "new", "twin"] {
        assert!(warnings.contains(&format!("warning: tree/{name} ")), "{name}: {warnings}");
    }
    let own = scene.host("cd tree; find * -uid $UID -printf '%p %m, '");
    assert_eq!(own, "given 644, mode 755, new 755, twin 755, was 4755, ");
}

#[test]
fn a_name_outside_the_tree_keeps_its_file_as_it_is() {
    let scene = Scene::after(
        "for it in mode time content; do echo a > $it; touch -d @1 $it; ln $it ../model; done",
        "chmod 777 mode; touch time; echo b >> content",
    );
    let applied = scene.host("sedge apply store; stat -c %a tree/mode; stat -c '%a %Y %s' model/*");
    assert_eq!(applied, "777\n644 1 2\n644 1 2\n644 1 2\n");
}

#[test]
fn holes_stay_holes_and_a_moved_file_stays_itself() {
    let scene = Scene::after(
        "mkdir dir; echo a > dir/file",
        "mv dir moved; truncate -s 1T huge; echo end >> huge",
    );
    let stat = |path| fs::metadata(scene.path(path)).unwrap();
    let inode = stat("tree/dir/file").ino();
    assert_eq!(scene.host("sedge apply store; tail -c 4 tree/huge"), "end\n");
    assert_eq!((stat("tree/huge").len(), stat("tree/moved/file").ino()), ((1 << 40) + 4, inode));
    assert!(stat("tree/huge").blocks() < 1000);
}

#[test]
fn a_failure_to_stage_leaves_the_host_and_the_store_as_they_were() {
    let scene = Scene::after(
        "echo a > gone; mkdir dir; chmod 555 dir",
        "rm gone; chmod 755 dir; echo a > dir/a; seq 99999 > long",
    );
    let state = || scene.show("tree") + &scene.host("sedge diff store");
    let before = state();
    let error = scene.messages("trap '' XFSZ; ulimit -f 64; sedge apply store", 125);
    assert!(error.contains("tree/long") && error.contains("too large"), "{error}");
    assert_eq!(state(), before);
}

const SETUP: &str =
    "mkdir -p a/ro b; for it in a/x a/ro/y b/z f g; do echo $it > $it; done; chmod 555 a/ro";
const SCRIPT: &str = "mv a t; mv b a; mv t b; mv f t; mv g f; mkdir g; mv t g/f; echo > g/new
    ln g/new new; chmod 0 new g";

#[test]
fn it_can_be_killed_before_any_step_of_the_switch() {
    let scene = Scene::new();
    scene.compile("interrupt");
    let show = |tree: &str| {
        let modes = scene.host(&format!("cd {tree}; stat -c %a new g; chmod 700 new g"));
        modes + &scene.show(tree)
    };
    scene.host(&format!("cd model; {SETUP}\n{SCRIPT}"));
    let expected = show("model");
    scene.host(&format!("cd tree; {SETUP}"));
    scene.guest(SCRIPT);
    scene.host("mkdir copy; mv tree store copy");
    for step in 0.. {
        // Each copy has other inodes than the guest saw, and the digests make up for that.
        scene.host("chmod -R u+rwX tree || :; rm -rf tree store; cp -a copy/* .");
        scene.messages(&format!("interrupt 1 {step} sedge apply store"), 99);
        let is_emptied = !scene.path("store/0").exists();
        assert_eq!(scene.host("sedge apply store; sedge diff store"), "");
        assert_same_lines(&show("tree"), &expected, &format!("killed at {step}"));
        if is_emptied {
            break;
        }
    }
}

#[test]
fn what_the_host_changes_after_a_kill_is_not_lost() {
    let scene = Scene::after("echo a > a; echo b > b", "echo guest | tee a b");
    scene.compile("interrupt");
    // It takes three calls to write the journal, and the fourth is the first rename.
    scene.messages("interrupt 1 4 sedge apply store", 99);
    assert_eq!(scene.host("cat tree/*"), "guest\nb\n");
    scene.host("echo host > tree/b");
    assert!(
        scene
            .messages("sedge exec --cow tree:/work --changes store true", 125)
            .contains("sedge apply")
    );
    assert!(
        scene.messages("sedge apply store", 125).contains("tree/b has changed since apply began")
    );
    assert_eq!(
        scene.host("cat tree/b; sedge apply --force store; cat tree/*"),
        "host\nguest\nguest\n"
    );
}

#[test]
fn a_store_inside_its_own_tree_is_left_alone() {
    let scene = Scene::new();
    scene.host("mkdir tree/in; echo a | tee tree/a tree/in/b");
    scene.guest_with("--cow tree:/work --changes tree/in/store", "rm -rf a in || :");
    assert_eq!(scene.host("sedge diff tree/in/store"), "removed  /work/a\nremoved  /work/in/b\n");
    assert_eq!(scene.host("sedge apply tree/in/store; ls tree/in"), "store\n");
    scene.guest_with("--cow tree:/work --changes tree/in/store", "mv in moved");
    assert_eq!(scene.host("sedge diff tree/in/store"), "added    /work/moved/\n");
    assert_eq!(scene.host("sedge apply tree/in/store; ls tree/in; ls tree/moved"), "store\n");
    scene.guest_with("--cow tree:/work --changes tree/in/store", "rmdir in; echo > in");
    assert!(scene.messages("sedge apply --force tree/in/store", 125).contains("holds the store"));
}
