//! `sedge debug`: gdb, with a script that makes it see the guest and not Sedge.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueHint;
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol};
use rustix::fs::{MemfdFlags, memfd_create};
use sedge_manifest::path::quote;
use sedge_runtime::launcher::examine_host;
use sedge_runtime::{Instance, Without, exit_code};

use crate::output::{Outcome, cannot};

const SCRIPT: &str = include_str!("guest.py");
const OWN_BINARY: &str = "/proc/self/exe";
/// The places in Sedge that the script needs.
const SYMBOLS: [&str; 3] = ["sedge_code_mapped", "sedge_debugger_waits", "sedge_exit"];

#[derive(clap::Args)]
pub struct Args {
    /// Attach to a running instance, as `sedge ps` names it; PID is the guest's, by default the lowest
    #[arg(short = 'p', long, value_name = "INSTANCE[:PID]", conflicts_with = "define")]
    attach: Option<String>,
    /// Run a gdb command once the guest is loaded or attached
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<OsString>,
    /// Leave gdb after the commands
    #[arg(long)]
    batch: bool,
    /// What to do when the host lacks a layer of the wall, in place of sedge.confinement
    #[arg(long, value_name = "MODE", conflicts_with = "attach")]
    #[arg(value_parser = sedge_manifest::Confinement::NAMES.map(|(name, _)| name))]
    confinement: Option<String>,
    /// Set a template variable; a bare NAME is true
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// A manifest and the guest's arguments. With --attach: a tool that drives gdb itself, whose
    /// argument {pid} becomes the host pid
    #[arg(required_unless_present = "attach", trailing_var_arg = true, num_args = 1..)]
    #[arg(value_names = ["MANIFEST", "ARGS"], value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
}

pub fn command(args: &Args) -> Outcome<i32> {
    let mut options: Vec<OsString> = args.batch.then(|| "-batch".into()).into_iter().collect();
    options.extend(args.ex.iter().flat_map(|command| ["-ex".into(), command.clone()]));
    let Some(target) = &args.attach else {
        let defines = args.define.iter().map(|define| format!("--define={define}").into());
        let confinement =
            args.confinement.iter().map(|mode| format!("--confinement={mode}").into());
        let defines = defines.chain(confinement);
        return start(
            &options,
            &defines.chain(["--".into()]).chain(args.words.clone()).collect::<Vec<_>>(),
        );
    };
    let host = find_process(target)?.to_string();
    // gdb gets this by `-e`, which leaves its symbols out. With them, gdb reads `_dl_auxv` before it
    // knows Sedge's base, finds a guest's bytes at that address, and aborts.
    let binary = PathBuf::from(format!("/proc/{host}/exe"));
    if args.words.is_empty() {
        let script = hand_over(&script(&binary, &format!("attach_to({host})"))?)?;
        let mut gdb = Command::new("gdb");
        gdb.arg("-e").arg(binary).args(["-q", "-x", &script]);
        return Err(execute(gdb.args(options)));
    }
    if !options.is_empty() {
        return Err(String::from("--ex and --batch are for gdb, and do not go with a tool").into());
    }
    run_tool(&args.words, &host, &script(&binary, "attach_for_tool()")?)
}

/// Replaces this process with a gdb that runs `sedge run` with `words`.
pub fn start(options: &[OsString], words: &[OsString]) -> Outcome<i32> {
    let own =
        fs::read_link(OWN_BINARY).map_err(|error| cannot("read", OWN_BINARY.as_ref(), &error))?;
    let script = hand_over(&script(OWN_BINARY.as_ref(), "start()")?)?;
    let mut gdb = Command::new("gdb");
    gdb.args(["-q", "-x", &script]).args(options).arg("--args").arg(own);
    gdb.args(refused_layer().map(|layer| format!("--insecure-without={layer}")));
    Err(execute(gdb.arg("run").args(words)))
}

/// The namespaces that this host refuses. Each attempt at them costs a process, which gdb would follow
/// in place of the guest.
fn refused_layer() -> Option<&'static str> {
    // SAFETY: this is the only thread.
    let layers = unsafe { examine_host(Without::default()) }.ok()?.layers;
    layers.namespaces.map_err(|_| "namespaces").and(layers.pids.map_err(|_| "pids")).err()
}

fn execute(gdb: &mut Command) -> crate::output::Failed {
    format!("cannot run gdb, which must be in PATH: {}", gdb.exec()).into()
}

/// The host pid for `INSTANCE` or `INSTANCE:PID`.
fn find_process(target: &str) -> Outcome<i32> {
    let split =
        target.rsplit_once(':').and_then(|(name, pid)| Some((name, Some(pid.parse().ok()?))));
    let (name, pid): (_, Option<i32>) = split.unwrap_or((target, None));
    let processes = Instance::find(name)?.processes();
    let found =
        processes.iter().find(|one| one.state != 'Z' && pid.is_none_or(|pid| pid == one.pid));
    let found =
        found.ok_or_else(|| format!("{target:?} is no running process; `sedge ps` lists them"))?;
    Ok(found.host_pid)
}

/// The gdb commands that set up for the Sedge in `binary` and then make this call.
fn script(binary: &Path, call: &str) -> Outcome<String> {
    let cache = ReadCache::new(File::open(binary).map_err(|error| cannot("read", binary, &error))?);
    let elf =
        ElfFile64::<object::Endianness, _>::parse(&cache).map_err(|error| error.to_string())?;
    let address = |name| {
        let symbol = elf.symbol_by_name(name);
        symbol
            .map(|symbol| symbol.address())
            .ok_or_else(|| format!("{} is stripped: it lacks {name}", quote(binary)))
    };
    let [mapped, waits, exit] = SYMBOLS.map(address);
    let sedge = format!(
        "Sedge({}, {}, {}, {})",
        mapped?,
        waits?,
        exit?,
        sedge_pal::process::debugger::SAVED_REGISTERS
    );
    Ok(format!("python\n{SCRIPT}\nGuest({sedge}).{call}\nend\n"))
}

/// A path at which a program that this process executes can read `text`.
fn hand_over(text: &str) -> Outcome<String> {
    let write = || -> std::io::Result<_> {
        let mut file = File::from(memfd_create("guest.gdb", MemfdFlags::empty())?);
        file.write_all(text.as_bytes())?;
        Ok(file.into_raw_fd())
    };
    let fd = write().map_err(|error| format!("cannot hand gdb its script: {error}"))?;
    Ok(format!("/proc/{}/fd/{fd}", std::process::id()))
}

/// Runs a tool with a `gdb` first in its PATH that loads the script before the tool's own commands.
fn run_tool(words: &[OsString], host: &str, script: &str) -> Outcome<i32> {
    let stand_in = format!(
        "#!/bin/sh\nPATH=${{PATH#*:}} exec gdb -e /proc/{host}/exe -x \"$SEDGE_GDB_SCRIPT\" \"$@\"\n"
    );
    let directory =
        tempfile::tempdir().map_err(|error| format!("cannot make a directory: {error}"))?;
    let gdb = directory.path().join("gdb");
    fs::write(&gdb, stand_in)
        .and_then(|()| fs::set_permissions(&gdb, PermissionsExt::from_mode(0o700)))
        .map_err(|error| cannot("write", &gdb, &error))?;
    let path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let mut tool = Command::new(&words[0]);
    tool.args(words[1..].iter().map(|word| if word == "{pid}" { OsStr::new(host) } else { word }));
    tool.env("PATH", OsString::from_iter([directory.path().as_os_str(), ":".as_ref(), &path]));
    let status = tool.env("SEDGE_GDB_SCRIPT", hand_over(script)?).status();
    let status = status.map_err(|error| cannot("run", words[0].as_ref(), &error))?;
    Ok(exit_code(status))
}
