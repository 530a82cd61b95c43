//! `sedge syscalls`.

use crate::Scratch;
use crate::probe::assert_has;

#[test]
fn the_page_is_current() {
    let page = Scratch::new().run(&["sedge", "syscalls", "--markdown"]).expect(0, "").stdout;
    assert!(
        page == include_str!("../../../../docs/syscalls.md"),
        "docs/syscalls.md is stale; run: cargo run -q -p sedge -- syscalls --markdown > docs/syscalls.md"
    );
}

#[test]
fn selects_by_name_and_class() {
    let scratch = Scratch::new();
    let table = scratch.run(&["sedge", "syscalls", "reboot", "memory"]).expect(0, "").stdout;
    assert_has(&table, &["mmap", "reboot", "refused with EPERM"]);
    assert!(!table.contains("openat"), "{table}");
    scratch.run(&["sedge", "syscalls", "opne"]).expect(125, "no syscall named \"opne\"");
}
