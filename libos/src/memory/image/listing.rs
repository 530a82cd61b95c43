//! The guest's mappings, as the host lists them.

use core::ops::Range;

use sedge_pal::system::procfs::{HostTask, Source};

use crate::base::prelude::*;
use crate::memory::copies::Original;
use crate::memory::{GuestPages, Protection};

bitflags::bitflags! {
    #[derive(Clone, Copy, Serialize, Deserialize)]
    pub(crate) struct Traits: u16 {
        const SHARED = 1;
        const MAY_WRITE = 1 << 1;
        const GROWS_DOWN = 1 << 2;
        const UNRESERVED = 1 << 3;
        const LEFT_OUT_OF_FORK = 1 << 4;
        const WIPED_ON_FORK = 1 << 5;
        const LEFT_OUT_OF_DUMP = 1 << 6;
        const HUGE_PAGES = 1 << 7;
        const NO_HUGE_PAGES = 1 << 8;
        const GUARDED = 1 << 9;
        const DEVICE = 1 << 10;
        const LOCKED = 1 << 11;
        const LOCKED_ON_FAULT = 1 << 12;
    }
}

/// The host's word for each trait, and the advice that gives it.
const TRAITS: [(Traits, &str, Option<i32>); 13] = [
    (Traits::LOCKED, "lo", None),
    (Traits::LOCKED_ON_FAULT, "lf", None),
    (Traits::MAY_WRITE, "mw", None),
    (Traits::GROWS_DOWN, "gd", None),
    (Traits::UNRESERVED, "nr", None),
    (Traits::GUARDED, "gu", None),
    (Traits::DEVICE, "io", None),
    (Traits::DEVICE, "pf", None),
    (Traits::LEFT_OUT_OF_FORK, "dc", Some(libc::MADV_DONTFORK)),
    (Traits::WIPED_ON_FORK, "wf", Some(libc::MADV_WIPEONFORK)),
    (Traits::LEFT_OUT_OF_DUMP, "dd", Some(libc::MADV_DONTDUMP)),
    (Traits::HUGE_PAGES, "hg", Some(libc::MADV_HUGEPAGE)),
    (Traits::NO_HUGE_PAGES, "nh", Some(libc::MADV_NOHUGEPAGE)),
];

impl Traits {
    pub(crate) fn advise(self, pages: &GuestPages) -> Result<()> {
        for (has, _, advice) in TRAITS.into_iter().filter(|&(has, ..)| self.contains(has)) {
            match advice.map(|advice| pages.advise(advice)) {
                // A host without huge pages knows no advice about them.
                Some(Err(EINVAL)) if has.intersects(Self::HUGE_PAGES | Self::NO_HUGE_PAGES) => {}
                result => result.unwrap_or(Ok(()))?,
            }
        }
        Ok(())
    }

    /// How a file must be open to be mapped like this.
    pub fn access_mode(self) -> i32 {
        if self.contains(Self::SHARED | Self::MAY_WRITE) { libc::O_RDWR } else { libc::O_RDONLY }
    }
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub protection: Protection,
    pub traits: Traits,
    pub offset: u64,
    /// The device and inode of its file. The inode is 0 if it has none.
    pub identity: (u64, u64),
    /// As [`HostFd::host_name`] gives it.
    pub name: Vec<u8>,
    pub key: u8,
    /// Whether it has pages that are not its file's.
    pub has_own_pages: bool,
}

impl Mapping {
    /// Leaves out the pages that a fork would wipe. Those of `MAP_DROPPABLE` are among them.
    pub fn wipe(&mut self) {
        self.has_own_pages &= !self.traits.contains(Traits::WIPED_ON_FORK);
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights) = (field()?.split_once('-')?, field()?.as_bytes());
        let (offset, (major, minor)) = (hex(field()?)?, field()?.split_once(':')?);
        let device = libc::makedev(hex(major)? as u32, hex(minor)? as u32);
        let identity = (device, field()?.parse().ok()?);
        let mut name = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
        while let Some(at) = name.windows(4).position(|escape| escape == b"\\012") {
            name.splice(at..at + 4, *b"\n");
        }
        let (identity, name) = match Original::of(&name) {
            Some(original) => (original.identity, original.name.to_vec()),
            None => (identity, name),
        };
        let has = |index: usize| u32::from(rights.get(index).is_some_and(|&right| right != b'-'));
        Some(Self {
            range: hex(start)?..hex(end)?,
            protection: Protection(has(0) | has(1) << 1 | has(2) << 2),
            traits: if rights.ends_with(b"s") { Traits::SHARED } else { Traits::empty() },
            offset,
            identity,
            name,
            key: 0,
            has_own_pages: false,
        })
    }

    fn add_detail(&mut self, line: &[u8]) {
        let value = |name: &[u8]| Some(line.strip_prefix(name)?.trim_ascii());
        if let Some(size) =
            value(b"Anonymous:").or_else(|| value(b"Swap:")).or_else(|| value(b"Private_Hugetlb:"))
        {
            self.has_own_pages |= !size.starts_with(b"0");
        } else if let Some(key) = value(b"ProtectionKey:") {
            // The host gives memory that can only be executed a key on its own.
            let key = str::from_utf8(key).ok().filter(|_| self.protection != Protection::PROT_EXEC);
            self.key = key.and_then(|key| key.parse().ok()).unwrap_or(0);
        } else if let Some(words) = value(b"VmFlags:") {
            for word in words.split(|&byte| byte == b' ') {
                let known = TRAITS.iter().find(|(_, known, _)| known.as_bytes() == word);
                self.traits.extend(known.map(|&(has, ..)| has));
            }
        }
    }
}

/// The mappings of this process that are not Sedge's own. Without details, which take time to get,
/// a mapping has no key, no own pages, and no trait but being shared.
pub(crate) fn mappings(with_details: bool) -> Result<Vec<Mapping>> {
    let this = HostTask::current_thread();
    let text = Source::Task(this, if with_details { "smaps" } else { "maps" }).read()?;
    let mut all = Vec::<Mapping>::new();
    for line in text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        match all.last_mut().filter(|_| line[0].is_ascii_uppercase()) {
            Some(mapping) => mapping.add_detail(line),
            None => all.push(Mapping::parse(line).ok_or(EIO)?),
        }
    }
    all.retain(|mapping| GuestPages::new(mapping.range.clone()).is_ok());
    Ok(all)
}
