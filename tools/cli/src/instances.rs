//! `sedge enter`, `logs`, `wait` and `rm`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use clap::ValueHint;
use sedge_runtime::launcher::attend;
use sedge_runtime::{Entry, Error, Instance, Record, exit_code};

use crate::output::Outcome;

#[derive(clap::Args)]
pub struct EnterArgs {
    /// Pass on or set a variable, besides those that the instance started with
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Start in DIR, in place of where the instance started
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    workdir: Option<PathBuf>,
    /// Run as this user and group of the guest's, by number or as root
    #[arg(short, long, value_name = "UID[:GID]", value_parser = ids)]
    user: Option<(u32, u32)>,
    /// Its name or the start of its id, as `sedge ps` shows them
    instance: String,
    /// The program, which is looked up in the guest's PATH, and its arguments; by default /bin/sh
    #[arg(trailing_var_arg = true, value_names = ["CMD", "ARGS"], value_hint = ValueHint::CommandWithArguments, num_args = 1..)]
    words: Vec<OsString>,
}

fn ids(text: &str) -> Result<(u32, u32), &'static str> {
    let id = |word: &str| {
        if word == "root" { Some(0) } else { word.parse().ok().filter(|&id| id != u32::MAX) }
    };
    let (user, group) = text.split_once(':').unwrap_or((text, text));
    id(user).zip(id(group)).ok_or("give numbers, as in 1000 or 1000:100, or root")
}

pub fn enter(args: EnterArgs) -> Outcome<i32> {
    let assigned = |word: OsString| match word.as_encoded_bytes().contains(&b'=') {
        true => Some(word),
        false => std::env::var_os(&word).map(|value| [word, value].join("=".as_ref())),
    };
    let entry = Entry {
        arguments: if args.words.is_empty() { vec!["/bin/sh".into()] } else { args.words },
        variables: args.env.into_iter().filter_map(assigned).collect(),
        directory: args.workdir,
        ids: args.user,
        ..Entry::default()
    };
    Ok(exit_code(attend(&Instance::find(&args.instance)?, entry)?))
}

/// That of the running instance with this name, or else of the last that had it.
fn record(wanted: &str) -> Result<Record, Error> {
    match Instance::find(wanted) {
        Ok(running) => Record::find(&running.id).map_err(|_| Error::NoSuchRecord(wanted.into())),
        Err(Error::NoSuchInstance(_)) => Record::find(wanted),
        Err(error) => Err(error),
    }
}

pub fn logs(instance: &str, follows: bool) -> Outcome<()> {
    match record(instance)?.copy_log(&mut io::stdout().lock(), follows) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot copy the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Gives the instance's exit status.
pub fn wait(wanted: &str) -> Outcome<i32> {
    let found = Instance::find(wanted);
    let id = found.as_ref().map_or(wanted, |instance| &instance.id).to_owned();
    match found.and_then(|instance| instance.wait()) {
        Ok(status) => Ok(exit_code(status)),
        Err(error @ (Error::NoSuchInstance(_) | Error::Ended(_))) => {
            Ok(Record::find(&id).ok().and_then(|record| record.ending()).ok_or(error)?.status)
        }
        Err(error) => Err(error.into()),
    }
}

pub fn remove(instances: &[String]) -> Outcome<()> {
    Ok(instances.iter().try_for_each(|instance| record(instance)?.remove())?)
}
