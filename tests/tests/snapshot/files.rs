//! Host files that a snapshot has open.

use anyhow::Result;

use crate::scene::{Scene, assert_has};

#[test]
fn an_input_that_has_changed_is_named() -> Result<()> {
    let scene = Scene::new()?;
    for change in [
        "printf 'one\\nTWO\\n' >new; touch -r note new; mv new note",
        "touch -r note time; printf 'one\\nTWO\\n' >note; touch -r time note",
        "echo three >>note",
    ] {
        scene.stage.write("note", "one\ntwo\n")?;
        scene.save_shell("exec 5<note; read -u 5", "cat <&5")?;
        assert_eq!(scene.shell("cp note new; mv new note; $sedge restore saved")?, "two\n");
        scene.shell(change)?;
        assert_has(&scene.refusal("restore saved")?, "/note\": the file has changed");
    }
    Ok(())
}

#[test]
fn a_long_input_that_has_changed_between_samples_is_named() -> Result<()> {
    let scene = Scene::new()?;
    scene.shell("truncate -s 1G long")?;
    scene.save_shell("exec 5<long", "echo ran")?;
    assert_eq!(scene.shell("$sedge restore saved")?, "ran\n");
    scene.shell(
        "touch -r long time; echo | dd of=long bs=1M seek=1 conv=notrunc; touch -r time long",
    )?;
    assert_has(&scene.refusal("restore saved")?, "/long\": the file has changed");
    Ok(())
}

#[test]
fn a_copy_does_not_write_over_an_earlier_one() -> Result<()> {
    let scene = Scene::new()?;
    for opening in [">", "<>"] {
        scene.shell("rm -f data/out")?;
        scene.save_shell(&format!("exec 5{opening}data/out; echo one >&5"), "echo copy >&5")?;
        scene.shell("$sedge restore saved")?;
        assert_has(&scene.refusal("restore saved")?, "/data/out\": the file has changed");
        assert_eq!(scene.shell("cat data/out")?, "one\ncopy\n");
    }
    Ok(())
}

#[test]
fn a_copy_does_not_write_over_the_original() -> Result<()> {
    let said = Scene::new()?.shell(
        "start bash -c 'exec 5>data/out; echo started; read word; echo $word >&5'
        $sedge snapshot $name -o saved
        echo early | $sedge restore saved 2>&1 || echo $?
        echo original >&7; wait $!
        echo late | $sedge restore saved 2>&1 || echo $?; cat data/out",
    )?;
    assert_has(&said, "/data/out\": the original, another copy or some other process has the file");
    assert_has(&said, "/data/out\": the file has changed, and a copy would write over that");
    assert!(said.ends_with("\n125\noriginal\n"), "{said}");
    Ok(())
}

#[test]
fn of_copies_that_start_at_once_one_gets_an_output_file() -> Result<()> {
    let scene = Scene::new()?;
    scene.save_shell("exec 5>data/out", "echo copy >&5; echo wrote")?;
    let said =
        scene.shell("for _ in {1..6}; do $sedge restore saved & done; wait; cat data/out")?;
    assert_eq!(said, "wrote\ncopy\n");
    Ok(())
}

#[test]
fn a_log_may_grow() -> Result<()> {
    let scene = Scene::new()?;
    scene.save_shell("exec 5>>data/log 6<data/log; echo one >&5", "echo copy >&5")?;
    let said = scene.shell(
        "exec 8>>data/log; echo other >&8; $sedge restore saved; $sedge restore saved; cat data/log",
    )?;
    assert_eq!(said, "one\nother\ncopy\ncopy\n");
    // It is also read, so it must not be another.
    scene.shell("echo another log >data/log")?;
    assert_has(&scene.refusal("restore saved")?, "/data/log\": the file has changed");
    Ok(())
}

#[test]
fn a_store_through_a_shared_mapping_counts_as_a_change() -> Result<()> {
    let scene = Scene::new()?;
    scene.compile(
        "store",
        r#"#include "check.h"
        int main(void) {
            int fd = open("data/out", O_RDWR | O_CREAT, 0600);
            char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
            CHECK(ftruncate(fd, 1) == 0 && close(fd) == 0);
            *(volatile char *)page = 'a';
            *page = snapshot() ? 'c' : 'o';
        }"#,
    )?;
    scene.shell("$sedge run --snapshot-to saved store.manifest")?;
    assert_has(&scene.refusal("restore saved")?, "has changed");
    assert_eq!(scene.shell("cat data/out")?, "o");
    Ok(())
}
