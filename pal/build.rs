//! Lists the host calls and `ioctl` requests that the sources name, for `src/surface.rs`. The
//! seccomp allow-list is made from that, so it cannot drift from the code, assembly included.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[derive(Default)]
struct Surface {
    /// Rust expressions: syscall numbers, and lists of requests.
    calls: BTreeSet<String>,
    requests: BTreeSet<String>,
}

impl Surface {
    fn scan(&mut self, path: &Path) -> Result<(), Box<dyn Error>> {
        if path.is_dir() {
            return fs::read_dir(path)?.try_for_each(|entry| self.scan(&entry?.path()));
        }
        let text = fs::read_to_string(path)?;
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        for word in words.filter(|word| word.starts_with("SYS_")) {
            // A call that `libc` lacks is declared as `const SYS_NAME: i64 = NUMBER;`.
            if let Some((_, rest)) = text.split_once(&format!("const {word}: i64 = ")) {
                self.calls.extend(rest.split(';').next().map(String::from));
            } else if word.contains(|c: char| c.is_lowercase()) {
                self.calls.insert(format!("libc::{word}"));
            }
            if word == "SYS_ioctl" {
                if !text.contains("const REQUESTS: &[u32]") {
                    let fix = "list them in `pub(crate) const REQUESTS: &[u32]`, for seccomp";
                    return Err(format!("{} makes ioctl requests: {fix}", path.display()).into());
                }
                let module = path.with_extension("").display().to_string();
                let module = module.replacen("src", "crate", 1).replace("/mod", "");
                self.requests.insert(format!("{}::REQUESTS", module.replace('/', "::")));
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(fuzzing)");
    println!("cargo::rerun-if-changed=src");
    let mut surface = Surface::default();
    surface.scan("src".as_ref())?;
    let directory = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    for (name, items) in [("calls.rs", surface.calls), ("requests.rs", surface.requests)] {
        fs::write(directory.join(name), format!("[{}]", Vec::from_iter(items).join(", ")))?;
    }
    Ok(())
}
