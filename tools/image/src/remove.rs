//! Takes names and images out of the cache.

use std::fs::{self, File, TryLockError};
use std::io;

use sedge_runtime::image::cache::{Cache, RECORD, Tag};
use sedge_runtime::image::{Digest, Reference};

use crate::error::{Context, fail, if_there};
use crate::progress::Progress;
use crate::work::{self, Work};

/// So many digits of an id are needed, lest a short name be taken for one.
const SHORTEST_ID: usize = 4;

/// What goes of an image.
enum Extent {
    /// This name, and the image too if it has no other.
    Name(String),
    Whole,
    /// The image if it has no name, and is not in use.
    IfUnnamed,
}

fn find(cache: &Cache, text: &str) -> io::Result<(Digest, Extent)> {
    let name = text.parse::<Reference>().map_or(text.into(), |it| it.to_string());
    if let Some(tag) = cache.tag(&name).map_err(io::Error::other)? {
        return Ok((tag.id, Extent::Name(tag.name)));
    }
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    let mut ids = cache.ids().map_err(io::Error::other)?;
    ids.retain(|id| digits.len() >= SHORTEST_ID && id.hex().starts_with(digits));
    match &ids[..] {
        [id] => Ok((id.clone(), Extent::Whole)),
        [] => fail!("the cache has no image {text:?}; `sedge image list` shows what it has"),
        _ => fail!("{text:?} is the start of several ids; give more of one"),
    }
}

/// Gives a line for each thing that went.
fn remove_one(
    cache: &Cache,
    id: &Digest,
    extent: &Extent,
    progress: &Progress,
) -> io::Result<String> {
    let work = Work::claim(cache, id, progress)?;
    let tags = cache.tags().map_err(io::Error::other)?.into_iter().filter(|tag| tag.id == *id);
    let (going, staying): (Vec<Tag>, Vec<Tag>) = tags.partition(|tag| match extent {
        Extent::Name(name) => tag.name == *name,
        extent => matches!(extent, Extent::Whole),
    });
    let (directory, mut told) = (cache.image_path(id), String::new());
    if staying.is_empty() && directory.exists() {
        let record = directory.join(RECORD);
        let lock = if_there(File::open(&record)).cannot("open", &record)?;
        match lock.as_ref().map_or(Ok(()), File::try_lock) {
            Err(TryLockError::WouldBlock) if matches!(extent, Extent::IfUnnamed) => {
                return Ok(told);
            }
            Err(TryLockError::WouldBlock) => fail!(
                "image {} is in use; `sedge ps` lists your instances, and `sedge stop` ends one",
                id.short()
            ),
            locked => locked.cannot("lock", &record)?,
        }
        work.discard(&directory)?;
        told = format!("removed image {}\n", id.short());
    }
    for Tag { name, .. } in going.iter().rev() {
        let path = cache.tag_path(name);
        if_there(fs::remove_file(&path)).cannot("remove", &path)?;
        told.insert_str(0, &format!("removed the name {}\n", sedge_runtime::printable(name)));
    }
    Ok(told)
}

/// Nothing goes unless all of `images` are known.
pub fn remove(images: &[String], unnamed: bool, progress: &Progress) -> io::Result<String> {
    let cache = &Cache::find().map_err(io::Error::other)?;
    let mut all = images.iter().map(|text| find(cache, text)).collect::<io::Result<Vec<_>>>()?;
    if unnamed {
        let ids = cache.ids().map_err(io::Error::other)?;
        all.extend(ids.into_iter().map(|id| (id, Extent::IfUnnamed)));
    }
    work::create(cache)?;
    let results =
        Vec::from_iter(all.iter().map(|(id, extent)| remove_one(cache, id, extent, progress)));
    work::remove_leftovers(cache);
    work::remove_unused_blobs(cache);
    results.into_iter().collect()
}
