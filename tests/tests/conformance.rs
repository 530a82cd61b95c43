//! The whole conformance suite, natively and under Sedge in every mode.

use std::process::Command;

#[test]
fn sedge_agrees_with_linux() {
    let status = Command::new(env!("CARGO_BIN_EXE_sedge-conformance"))
        .env("SEDGE", sedge_tests::sedge_binary())
        .status()
        .expect("the runner starts");
    assert!(status.success(), "the conformance suite failed; its report is above");
}
