//! `sedge diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use sedge_manifest::path::{clean, quote};
use sedge_runtime::changes::{Change, Store, StoredOverlay, View, differences};

use super::listing::{self, within};
use super::patch::Patch;
use super::text;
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

/// An overlay that has changes.
struct Changed<'a> {
    overlay: &'a StoredOverlay,
    view: View,
    changes: Vec<Change>,
}

impl Changed<'_> {
    fn failed(&self, change: &Change) -> impl FnOnce(io::Error) -> Failed {
        let path = text::name(&within(&self.overlay.path, &change.path));
        move |error| format!("cannot read {path}: {error}").into()
    }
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
        let view = View::open(overlay)?;
        let mut changes = differences(&view)?;
        changes.retain(|change| !change.is_time_only());
        all.extend((!changes.is_empty()).then_some(Changed { overlay, view, changes }));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if args.patch { patch(all, &mut out) } else { list(&all, args.json, &mut out) }?;
    out.flush().map_err(unwritten)
}

fn list(all: &[Changed<'_>], is_json: bool, out: &mut impl Write) -> Outcome<()> {
    let mut opening = "[";
    for one @ Changed { overlay, view, changes } in all {
        for change in changes {
            let line = match is_json {
                true => listing::object(view, &overlay.path, overlay.base.directory(), change)
                    .map(|object| format!("{}\n{object}", std::mem::replace(&mut opening, ","))),
                false => listing::line(view, &overlay.path, change).map(|line| line + "\n"),
            };
            out.write_all(line.map_err(one.failed(change))?.as_bytes()).map_err(unwritten)?;
        }
    }
    let end = if all.is_empty() { "[]\n" } else { "\n]\n" };
    if is_json { out.write_all(end.as_bytes()).map_err(unwritten) } else { Ok(()) }
}

/// A patch is for one directory. Returns it, and drops the overlays that cannot lie there.
fn common_directory(all: &mut Vec<Changed<'_>>) -> PathBuf {
    let has_directories = all.iter().any(|one| one.overlay.base.directory().is_some());
    for image in all.extract_if(.., |one| has_directories && one.overlay.base.directory().is_none())
    {
        let path = quote(&image.overlay.path);
        tell(format_args!("sedge: note: the patch leaves out the image; --mount {path} shows it"));
    }
    let places = Vec::from_iter(all.iter().map(place));
    let mut above = places.iter().take(1).flat_map(|first| first.ancestors());
    let common = above.find(|it| places.iter().all(|place| place.starts_with(it)));
    let common = common.unwrap_or(Path::new("/"));
    if places.len() > 1 {
        tell(format_args!("sedge: note: the patch is for the directory {}", quote(common)));
    }
    common.into()
}

fn place<'a>(one: &Changed<'a>) -> &'a Path {
    one.overlay.base.directory().unwrap_or(&one.overlay.path)
}

fn patch(mut all: Vec<Changed<'_>>, out: &mut impl Write) -> Outcome<()> {
    let (common, is_for_terminal) = (common_directory(&mut all), io::stdout().is_terminal());
    let patches = Vec::from_iter(all.iter().map(|one| {
        let prefix = place(one).strip_prefix(&common).unwrap_or(Path::new(""));
        (one, Patch { view: &one.view, prefix, is_for_terminal })
    }));
    // What comes before the first file is a comment to git and to patch.
    let mut missing = 0;
    for (Changed { overlay, view, changes }, patch) in &patches {
        for (number, change) in changes.iter().enumerate() {
            let Some(reason) = patch.shortfall(change, changes.get(number + 1)) else { continue };
            let line = listing::line(view, &overlay.path, change).unwrap_or_default();
            writeln!(out, "# Beyond a patch ({reason}): {line}").map_err(unwritten)?;
            missing += 1;
        }
    }
    for (one, patch) in &patches {
        // A directory must be empty before a file can take its place.
        let (removed, others) = one.changes.iter().partition::<Vec<_>, _>(|it| it.new.is_none());
        for change in removed.into_iter().chain(others) {
            out.write_all(&patch.of(change).map_err(one.failed(change))?).map_err(unwritten)?;
        }
    }
    if missing > 0 {
        out.flush().map_err(unwritten)?;
        tell(format_args!(
            "sedge: warning: a patch cannot hold {missing} of the changes in full; its first lines \
             name them"
        ));
    }
    Ok(())
}
