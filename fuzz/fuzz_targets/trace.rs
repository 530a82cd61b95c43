#![no_main]

#[path = "../../tools/cli/src/trace/checks.rs"]
mod checks;
#[allow(dead_code, unused_imports)]
#[path = "../../tools/cli/src/trace/mod.rs"]
mod trace;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    checks::read_everything(bytes);
});
