//! Writes ustar headers, with a PAX header before each that cannot say it all.

use std::io::{self, Read, Write};

use tar::{EntryType, Header};

use super::{BLOCK, Member, padding, pax};
use crate::error::{fail, shown};

/// The first numbers that fields of 8 and of 12 bytes cannot hold.
const SHORT_FIELD: u64 = 1 << 21;
const LONG_FIELD: u64 = 1 << 33;

pub struct Writer<W>(pub W);

impl<W: Write> Writer<W> {
    /// `content` is that of a regular file.
    pub fn add(&mut self, member: &Member, content: impl Read) -> io::Result<()> {
        let Member { path, item, is_hard_link } = member;
        let (mut header, mut records) = (Header::new_ustar(), Vec::new());
        let kind = match member.file_type() {
            _ if *is_hard_link => EntryType::Link,
            libc::S_IFDIR => EntryType::Directory,
            libc::S_IFLNK => EntryType::Symlink,
            libc::S_IFCHR => EntryType::Char,
            libc::S_IFBLK => EntryType::Block,
            libc::S_IFIFO => EntryType::Fifo,
            _ => EntryType::Regular,
        };
        let size = if kind.is_file() { item.size } else { 0 };
        header.set_entry_type(kind);
        header.set_mode(item.owners.mode & 0o7777);
        header.set_device_major(rustix::fs::major(item.owners.special_device.into()))?;
        header.set_device_minor(rustix::fs::minor(item.owners.special_device.into()))?;

        let mut number = |key: &[u8], value: u64, too_large: u64| {
            if value >= too_large {
                records.extend(pax::record(key, value.to_string().as_bytes()));
            }
            if value < too_large { value } else { 0 }
        };
        header.set_uid(number(b"uid", item.owners.uid.into(), SHORT_FIELD));
        header.set_gid(number(b"gid", item.owners.gid.into(), SHORT_FIELD));
        header.set_size(number(b"size", size, LONG_FIELD));
        let seconds = item.modified.0.clamp(0, LONG_FIELD as i64 - 1);
        header.set_mtime(seconds as u64);
        if item.modified != (seconds, 0) {
            records.extend(pax::record(b"mtime", pax::spell_time(item.modified).as_bytes()));
        }

        let path = match &path[..] {
            [] => b"./".to_vec(),
            path if kind.is_dir() => [path, b"/"].concat(),
            path => path.to_vec(),
        };
        let fields = header.as_old_mut();
        for (key, field, text) in
            [("path", &mut fields.name, &path), ("linkpath", &mut fields.linkname, &item.target)]
        {
            field.iter_mut().zip(text).for_each(|(to, &byte)| *to = byte);
            if text.len() > field.len() {
                records.extend(pax::record(key.as_bytes(), text));
            }
        }
        for (name, value) in &item.xattrs {
            if name.contains(&b'=') {
                fail!("a layer cannot hold the xattr {}, whose name has a =", shown(name));
            }
            records.extend(pax::record(&[pax::XATTR, name].concat(), value));
        }

        if !records.is_empty() {
            let mut extension = Header::new_ustar();
            extension.set_path("PaxHeader")?;
            extension.set_entry_type(EntryType::XHeader);
            extension.set_size(records.len() as u64);
            self.put(extension, records.len() as u64, &records[..])?;
        }
        self.put(header, size, content)
    }

    fn put(&mut self, mut header: Header, size: u64, content: impl Read) -> io::Result<()> {
        header.set_cksum();
        self.0.write_all(header.as_bytes())?;
        if io::copy(&mut content.take(size), &mut self.0)? != size {
            fail!("it has shrunk meanwhile");
        }
        self.0.write_all(&[0; BLOCK as usize][..padding(size) as usize])
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.0.write_all(&[0; 2 * BLOCK as usize]).map(|()| self.0)
    }
}
