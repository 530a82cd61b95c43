//! Brings an image into the cache. A layer is unpacked once it is whole and its digest is right,
//! while the next ones are fetched.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};

use sedge_runtime::image::cache::{self, Cache, Layer, Record, Tag};
use sedge_runtime::image::{Digest, Reference};

use crate::error::{Context, fail, if_there};
use crate::hashing::{self, Sparing};
use crate::limits::{Disk, Limits};
use crate::oci::ImageConfig;
use crate::progress::Progress;
use crate::source::{self, Blob, Found, Source};
use crate::unpack::Unpacker;
use crate::work::{self, BLOBS, Work};

const FETCHERS: usize = 3;

struct Pull<'a> {
    cache: &'a Cache,
    found: &'a Found,
    work: &'a Work,
    /// What will be the image's directory.
    draft: PathBuf,
    limits: Limits,
    disk: &'a Disk,
    progress: &'a Progress,
    has_failed: AtomicBool,
}

/// It stops reading once the flag is set.
struct Until<'a, R>(&'a AtomicBool, R);

impl<R: Read> Read for Until<'_, R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.0.load(Relaxed) { Ok(0) } else { self.1.read(to) }
    }
}

impl Pull<'_> {
    fn layer_name(&self, number: usize) -> String {
        format!("layer {} of {}", number + 1, self.found.layers.len())
    }

    /// Puts a layer's blob into the draft, from another image if one has it.
    fn fetch(&self, number: usize, blob: &Blob) -> io::Result<Digest> {
        let path = self.work.directory.join(number.to_string());
        let is_shared = |digest: &&Digest| {
            let shared = work::shared_blob(self.cache, digest);
            if fs::hard_link(&shared, &path).is_err() {
                return false;
            } else if hashing::is_whole(&path, digest, blob.size) {
                return true;
            }
            let _ = (fs::remove_file(&shared), fs::remove_file(&path));
            false
        };
        let digest = match blob.digest.as_ref().filter(is_shared) {
            Some(digest) => digest.clone(),
            None => self.copy(number, blob, &path)?,
        };
        let _ = fs::hard_link(&path, work::shared_blob(self.cache, &digest));
        fs::rename(&path, self.draft.join(BLOBS).join(digest.hex())).map(|()| digest)
    }

    fn copy(&self, number: usize, blob: &Blob, path: &Path) -> io::Result<Digest> {
        self.disk.take(blob.size)?;
        let bar = match self.found.source {
            Source::Registry(_) => {
                self.progress.bar(format!("fetching {}", self.layer_name(number)), blob.size)
            }
            Source::Files(_) => indicatif::ProgressBar::hidden(),
        };
        let input = Until(&self.has_failed, bar.wrap_read(self.found.source.open(blob)?));
        let file = File::create_new(path).cannot("make", path)?;
        let (digest, len) = hashing::copy(input, Sparing(&file, self.disk))?;
        blob.check(&digest, len).map(|()| digest)
    }

    fn unpack(&self, unpacker: &mut Unpacker<'_>, diff_ids: &[Digest]) -> io::Result<Vec<Layer>> {
        let blobs = &self.found.layers;
        let (senders, receivers): (Vec<_>, Vec<_>) = blobs.iter().map(|_| mpsc::channel()).unzip();
        let queue = Mutex::new(blobs.iter().zip(senders).enumerate());
        let next = || queue.lock().ok()?.next().filter(|_| !self.has_failed.load(Relaxed));
        let fetch_all = || {
            while let Some((number, (blob, sender))) = next() {
                let _ = sender.send(self.fetch(number, blob));
            }
        };
        let mut unpack = |number: usize| {
            let (digest, size) =
                (receivers[number].recv().map_err(io::Error::other)??, blobs[number].size);
            let file = File::open(self.draft.join(BLOBS).join(digest.hex()))?;
            let bar = self.progress.bar(format!("unpacking {}", self.layer_name(number)), size);
            let media_type = unpacker.add(file, &diff_ids[number], &bar)?.media_type().into();
            io::Result::Ok(Layer { media_type, digest, size })
        };
        std::thread::scope(|scope| {
            for _ in 0..FETCHERS.min(blobs.len()) {
                std::thread::Builder::new().spawn_scoped(scope, fetch_all)?;
            }
            let all =
                (0..blobs.len()).map(|number| unpack(number).context(|| self.layer_name(number)));
            all.collect::<io::Result<_>>().inspect_err(|_| self.has_failed.store(true, Relaxed))
        })
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.draft.join(name);
        self.disk.take(bytes.len() as u64)?;
        fs::write(&path, bytes).cannot("write", &path)
    }

    fn make_image(&self, id: &Digest) -> io::Result<()> {
        let (config, blobs) = (ImageConfig::parse(&self.found.config)?, &self.found.layers);
        let diff_ids = &config.rootfs.diff_ids;
        if diff_ids.len() != blobs.len() {
            fail!("its manifest has {} layers, and its config {}", blobs.len(), diff_ids.len());
        }
        let packed = blobs.iter().fold(0, |sum, blob| blob.size.saturating_add(sum));
        self.limits.size.check(packed, "the image")?;
        fs::create_dir_all(self.draft.join(BLOBS)).cannot("make", &self.draft)?;
        let mut unpacker = Unpacker::new(&self.draft.join(cache::TREE), self.limits, self.disk)?;
        let layers = self.unpack(&mut unpacker, diff_ids)?;
        let (index, size) = unpacker.finish()?;
        let record =
            Record { created: config.created.clone(), config: config.into_config(), size, layers };
        self.write(&format!("{BLOBS}/{}", id.hex()), &self.found.config)?;
        self.write(cache::INDEX, &index)?;
        self.write(cache::RECORD, &serde_json::to_vec(&record)?)?;
        // Nothing checks the tree again, so it must not be there after a power cut unless it is whole.
        rustix::fs::syncfs(&self.work.lock).cannot("write", &self.draft)?;
        let path = self.cache.image_path(id);
        self.work.discard(&path)?;
        fs::rename(&self.draft, &path).cannot("make", &path)
    }
}

/// Gives the image's id, which must be `wanted` if that is given.
pub fn pull(
    reference: &Reference,
    wanted: Option<&Digest>,
    progress: &Progress,
) -> io::Result<Digest> {
    let (limits, cache) = (Limits::from_environment()?, &Cache::find().map_err(io::Error::other)?);
    work::create(cache)?;
    work::remove_leftovers(cache);
    let (disk, stamp) = (&Disk::under(cache.directory()), cache::stamp(reference));
    // A registry can be slow to answer, and the host's files often hold nothing new.
    let (announce, is_remote) = (
        || progress.say(format_args!("pulling {reference}")),
        matches!(reference, Reference::Registry(_)),
    );
    is_remote.then(announce);
    let found = &source::find(reference, limits, (&work::scratch(cache), disk), progress)?;
    let id = Digest::of(&found.config);
    if wanted.is_some_and(|wanted| *wanted != id) {
        fail!("that now leads to image {}", id.short());
    }
    let work = &Work::claim(cache, &id, progress)?;
    if if_there(fs::metadata(cache.image_path(&id).join(cache::RECORD)))?.is_none() {
        (!is_remote).then(announce);
        let (draft, has_failed) = (work.directory.join("image"), AtomicBool::new(false));
        Pull { cache, found, work, draft, limits, disk, progress, has_failed }.make_image(&id)?;
        work::remove_unused_blobs(cache);
    }
    let tag = Tag { name: reference.to_string(), id, stamp };
    let (draft, path) = (work.directory.join("tag"), cache.tag_path(&tag.name));
    let written =
        fs::write(&draft, serde_json::to_vec(&tag)?).and_then(|()| fs::rename(&draft, &path));
    written.cannot("write", &path).map(|()| tag.id)
}
