#![no_main]

#[allow(dead_code)]
#[path = "../../libos/tests/parsers/checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    checks::ipc(bytes);
});
