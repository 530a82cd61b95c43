//! Links `sedge` as a static PIE, which starts faster and needs no host library in a confined
//! process. It is done here because `cargo install --git` ignores `.cargo/config.toml`.

use std::path::PathBuf;
use std::{env, fs, io};

/// Linker scripts that stand in for the shared libraries that Rust's `std` asks for.
const STAND_INS: [(&str, &str); 3] = [
    ("libc.so", "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
    ("libm.so", "GROUP(-l:libm.a)"),
    ("libgcc_s.so", "GROUP(-l:libgcc_eh.a -l:libgcc.a)"),
];

fn main() -> io::Result<()> {
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (name, script) in STAND_INS {
        fs::write(directory.join(name), script)?;
    }
    // GNU ld would take many minutes to match the list against a debug build's sections.
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let lines = include_str!("hot.ld").lines().filter(|line| is_release || !line.starts_with("*("));
    fs::write(directory.join("hot.ld"), Vec::from_iter(lines).join("\n"))?;
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bin=sedge=-Wl,-T,{}", directory.join("hot.ld").display());
    println!("cargo::rustc-link-arg-bin=sedge=-L{}", directory.display());
    println!("cargo::rustc-link-arg-bin=sedge=-Wl,-e,sedge_start");
    println!("cargo::rustc-link-arg-bin=sedge=-static-pie");
    println!("cargo::rustc-link-arg-bin=sedge=-Wl,--no-dynamic-linker");
    Ok(())
}
