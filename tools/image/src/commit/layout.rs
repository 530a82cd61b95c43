//! Adds to an OCI layout. Each file enters by a rename, and `index.json` last, so the layout is
//! sound at every moment.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use sedge_manifest::path::quote;
use sedge_runtime::image::Digest;
use serde_json::{Value, json};

use crate::error::{Context, fail, if_there};
use crate::hashing::{CHUNK, Hashing, Sparing, check_digest, is_whole, open_regular};
use crate::limits::{Disk, Limit};
use crate::oci;

const MARKER: &str = "oci-layout";
const INDEX: &str = "index.json";
const BLOBS: &str = "blobs/sha256";
/// Only the holder of the lock uses it.
const DRAFT: &str = ".sedge-draft";

pub struct Layout {
    directory: PathBuf,
    lock: File,
    disk: Disk,
    limit: Limit,
}

impl Layout {
    /// A directory that is missing or empty becomes one. It waits for another `sedge commit`.
    pub fn open(directory: &Path, limit: Limit) -> io::Result<Self> {
        fs::create_dir_all(directory).cannot("make", directory)?;
        let lock = File::open(directory).cannot("open", directory)?;
        lock.lock().cannot("lock", directory)?;
        let this = Self { directory: directory.into(), lock, disk: Disk::under(directory), limit };
        match this.read(MARKER)? {
            Some(marker) if marker["imageLayoutVersion"] == "1.0.0" => {}
            None if fs::read_dir(directory)?.flatten().all(|it| it.file_name() == DRAFT) => {
                this.write(MARKER, &json!({ "imageLayoutVersion": "1.0.0" }))?;
            }
            _ => fail!("{} is no OCI layout of version 1.0.0, and is not empty", quote(directory)),
        }
        this.index()?;
        fs::create_dir_all(directory.join(BLOBS)).cannot("write to", directory).map(|()| this)
    }

    fn read(&self, name: &str) -> io::Result<Option<Value>> {
        let path = self.directory.join(name);
        let parse =
            |file| io::Result::Ok(serde_json::from_slice(&self.limit.read_all(file, "it")?)?);
        if_there(open_regular(&path).and_then(parse)).cannot("read", &path)
    }

    fn index(&self) -> io::Result<Value> {
        let empty = || json!({ "schemaVersion": 2, "mediaType": oci::INDEX });
        let mut index = self.read(INDEX)?.unwrap_or_else(empty);
        match index["manifests"] {
            Value::Array(_) => {}
            Value::Null if index.is_object() => index["manifests"] = json!([]),
            _ => fail!("{} is malformed", quote(self.directory.join(INDEX))),
        }
        Ok(index)
    }

    /// Gives the digest and the length of the draft.
    fn draft(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<(Digest, u64)> {
        let path = self.directory.join(DRAFT);
        let file = if_there(fs::remove_file(&path)).and_then(|_| File::create_new(&path));
        let file = file.cannot("write to", &self.directory)?;
        let mut output = BufWriter::with_capacity(CHUNK, Hashing::new(Sparing(&file, &self.disk)));
        fill(&mut output)?;
        let (digest, len, _) = output.into_inner().map_err(|it| it.into_error())?.finish();
        file.sync_data().map(|()| (digest, len))
    }

    fn publish(&self, path: &Path) -> io::Result<()> {
        fs::rename(self.directory.join(DRAFT), path).cannot("write", path)
    }

    fn write(&self, name: &str, value: &Value) -> io::Result<()> {
        let path = self.directory.join(name);
        self.draft(|to| Ok(serde_json::to_writer(to, value)?))?;
        if let Ok(old) = fs::metadata(&path) {
            fs::set_permissions(self.directory.join(DRAFT), old.permissions())?;
        }
        self.publish(&path)?;
        self.lock.sync_all()
    }

    fn blob(&self, digest: &Digest) -> PathBuf {
        self.directory.join(BLOBS).join(digest.hex())
    }

    pub fn has(&self, digest: &Digest, size: u64) -> bool {
        is_whole(&self.blob(digest), digest, size)
    }

    /// Adds the blob that `fill` writes, and gives its digest and its length.
    pub fn add(
        &self,
        expected: Option<&Digest>,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<(Digest, u64)> {
        let (digest, len) = self.draft(fill)?;
        expected.iter().try_for_each(|expected| check_digest(&digest, expected))?;
        self.publish(&self.blob(&digest)).map(|()| (digest, len))
    }

    /// Takes the tag from what had it. All else in the index stays as it is.
    pub fn set_tag(&self, tag: &str, mut manifest: Value) -> io::Result<()> {
        File::open(self.directory.join(BLOBS))?.sync_all()?;
        let mut index = self.index()?;
        let all = index["manifests"].as_array_mut().expect("an index has them");
        manifest["annotations"] = json!({ oci::TAG: tag });
        all.retain(|entry| entry["annotations"][oci::TAG] != tag);
        all.push(manifest);
        self.write(INDEX, &index)
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.directory.join(DRAFT));
    }
}
