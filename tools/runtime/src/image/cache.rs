//! The cache's layout, and how to read it. Only `sedge-image` writes it.
//!
//! The layout and these types are a stored format, which docs/images.md describes. A change that an
//! older Sedge would misread needs a new [`VERSION`].

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::reference::Reference;
use crate::error::{Error, Result, cannot};
pub use crate::instance::remove_tree;

const VARIABLE: &str = "SEDGE_IMAGE_CACHE";
const VERSION: &str = "1";

/// In an image's directory, the content of its files.
pub const TREE: &str = "tree";
/// In an image's directory, its names and their status.
pub const INDEX: &str = "index";
/// In an image's directory, its [`Record`]. Who uses the image holds a shared `flock` on it.
pub const RECORD: &str = "image.json";

/// Where images are kept, whether or not that exists yet. It makes no host call for an absolute path.
pub fn cache_directory() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable(VARIABLE) {
        return std::path::absolute(chosen).ok();
    }
    let absolute = |name| variable(name).filter(|path| path.is_absolute());
    let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(caches.join("sedge/images"))
}

/// How an image wants to be run. What it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// The words before the command.
    pub entrypoint: Vec<String>,
    /// The command, if the user gives none.
    pub cmd: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub env: Vec<String>,
    /// `USER[:GROUP]`, by name or by number.
    pub user: String,
    /// Where the command starts.
    pub working_directory: String,
}

/// What the cache knows of an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// How it wants to be run.
    pub config: Config,
    /// When it was made, as its config says.
    pub created: Option<String>,
    /// The bytes in its files.
    pub size: u64,
    /// Its blobs besides the config, the lowest first.
    pub layers: Vec<Layer>,
}

/// A layer as the cache holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// OCI's name for the way that it is compressed.
    pub media_type: String,
    /// Of the blob.
    pub digest: Digest,
    /// Of the blob, in bytes.
    pub size: u64,
}

/// The image that a reference led to when it was last pulled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    /// The reference, spelled in full.
    pub name: String,
    /// The digest of the image's config.
    pub id: Digest,
    /// What [`stamp`] gave then.
    pub stamp: Option<String>,
}

/// What changes whenever a reference to the host's files may lead to another image. `None` where
/// that cannot be told, as for a pipe.
pub fn stamp(reference: &Reference) -> Option<String> {
    /// A larger index is told by its status, as an archive is.
    const HASHED_UP_TO: u64 = 1 << 16;
    let (path, is_index) = match reference {
        Reference::Registry(_) => return Some(String::new()),
        Reference::Layout(directory, _) => (&directory.join("index.json"), true),
        Reference::OciArchive(file, _) | Reference::DockerArchive(file, _) => (file, false),
    };
    let status = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    if is_index && status.len() <= HASHED_UP_TO {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        let mut bytes = Vec::with_capacity(status.len() as usize + 1);
        file.take(HASHED_UP_TO).read_to_end(&mut bytes).ok()?;
        return Some(Digest::of(&bytes).to_string());
    }
    let times = [status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec()];
    Some(format!("{} {} {} {times:?}", status.dev(), status.ino(), status.len()))
}

/// The directory of this version of the layout.
#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

fn unless_missing<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| cannot("read", path, error)),
    }
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(directory).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    Ok(unless_missing(all, directory)?.unwrap_or_default())
}

/// A damaged one counts as missing, so that the next pull replaces it.
fn read_tag(path: &Path) -> Result<Option<Tag>> {
    Ok(unless_missing(fs::read(path), path)?.and_then(|it| serde_json::from_slice(&it).ok()))
}

impl Cache {
    /// The one in [`cache_directory`].
    pub fn find() -> Result<Self> {
        let missing =
            || Error::Image(format!("there is no place for images; set HOME or {VARIABLE}"));
        Ok(Self(cache_directory().ok_or_else(missing)?.join(VERSION)))
    }

    /// What holds all of it.
    pub fn directory(&self) -> &Path {
        &self.0
    }

    /// It holds a file for each [`Tag`].
    pub fn tags_directory(&self) -> PathBuf {
        self.0.join("tags")
    }

    /// It holds a directory for each image.
    pub fn images_directory(&self) -> PathBuf {
        self.0.join("images")
    }

    /// The file for a reference that is spelled in full.
    pub fn tag_path(&self, name: &str) -> PathBuf {
        self.tags_directory().join(Digest::of(name.as_bytes()).hex())
    }

    /// An image's directory. It appears whole, and never changes.
    pub fn image_path(&self, id: &Digest) -> PathBuf {
        self.images_directory().join(id.hex())
    }

    /// What a reference that is spelled in full last led to.
    pub fn tag(&self, name: &str) -> Result<Option<Tag>> {
        read_tag(&self.tag_path(name))
    }

    /// Every tag, by name.
    pub fn tags(&self) -> Result<Vec<Tag>> {
        let paths = entries(&self.tags_directory())?;
        let mut tags: Vec<_> =
            paths.iter().filter_map(|path| read_tag(path).transpose()).collect::<Result<_>>()?;
        tags.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tags)
    }

    /// The id of every image, in order.
    pub fn ids(&self) -> Result<Vec<Digest>> {
        let id = |path: &PathBuf| Digest::from_hex(path.file_name()?.to_str()?);
        let mut ids: Vec<_> = entries(&self.images_directory())?.iter().filter_map(id).collect();
        ids.sort();
        Ok(ids)
    }

    /// An image's record, and the open file that keeps the image from being removed.
    pub fn hold(&self, id: &Digest) -> Result<Option<(Record, File)>> {
        let path = self.image_path(id).join(RECORD);
        let read = || loop {
            let mut file = File::open(&path)?;
            file.lock_shared()?;
            // The wait may have been for its removal.
            let status = file.metadata()?;
            if fs::metadata(&path)?.ino() == status.ino() {
                let mut bytes = vec![0; status.len() as usize];
                return file.read_exact(&mut bytes).map(|()| (bytes, file));
            }
        };
        let Some((bytes, file)) = unless_missing(read(), &path)? else { return Ok(None) };
        let damaged = |error| {
            let id = id.short();
            Error::Image(format!("image {id} is damaged ({error}); run `sedge image remove {id}`"))
        };
        Ok(Some((serde_json::from_slice(&bytes).map_err(damaged)?, file)))
    }
}
