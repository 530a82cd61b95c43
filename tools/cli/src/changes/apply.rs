//! `sedge apply`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use sedge_runtime::changes::{Applied, Remark, apply};

use super::text;
use crate::output::{Outcome, tell};

#[derive(clap::Args)]
pub struct Args {
    /// Let the guest's version win where the host has changed as well
    #[arg(long)]
    force: bool,
    /// A directory that a run was given with --changes
    #[arg(value_hint = ValueHint::DirPath)]
    store: PathBuf,
}

fn name(path: &Path) -> String {
    text::name(path.as_os_str().as_bytes())
}

fn report(level: &str, remarks: &[Remark]) {
    for Remark { path, text } in remarks {
        tell(format_args!("sedge: {level}: {} {text}", name(path)));
    }
}

pub fn command(args: &Args) -> Outcome<()> {
    let applied = apply(&args.store, args.force)?;
    let Applied { directories, omissions, conflicts, obstacles, images, .. } = &applied;
    report("warning", omissions);
    for (directory, count) in directories {
        let plural = if *count == 1 { "" } else { "s" };
        tell(format_args!("sedge: made {count} change{plural} in {}", name(directory)));
    }
    report("error", conflicts);
    report("error", obstacles);
    if applied.is_refused() {
        return Err(refusal(&applied).into());
    }
    let Some(image) = images.first() else { return Ok(()) };
    let advice = format!(
        "{} is an image, and its changes cannot be applied; `sedge commit` writes a new image \
         with them",
        name(image)
    );
    if directories.is_empty() {
        return Err(advice.into());
    }
    tell(format_args!("sedge: note: {advice}"));
    Ok(())
}

fn refusal(applied: &Applied) -> String {
    let state = match (applied.is_half_done, applied.directories.is_empty()) {
        (true, _) => "the interrupted apply cannot be finished",
        (false, true) => "nothing was changed",
        (false, false) => "nothing else was changed",
    };
    let advice = match (applied.conflicts.is_empty(), applied.is_half_done) {
        (true, _) => "Put that right, or apply as a user who may make these changes",
        (false, true) => "Copy what you want to keep, and finish it with `sedge apply --force`",
        (false, false) => {
            "`sedge diff --patch` shows what would be lost. Copy what you want to keep, and let \
             the guest's version win with `sedge apply --force`"
        }
    };
    format!("{state}. {advice}")
}
