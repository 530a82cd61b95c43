//! Finds an image's config and layers, wherever a reference says that it is.

mod archive;
mod files;

use std::io::{self, Read};
use std::path::Path;

use sedge_runtime::image::{Digest, Name, Reference};
use serde::Deserialize;

use self::files::Files;
use crate::error::{Context, fail};
use crate::hashing::{check_digest, check_size};
use crate::limits::{Disk, Limit, Limits};
use crate::oci::{self, Descriptor, Document};
use crate::progress::Progress;
use crate::registry::Registry;

/// How deep indexes may lie in each other.
const MAX_INDEXES: usize = 8;

/// The annotation in which `docker save` and containerd give an image's whole name.
const WHOLE_NAME: &str = "io.containerd.image.name";

/// An image whose config has been read and checked, and whose layers have not.
pub struct Found {
    pub config: Vec<u8>,
    pub layers: Vec<Blob>,
    pub source: Source,
}

pub struct Blob {
    /// Old archives of Docker's do not say. The config's `diff_ids` vouch for those.
    pub digest: Option<Digest>,
    pub size: u64,
    /// Where a layout or an archive has it.
    file: String,
}

pub enum Source {
    Files(Files),
    Registry(Box<Registry>),
}

impl Blob {
    fn of(descriptor: &Descriptor) -> io::Result<Self> {
        let digest = descriptor.digest()?;
        let file = format!("blobs/sha256/{}", digest.hex());
        Ok(Self { digest: Some(digest), size: descriptor.size, file })
    }

    /// Takes the digest and the length of what [`Source::open`] gave.
    pub fn check(&self, digest: &Digest, len: u64) -> io::Result<()> {
        check_size(len, self.size)?;
        self.digest.iter().try_for_each(|expected| check_digest(digest, expected))
    }
}

impl Source {
    /// It ends one byte after the blob should, at the latest.
    pub fn open(&self, blob: &Blob) -> io::Result<impl Read + '_> {
        let input: Box<dyn Read> = match (self, &blob.digest) {
            (Self::Registry(registry), Some(digest)) => Box::new(registry.blob(digest, blob.size)?),
            (Self::Registry(_), None) => unreachable!("a manifest gives every digest"),
            (Self::Files(files), _) => files.open(&blob.file)?.0,
        };
        Ok(input.take(blob.size.saturating_add(1)))
    }

    fn read(&self, blob: &Blob, limit: Limit) -> io::Result<Vec<u8>> {
        limit.check(blob.size, "it")?;
        let bytes = limit.read_all(self.open(blob)?, "it")?;
        blob.check(&Digest::of(&bytes), bytes.len() as u64).map(|()| bytes)
    }

    fn document(&self, descriptor: &Descriptor, limit: Limit) -> io::Result<Document> {
        let digest = descriptor.digest()?;
        let bytes = match self {
            Self::Registry(registry) => registry.manifest(Some(&digest), limit),
            Self::Files(_) => self.read(&Blob::of(descriptor)?, limit),
        };
        let document = bytes.and_then(|bytes| Document::parse(&bytes));
        document.context(|| format!("manifest {}", digest.short()))
    }

    /// Goes down from an index or a manifest to the image for this platform.
    fn descend(self, mut document: Document, limit: Limit) -> io::Result<Found> {
        for _ in 0..MAX_INDEXES {
            let Some(config) = &document.config else {
                document = self.document(oci::choose_platform(&document.manifests)?, limit)?;
                continue;
            };
            if ![oci::CONFIG, oci::DOCKER_CONFIG, ""].contains(&&*config.media_type) {
                fail!(
                    "it is no container image: its config is of the type {:?}",
                    config.media_type
                );
            }
            let is_tar = |kind: &str| {
                ["", "tar", "gzip", "zstd"]
                    .contains(&kind.rsplit(['.', '+']).next().unwrap_or(kind))
            };
            if let Some(layer) = document.layers.iter().find(|it| !is_tar(&it.media_type)) {
                fail!("Sedge cannot read a layer of the type {:?}", layer.media_type);
            }
            let layers = document.layers.iter().map(Blob::of).collect::<io::Result<_>>()?;
            let config = self.read(&Blob::of(config)?, limit).context(|| "its config")?;
            return Ok(Found { config, layers, source: self });
        }
        fail!("its indexes lie {MAX_INDEXES} deep in each other")
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    one.parse::<Name>().is_ok_and(|one| other.parse() == Ok(one))
}

/// The error for a choice among the images in a layout or an archive that did not give one.
fn no_choice<'a>(wanted: Option<&str>, tags: impl Iterator<Item = &'a String>) -> io::Error {
    let tags = Vec::from_iter(tags.map(|tag| format!("{tag:?}")));
    let known = match &tags[..] {
        [] => "it has no tags, and :@0 is its first image".into(),
        _ => format!("it has {}", tags.join(", ")),
    };
    io::Error::other(match wanted {
        Some(tag) => format!("it has no image {tag:?}; {known}"),
        None => format!("it does not hold exactly one image, so add :TAG; {known}"),
    })
}

/// `@N` picks an image by its place.
fn place(wanted: Option<&str>) -> Option<usize> {
    wanted?.strip_prefix('@')?.parse().ok()
}

fn in_layout(files: Files, wanted: Option<&str>, limit: Limit) -> io::Result<Found> {
    let index = files.read("index.json", limit)?;
    let all = Document::parse(&index).context(|| "index.json")?.manifests;
    let tag = |entry: &Descriptor| entry.annotations.get(oci::TAG).cloned();
    let fits = |(at, entry): &(usize, &Descriptor)| match wanted {
        Some(_) if place(wanted).is_some() => place(wanted) == Some(*at),
        Some(wanted) => {
            tag(entry).as_deref() == Some(wanted)
                || entry.annotations.get(WHOLE_NAME).is_some_and(|it| is_same_name(it, wanted))
        }
        None => true,
    };
    let chosen = Vec::from_iter(all.iter().enumerate().filter(fits).map(|(_, it)| it.clone()));
    // Several are one image if they differ in their platforms alone.
    let is_one = chosen.len() == 1
        || chosen.iter().all(|it| it.platform.is_given() && tag(it) == tag(&chosen[0]));
    if chosen.is_empty() || !is_one {
        return Err(no_choice(wanted, all.iter().filter_map(|it| it.annotations.get(oci::TAG))));
    }
    let source = Source::Files(files);
    let document = source.document(oci::choose_platform(&chosen)?, limit)?;
    source.descend(document, limit)
}

/// One image in the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    #[serde(default, deserialize_with = "oci::or_default")]
    repo_tags: Vec<String>,
    #[serde(default, deserialize_with = "oci::or_default")]
    layers: Vec<String>,
}

fn in_docker_archive(files: Files, wanted: Option<&str>, limit: Limit) -> io::Result<Found> {
    let all: Vec<Saved> = serde_json::from_slice(&files.read("manifest.json", limit)?)
        .context(|| "manifest.json is malformed")?;
    let chosen = match (place(wanted), wanted) {
        (Some(place), _) => all.get(place),
        (_, Some(name)) => {
            all.iter().find(|it| it.repo_tags.iter().any(|it| is_same_name(it, name)))
        }
        (_, None) => all.first().filter(|_| all.len() == 1),
    };
    let saved = chosen.ok_or_else(|| no_choice(wanted, all.iter().flat_map(|it| &it.repo_tags)))?;
    let blob = |file: &String| {
        let name = file.trim_start_matches("blobs/sha256/").trim_start_matches("sha256:");
        let digest = Digest::from_hex(name.trim_end_matches(".json"));
        Ok(Blob { digest, size: files.open(file)?.1, file: file.clone() })
    };
    let layers = saved.layers.iter().map(blob).collect::<io::Result<_>>()?;
    let (config, source) = (blob(&saved.config)?, Source::Files(files));
    Ok(Found { config: source.read(&config, limit).context(|| "its config")?, layers, source })
}

/// An archive that is compressed, or comes from a pipe, is first copied to a file in `scratch`.
pub fn find(
    reference: &Reference,
    limits: Limits,
    (scratch, disk): (&Path, &Disk),
    progress: &Progress,
) -> io::Result<Found> {
    let limit = limits.document;
    let archive = |path| archive::Archive::open(path, limits, scratch, disk).map(Files::Archive);
    match reference {
        Reference::Layout(path, tag) => {
            in_layout(Files::Directory(path.clone()), tag.as_deref(), limit)
        }
        Reference::OciArchive(path, tag) => in_layout(archive(path)?, tag.as_deref(), limit),
        Reference::DockerArchive(path, tag) => {
            in_docker_archive(archive(path)?, tag.as_deref(), limit)
        }
        Reference::Registry(name) => {
            let registry = Registry::connect(name, progress)?;
            let document =
                Document::parse(&registry.manifest(None, limit)?).context(|| "its manifest")?;
            Source::Registry(Box::new(registry)).descend(document, limit)
        }
    }
}
