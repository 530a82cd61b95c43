//! Reads V7, ustar, GNU and PAX archives, and where they are ambiguous agrees with Docker.

use std::io::{self, BufRead, Read, Seek};

use sedge_libos::overlay::Owners;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::{BLOCK, Member, padding, pax};
use crate::error::{Context, fail, shown};

/// The most bytes in a long name, an extended header or the map of a sparse file.
const LONGEST_EXTENSION: u64 = 1 << 20;

pub struct Reader<R> {
    input: R,
    /// The bytes of the current member that have not been read, and the padding after them.
    left: u64,
    padding: u64,
    extents: Vec<(u64, u64)>,
}

/// What the headers before a member say of it.
#[derive(Default)]
struct Extensions {
    path: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    records: Vec<u8>,
}

/// What is known of a sparse file.
#[derive(Default)]
struct Sparse {
    size: Option<u64>,
    /// The offset and the length of each extent, in turn.
    map: Vec<u64>,
    is_map_in_data: bool,
}

/// In octal, or else in GNU's base 256.
fn signed(field: &[u8]) -> io::Result<i64> {
    let value = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            let start = i128::from((first << 1) as i8 >> 1);
            rest.iter().fold(start, |value, &byte| value << 8 | i128::from(byte)).try_into().ok()
        }
        _ => str::from_utf8(field).ok().and_then(|text| match text.trim_matches([' ', '\0']) {
            "" => Some(0),
            digits => i64::from_str_radix(digits.split('\0').next()?, 8).ok(),
        }),
    };
    value.ok_or_else(|| io::Error::other(format!("a header has {} for a number", shown(field))))
}

fn unsigned(field: &[u8]) -> io::Result<u64> {
    signed(field)?.try_into().map_err(|_| io::Error::other("a header has a negative number"))
}

fn id(number: u64) -> io::Result<u32> {
    match u32::try_from(number) {
        Ok(id) if id != u32::MAX => Ok(id),
        _ => fail!("{number} is too large for a user or a group"),
    }
}

fn has_right_checksum(header: &Header) -> bool {
    let (bytes, field) = (header.as_bytes(), &header.as_old().cksum);
    let sum = |value: fn(u8) -> i64| {
        let of = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i64>();
        of(bytes) - of(field) + of(&[b' '; 8])
    };
    signed(field).is_ok_and(|it| it == sum(i64::from) || it == sum(|byte| (byte as i8).into()))
}

fn device_number(header: &Header) -> io::Result<u32> {
    let ustar = header.as_ustar().map(|it| (it.dev_major, it.dev_minor));
    let (major, minor) =
        ustar.or(header.as_gnu().map(|it| (it.dev_major, it.dev_minor))).unwrap_or_default();
    match (unsigned(&major)?, unsigned(&minor)?) {
        (major @ ..0x1000, minor @ ..0x10_0000) => {
            Ok(rustix::fs::makedev(major as u32, minor as u32) as u32)
        }
        (major, minor) => fail!("Linux has no device {major}:{minor}"),
    }
}

/// What a header says by itself.
fn member_of(header: &Header, path: Vec<u8>) -> io::Result<Member> {
    let fields = header.as_old();
    let mut member = Member { is_hard_link: fields.linkflag == *b"1", path, ..Member::default() };
    let (kind, special_device) = match fields.linkflag[0] {
        0 if member.path.ends_with(b"/") => (libc::S_IFDIR, 0),
        0 | b'0' | b'1' | b'7' | b'S' => (libc::S_IFREG, 0),
        b'2' => (libc::S_IFLNK | 0o777, 0),
        b'3' => (libc::S_IFCHR, device_number(header)?),
        b'4' => (libc::S_IFBLK, device_number(header)?),
        b'5' => (libc::S_IFDIR, 0),
        b'6' => (libc::S_IFIFO, 0),
        other => fail!("it has the unknown type {:?}", char::from(other)),
    };
    let (uid, gid) = (id(unsigned(&fields.uid)?)?, id(unsigned(&fields.gid)?)?);
    let mode = kind | signed(&fields.mode)? as u32 & 0o7777;
    member.item.owners = Owners { uid, gid, mode, special_device };
    (member.item.size, member.item.modified) =
        (unsigned(&fields.size)?, (signed(&fields.mtime)?, 0));
    Ok(member)
}

fn apply_records(member: &mut Member, records: &[u8]) -> io::Result<Sparse> {
    let (mut sparse, mut sparse_name) = (Sparse::default(), None);
    let item = &mut member.item;
    for (key, value) in pax::parse(records)? {
        match key {
            _ if key.starts_with(pax::XATTR) => {
                item.xattrs.push((key[pax::XATTR.len()..].to_vec(), value.to_vec()));
            }
            _ if value.is_empty() => {}
            b"path" => member.path = value.to_vec(),
            b"linkpath" => item.target = value.to_vec(),
            b"size" => item.size = pax::number(value)?,
            b"uid" => item.owners.uid = id(pax::number(value)?)?,
            b"gid" => item.owners.gid = id(pax::number(value)?)?,
            b"mtime" => item.modified = pax::time(value)?,
            b"GNU.sparse.name" => sparse_name = Some(value.to_vec()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => sparse.size = Some(pax::number(value)?),
            b"GNU.sparse.major" => sparse.is_map_in_data = value != b"0",
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                for number in value.split(|&byte| byte == b',') {
                    sparse.map.push(pax::number(number)?);
                }
            }
            _ => {}
        }
    }
    // Of two with one name, the later counts.
    item.xattrs.reverse();
    item.xattrs.sort_by(|one, other| one.0.cmp(&other.0));
    item.xattrs.dedup_by(|one, other| one.0 == other.0);
    member.path = sparse_name.unwrap_or(std::mem::take(&mut member.path));
    Ok(sparse)
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, left: 0, padding: 0, extents: Vec::new() }
    }

    /// The offset and the length of each piece of the current file, in the order of its data.
    pub fn take_extents(&mut self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.extents)
    }

    /// Hands on the next `len` bytes of the current member.
    pub fn copy(
        &mut self,
        mut len: u64,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while len > 0 {
            let bytes = self.input.fill_buf()?;
            let count = len.min(self.left).min(bytes.len() as u64);
            if count == 0 {
                fail!("the archive ends in the middle of a file");
            }
            take(&bytes[..count as usize])?;
            self.input.consume(count as usize);
            (len, self.left) = (len - count, self.left - count);
        }
        Ok(())
    }

    fn begin_data(&mut self, len: u64) {
        (self.left, self.padding) = (len, padding(len));
    }

    fn read_data(&mut self, len: u64, to: &mut Vec<u8>) -> io::Result<()> {
        if len.saturating_add(to.len() as u64) > LONGEST_EXTENSION {
            fail!("an extended header or a sparse map is longer than 1 MiB");
        }
        self.copy(len, |bytes| {
            to.extend_from_slice(bytes);
            Ok(())
        })
    }

    fn next_header(&mut self) -> io::Result<Option<Header>> {
        self.copy(self.left, |_| Ok(()))?;
        // Some writers end with their last byte of data.
        let padding = std::mem::take(&mut self.padding);
        io::copy(&mut self.input.by_ref().take(padding), &mut io::sink())?;
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = Header::new_old();
        match self.input.read_exact(header.as_mut_bytes()) {
            Ok(()) if header.as_bytes() == &[0; BLOCK as usize] => Ok(None),
            Ok(()) if has_right_checksum(&header) => Ok(Some(header)),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => fail!("it is no tar archive, or a damaged one"),
        }
    }

    /// The next member. What is left of the one before is passed over.
    pub fn next_member(&mut self) -> io::Result<Option<Member>> {
        let mut extensions = Extensions::default();
        while let Some(header) = self.next_header()? {
            let kind = header.as_old().linkflag[0];
            if !b"xgLK".contains(&kind) {
                let path = extensions.path.take().unwrap_or_else(|| header.path_bytes().into());
                let member = self.begin_member(&header, path.clone(), extensions);
                return member.map(Some).context(|| shown(&path));
            }
            let mut data = Vec::new();
            self.begin_data(unsigned(&header.as_old().size)?);
            self.read_data(self.left, &mut data)?;
            let text = || data.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
            match kind {
                b'L' => extensions.path = text(),
                b'K' => extensions.target = text(),
                b'x' => extensions.records = data,
                _ => {}
            }
        }
        Ok(None)
    }

    fn begin_member(
        &mut self,
        header: &Header,
        path: Vec<u8>,
        more: Extensions,
    ) -> io::Result<Member> {
        let mut member = member_of(header, path)?;
        member.item.target =
            more.target.or_else(|| header.link_name_bytes().map(Vec::from)).unwrap_or_default();
        let mut sparse = apply_records(&mut member, &more.records)?;
        self.extents.clear();
        if member.file_type() != libc::S_IFLNK && !member.is_hard_link {
            member.item.target.clear();
        }
        if member.file_type() != libc::S_IFREG || member.is_hard_link {
            member.item.size = 0;
            return Ok(member);
        }
        self.begin_data(member.item.size);
        if header.as_old().linkflag == *b"S" {
            sparse = self.read_gnu_map(header)?;
        } else if sparse.is_map_in_data {
            sparse.map = self.read_pax_map()?;
        }
        match sparse.size {
            Some(size) => {
                self.set_extents(&sparse.map, size)?;
                member.item.size = size;
            }
            None => self.extents.push((0, self.left)),
        }
        Ok(member)
    }

    /// It starts in the header, and goes on in blocks of its own.
    fn read_gnu_map(&mut self, header: &Header) -> io::Result<Sparse> {
        let Some(header) = header.as_gnu() else { fail!("a sparse file has no GNU header") };
        let mut map = Vec::new();
        let mut add = |extents: &[GnuSparseHeader]| {
            for extent in extents.iter().take_while(|extent| !extent.is_empty()) {
                map.extend([unsigned(&extent.offset)?, unsigned(&extent.numbytes)?]);
            }
            io::Result::Ok(())
        };
        add(&header.sparse)?;
        let (mut goes_on, mut len) = (header.is_extended(), 0);
        while goes_on && len < LONGEST_EXTENSION {
            let mut more = GnuExtSparseHeader::new();
            self.input.read_exact(more.as_mut_bytes())?;
            add(more.sparse())?;
            (goes_on, len) = (more.is_extended(), len + BLOCK);
        }
        if goes_on {
            fail!("its sparse map is longer than 1 MiB");
        }
        Ok(Sparse { size: Some(unsigned(&header.realsize)?), map, is_map_in_data: false })
    }

    /// It fills the first blocks of the data, with one number in a line and the count first.
    fn read_pax_map(&mut self) -> io::Result<Vec<u64>> {
        let (mut text, mut start, mut numbers) = (Vec::new(), 0, Vec::<u64>::new());
        while numbers.first().is_none_or(|&count| (numbers.len() as u64 - 1) / 2 < count) {
            match text[start..].iter().position(|&byte| byte == b'\n') {
                Some(len) => {
                    numbers.push(pax::number(&text[start..start + len])?);
                    start += len + 1;
                }
                None if text.len() - start > 20 => fail!("its sparse map is malformed"),
                None => self.read_data(BLOCK, &mut text)?,
            }
        }
        Ok(numbers.split_off(1))
    }

    fn set_extents(&mut self, map: &[u64], size: u64) -> io::Result<()> {
        let (mut end, mut stored) = (0, 0);
        for &[offset, len] in map.as_chunks().0 {
            match offset.checked_add(len) {
                Some(next) if offset >= end && next <= size => (end, stored) = (next, stored + len),
                _ => fail!("its sparse map is out of order"),
            }
            self.extents.push((offset, len));
        }
        if stored != self.left {
            fail!("its sparse map does not fit its data");
        }
        Ok(())
    }
}

impl<R: BufRead + Seek> Reader<R> {
    /// Passes over the current member without reading it. Gives the offset and the length of its data.
    pub fn skip(&mut self) -> io::Result<(u64, u64)> {
        let (start, len) = (self.input.stream_position()?, std::mem::take(&mut self.left));
        self.input.seek_relative(len.try_into().context(|| "a file is too long")?)?;
        Ok((start, len))
    }
}
