//! Turns layers into a tree and its index.

mod stream;
mod tree;

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use indicatif::ProgressBar;
use sedge_runtime::image::Digest;

use self::tree::Tree;
use crate::compression::Compression;
use crate::error::{Context, shown};
use crate::hashing::{CHUNK, check_digest};
use crate::limits::{Disk, Limits};
use crate::tar::Reader;

pub struct Unpacker<'a> {
    tree: Tree<'a>,
    limits: Limits,
    /// The length of the layers so far, once decompressed.
    unpacked: u64,
}

impl<'a> Unpacker<'a> {
    /// Makes the directory of the tree.
    pub fn new(directory: &Path, limits: Limits, disk: &'a Disk) -> io::Result<Self> {
        let tree = Tree::new(directory, limits, disk).cannot("make", directory)?;
        Ok(Self { tree, limits, unpacked: 0 })
    }

    /// Puts a layer on top. `diff_id` is its digest once it is decompressed.
    pub fn add(
        &mut self,
        blob: File,
        diff_id: &Digest,
        bar: &ProgressBar,
    ) -> io::Result<Compression> {
        let mut blob = BufReader::with_capacity(CHUNK, bar.wrap_read(blob));
        let compression = Compression::of(&mut blob)?;
        let Self { tree, limits, unpacked } = self;
        tree.begin_layer();
        let count = |len| {
            *unpacked += len;
            limits.size.check(*unpacked, "the unpacked image")
        };
        let digest = stream::read(
            || compression.reader(blob),
            count,
            |input| {
                let mut archive = Reader::new(input);
                while let Some(member) = archive.next_member()? {
                    let path = member.path.clone();
                    tree.add(member, &mut archive).context(|| shown(&path))?;
                }
                Ok(())
            },
        )?;
        check_digest(&digest, diff_id).context(|| "it does not fit the config's diff_id")?;
        Ok(compression)
    }

    /// The index, and the bytes in the files.
    pub fn finish(self) -> io::Result<(Vec<u8>, u64)> {
        self.tree.finish()
    }
}
