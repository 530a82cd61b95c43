//! The files of a layout, in a directory or in an archive.

use std::io::{self, Read};
use std::path::PathBuf;

use super::archive::Archive;
use crate::error::Context;
use crate::hashing::open_regular;
use crate::limits::Limit;

pub enum Files {
    /// Only fixed names and digests are looked up in it.
    Directory(PathBuf),
    Archive(Archive),
}

impl Files {
    /// With its length.
    pub fn open(&self, name: &str) -> io::Result<(Box<dyn Read + '_>, u64)> {
        match self {
            Self::Directory(directory) => {
                let path = directory.join(name);
                let file = open_regular(&path).cannot("read", &path)?;
                let len = file.metadata()?.len();
                Ok((Box::new(file), len))
            }
            Self::Archive(archive) => {
                let (part, len) = archive.file(name)?;
                Ok((Box::new(part), len))
            }
        }
    }

    pub fn read(&self, name: &str, limit: Limit) -> io::Result<Vec<u8>> {
        limit.read_all(self.open(name)?.0, name)
    }
}
