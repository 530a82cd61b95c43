//! `gramine-direct APP [ARG...]`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sedge_manifest::path::{quote, with_ending};
use sedge_manifest::{Manifest, Source};
use sedge_runtime::Options;
use sedge_runtime::launcher::Start;

use super::{FAILURE, USAGE};
use crate::output::{self, Failed, Outcome};
use crate::run;
use crate::{check, debug};

const NAME: &str = "gramine-direct";

pub(super) fn main(args: &[OsString]) -> i32 {
    let print = |text: &str, status| output::write(None, text.as_bytes()).map(|()| status);
    let outcome = match &args[1..] {
        [] => print("Usage: gramine-direct APP [ARG...]\nRuns APP.manifest.\n", USAGE),
        [first, ..] if first == "--version" => {
            print(concat!("Gramine 1.9 (Sedge ", env!("CARGO_PKG_VERSION"), ")\n"), 0)
        }
        [app, arguments @ ..] if is_on("GDB") => {
            let script = std::env::var_os("GDB_SCRIPT").filter(|script| !script.is_empty());
            let options = script.map_or(Vec::new(), |script| vec!["-x".into(), script]);
            let manifest = with_ending(app.as_ref(), ".manifest").into();
            debug::start(&options, &[&["--".into(), manifest, "--".into()], arguments].concat())
        }
        _ if is_on("PERF") => {
            let error = Command::new("perf").arg("stat").args(args).env_remove("PERF").exec();
            Err(output::cannot("run", Path::new("perf"), &error))
        }
        [app, arguments @ ..] => start(&with_ending(app.as_ref(), ".manifest"), arguments),
    };
    outcome.unwrap_or_else(|failed| failed.report(NAME, FAILURE))
}

fn is_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

fn start(path: &Path, arguments: &[OsString]) -> Outcome<i32> {
    if !path.is_file() {
        return Ok(
            Failed::from(format!("there is no manifest {}", quote(path))).report(NAME, USAGE)
        );
    }
    let parsed = Manifest::parse(&Source::open(path)?).with_origins(Some(path));
    let manifest = run::accept(parsed, &Options::default())?;
    let launcher =
        run::prepare(Start::Program(manifest.clone().into()), arguments, Options::default())?;
    Ok(match run::to_end(launcher) {
        // A guest may exit with these itself, so they mean a failed start only if it cannot start.
        125 if !check::start_errors(&manifest).is_empty() => FAILURE,
        status if run::tell_why_not_started(&manifest, status) => FAILURE,
        status => status,
    })
}
