//! `sedge diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use sedge_manifest::path::{clean, quote};
use sedge_runtime::changes::{Change, ChangedOverlay, Store, within};

use super::patch::Patch;
use super::{listing, text};
use crate::output::{Failed, Outcome, cannot, tell};

#[derive(clap::Args)]
pub struct Args {
    /// Print a patch that `git apply` or `patch -p1` takes in the host's directory
    #[arg(short, long, conflicts_with = "json")]
    patch: bool,
    /// Print a JSON array with an object for each change
    #[arg(long)]
    json: bool,
    /// Only the overlay that the guest has at PATH
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    mount: Option<PathBuf>,
    /// A directory that a run was given with --changes
    #[arg(value_hint = ValueHint::DirPath)]
    store: PathBuf,
}

pub fn unread(overlay: &ChangedOverlay, change: &Change) -> impl FnOnce(io::Error) -> Failed {
    let path = text::name(&within(&overlay.path, &change.path));
    move |error| format!("cannot read {path}: {error}").into()
}

fn unwritten(error: io::Error) -> Failed {
    format!("cannot write to standard output: {error}").into()
}

pub fn command(args: &Args) -> Outcome<()> {
    let store = Store::open(&args.store)?;
    let mut overlays = Vec::from_iter(store.overlays());
    if let Some(mount) = &args.mount {
        let path = std::path::absolute(mount).map_err(|error| cannot("find", mount, &error))?;
        overlays.retain(|overlay| overlay.path == clean(&path));
        if overlays.is_empty() {
            let all = Vec::from_iter(store.overlays().iter().map(|it| quote(&it.path))).join(", ");
            return Err(
                format!("the store has no overlay at {}, only at {all}", quote(path)).into()
            );
        }
    }
    let mut all = Vec::new();
    for overlay in overlays {
        all.extend(ChangedOverlay::stored(overlay)?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let remark = &mut |remark| tell(format_args!("sedge: {remark}"));
    match args.patch {
        true => patch(all, &mut out, io::stdout().is_terminal(), remark),
        false => list(&all, args.json, &mut out),
    }?;
    out.flush().map_err(unwritten)
}

fn list(all: &[ChangedOverlay], is_json: bool, out: &mut impl Write) -> Outcome<()> {
    let mut opening = "[";
    for one @ ChangedOverlay { path, directory, view, changes } in all {
        for change in changes {
            let line = match is_json {
                true => listing::object(view, path, directory.as_deref(), change)
                    .map(|object| format!("{}\n{object}", std::mem::replace(&mut opening, ","))),
                false => listing::line(view, path, change).map(|line| line + "\n"),
            };
            out.write_all(line.map_err(unread(one, change))?.as_bytes()).map_err(unwritten)?;
        }
    }
    let end = if all.is_empty() { "[]\n" } else { "\n]\n" };
    if is_json { out.write_all(end.as_bytes()).map_err(unwritten) } else { Ok(()) }
}

/// A patch is for one directory. Returns it, and drops the overlays that cannot lie there.
fn common_directory(all: &mut Vec<ChangedOverlay>, remark: &mut dyn FnMut(String)) -> PathBuf {
    let has_directories = all.iter().any(|one| one.directory.is_some());
    for image in all.extract_if(.., |one| has_directories && one.directory.is_none()) {
        let path = quote(&image.path);
        remark(format!("note: the patch leaves out the image; --mount {path} shows it"));
    }
    let places = Vec::from_iter(all.iter().map(place));
    let mut above = places.iter().take(1).flat_map(|first| first.ancestors());
    let common = above.find(|it| places.iter().all(|place| place.starts_with(it)));
    let common = common.unwrap_or(Path::new("/"));
    if places.len() > 1 {
        remark(format!("note: the patch is for the directory {}", quote(common)));
    }
    common.into()
}

fn place(one: &ChangedOverlay) -> &Path {
    one.directory.as_ref().unwrap_or(&one.path)
}

pub fn patch(
    mut all: Vec<ChangedOverlay>,
    out: &mut dyn Write,
    is_for_terminal: bool,
    remark: &mut dyn FnMut(String),
) -> Outcome<()> {
    let common = common_directory(&mut all, remark);
    let patches = Vec::from_iter(all.iter().map(|one| {
        let prefix = place(one).strip_prefix(&common).unwrap_or(Path::new(""));
        (one, Patch { view: &one.view, prefix, is_for_terminal })
    }));
    // What comes before the first file is a comment to git and to patch.
    let mut missing = 0;
    for (ChangedOverlay { path, view, changes, .. }, patch) in &patches {
        for (number, change) in changes.iter().enumerate() {
            let Some(reason) = patch.shortfall(change, changes.get(number + 1)) else { continue };
            let line = listing::line(view, path, change).unwrap_or_default();
            writeln!(out, "# Beyond a patch ({reason}): {line}").map_err(unwritten)?;
            missing += 1;
        }
    }
    for (one, patch) in &patches {
        // A directory must be empty before a file can take its place.
        let (removed, others) = one.changes.iter().partition::<Vec<_>, _>(|it| it.new.is_none());
        for change in removed.into_iter().chain(others) {
            let part =
                one.unless_outdated(change, patch.of(change)).map_err(unread(one, change))?;
            out.write_all(&part.unwrap_or_default()).map_err(unwritten)?;
        }
    }
    if missing > 0 {
        out.flush().map_err(unwritten)?;
        remark(format!(
            "warning: a patch cannot hold {missing} of the changes in full; its first lines \
             name them"
        ));
    }
    Ok(())
}
