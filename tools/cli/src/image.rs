//! `sedge image` and `sedge commit`.

use std::fmt::Write;
use std::path::PathBuf;

use clap::{Subcommand, ValueHint};
use indicatif::HumanBytes;
use sedge_runtime::image::cache::Cache;
use sedge_runtime::image::tool::Request;
use sedge_runtime::printable;

use crate::output::{self, Outcome};

#[derive(Subcommand)]
pub enum Command {
    /// Fetch and unpack an image, or bring a cached tag up to date, and print its id
    Pull {
        /// Show no progress
        #[arg(short, long)]
        quiet: bool,
        /// A name such as python:3.12, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// List the images in the cache
    #[command(visible_alias = "ls")]
    List,
    /// Take images out of the cache
    #[command(visible_alias = "rm")]
    Remove {
        /// Remove each image that has no name left and is not in use
        #[arg(long)]
        unnamed: bool,
        /// A name, or the start of an id. An image goes with its last name
        #[arg(value_name = "REF", required_unless_present = "unnamed")]
        images: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct CommitArgs {
    /// The directory that --changes named, in a run with --image or --root
    #[arg(value_hint = ValueHint::DirPath)]
    store: PathBuf,
    /// The layout to make or to add to, and the tag, which is latest by default
    #[arg(short, long, value_name = "oci:DIR[:TAG]")]
    output: String,
}

pub fn command(command: Command) -> Outcome<()> {
    let text = match command {
        Command::Pull { quiet, reference } => {
            Request::Pull { reference, id: None, is_quiet: quiet }.run()? + "\n"
        }
        Command::List => list()?,
        Command::Remove { images, unnamed } => Request::Remove { images, unnamed }.run()?,
    };
    output::write(None, text.as_bytes())
}

pub fn commit(CommitArgs { store, output }: CommitArgs) -> Outcome<()> {
    let id = Request::Commit { store: store.into(), output }.run()?;
    output::write(None, format!("{id}\n").as_bytes())
}

/// A row for each name, and then one for each image that has none.
fn list() -> Outcome<String> {
    let cache = Cache::find()?;
    let (tags, mut unnamed) = (cache.tags()?, cache.ids()?);
    unnamed.retain(|id| tags.iter().all(|tag| tag.id != *id));
    let mut rows = Vec::from_iter(tags.iter().map(|tag| (printable(&tag.name), &tag.id)));
    rows.extend(unnamed.iter().map(|id| ("<none>".into(), id)));
    let width = rows.iter().map(|(name, _)| name.chars().count()).fold(4, usize::max);
    let mut table = format!("{:width$}  ID            CREATED            SIZE\n", "NAME");
    for (name, id) in rows {
        let Some((record, _)) = cache.hold(id)? else { continue };
        let created = printable(record.created.as_deref().unwrap_or("-"));
        let (id, size) = (id.short(), HumanBytes(record.size).to_string());
        let _ = writeln!(table, "{name:width$}  {id}  {created:10.10}  {size:>11}");
    }
    Ok(table)
}
