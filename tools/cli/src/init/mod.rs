//! `sedge init`: runs a command once, and writes the manifest that gives it what it used.

mod layout;
mod network;
mod text;
mod usage;
mod variables;

use std::ffi::OsString;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use layout::Layout;
use network::Network;
use sedge_manifest::path::quote;
use sedge_manifest::{Confinement, Net, OuterEnv};
use sedge_runtime::devices::{self, CLASSES};
use sedge_runtime::launcher::Start;
use sedge_runtime::{Options, printable};
use usage::Usage;

use crate::output::{self, Outcome, tell};
use crate::trace::{self, Event, Level};
use crate::{run, traced};

#[derive(clap::Args)]
pub struct Args {
    /// Where the manifest goes
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// Have the manifest pass on this variable, besides those for the terminal, locale, user and PATH
    #[arg(short, long, value_name = "NAME", value_parser = variables::parse_name)]
    env: Vec<String>,
    /// The program, which is looked up in PATH, and its arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["CMD", "ARGS"])]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

pub fn command(args: &Args) -> Outcome<i32> {
    check_output(&args.output, args.force)?;
    let (command, arguments) = args.words.split_first().expect("clap requires a command");
    let mut request = crate::exec::request(command.clone())?;
    request.read_write.push("/".into());
    let mut manifest = match crate::exec::built_in_manifest(&request) {
        Ok(manifest) => manifest,
        Err(status) => return Ok(status),
    };
    let passed = variables::passed(&manifest.env, &args.env);
    // The command runs as it would without Sedge: with the host's own tree, network, devices and variables.
    manifest.env.outer = OuterEnv::Host;
    manifest.fs.mounts.clear();
    manifest.fs.start_dir.value = std::env::current_dir().map_err(|error| error.to_string())?;
    (manifest.sedge.net, manifest.sedge.confinement) = (Net::Host, Confinement::Off);

    let mut usage = Usage::new(&manifest.fs.start_dir.value);
    usage.add_program(&manifest.entrypoint.value);
    let read = |log: &mut dyn BufRead| {
        let mut network = Network::default();
        trace::read(log, |record| {
            match &record.event {
                Event::Call(call) => {
                    usage.add(call);
                    network.add(record.pid, call);
                }
                Event::Lookup(message) => network.add_lookup(message),
                Event::Interpreter(path) => usage.add_program(path),
                _ => {}
            }
            if record.level == Level::Error {
                tell(format_args!("sedge: {}", printable(&record.message)));
            }
        })?;
        Ok((usage, network))
    };
    let usable = CLASSES.iter().filter(|class| devices::nodes(class).is_ok());
    let devices = usable.map(|class| class.name.into()).collect();
    let start = Start::Program(manifest.clone().into());
    traced::run(
        run::prepare(
            start,
            arguments,
            Options { logs_lookups: true, devices, ..Options::default() },
        )?,
        read,
        |(usage, network), status| {
            if !usage.has_started {
                return Ok(());
            }
            let layout = Layout::new(&usage);
            let has_arguments = !arguments.is_empty();
            let text = text::manifest(
                &manifest,
                has_arguments,
                &passed,
                &layout.grants,
                &network,
                &usage.classes(),
            )?;
            output::write(Some(&args.output), text.as_bytes())?;
            if status != 0 {
                tell(format_args!(
                    "sedge: warning: the command ended with status {status}, so {} may lack what a whole run needs",
                    quote(&args.output)
                ));
            }
            tell_what_is_left_out(
                has_arguments,
                &variables::mentioned(&usage, &args.words, &passed),
                &layout,
            );
            Ok(())
        },
    )
}

fn tell_what_is_left_out(has_arguments: bool, mentioned: &[String], layout: &Layout<'_>) {
    if has_arguments {
        tell(
            "sedge: note: the manifest holds no argument, so give them again: sedge run MANIFEST ARGS...",
        );
    }
    if !mentioned.is_empty() {
        tell(format_args!(
            "sedge: note: the program mentions {}, which the manifest does not pass on; if it needs one, add loader.env.NAME = {{ passthrough = true }}",
            printable(&mentioned.join(", "))
        ));
    }
    for file in &layout.stranded {
        tell(format_args!(
            "sedge: warning: under the manifest, the program cannot make the files that it keeps beside {}; move that into a directory of its own, and run sedge init again",
            quote(file)
        ));
    }
    for directory in &layout.withheld {
        tell(format_args!(
            "sedge: note: the manifest does not mount {}, only what the program used there. If it must keep other new files, or remove or replace one, give it a directory of its own",
            quote(directory)
        ));
    }
}

/// Finds out before the run, which may be long and may not be repeatable.
fn check_output(path: &Path, force: bool) -> Outcome<()> {
    if path == Path::new("-") {
        return Ok(());
    }
    if path.is_dir() || path.is_file() && !force {
        let fix = if path.is_dir() { "name a file" } else { "--force replaces it" };
        return Err(format!("{} exists; {fix}", quote(path)).into());
    }
    let directory =
        path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)
        .map_err(|error| output::cannot("write in", directory, &error.into()))
}
