//! A process's mappings, one by one. The host's list is the exact one: it is read as far as they are
//! asked for, and Sedge's own mappings are taken out of it.

use alloc::collections::{BTreeMap, VecDeque};
use core::ops::Range;

use sedge_pal::guest::Sink;
use sedge_pal::memory::{PAGE, USER_END};

use super::subject::Subject;
use crate::base::prelude::*;
use crate::base::span::Span;
use crate::base::text::{self, Text};
use crate::memory::MemoryInfo;
use crate::memory::copies::{CHECKED_COPY, Original};
use crate::memory::patch::POOL;
use crate::vfs::numbers::Identity;

#[derive(Clone, Default)]
pub(super) struct Mapping {
    pub range: Range<u64>,
    pub access: [u8; 4],
    pub offset: u64,
    /// Of its file, on the host. The inode is 0 if it has none.
    pub identity: Identity,
    pub name: Vec<u8>,
    /// Its further lines in `smaps`.
    pub details: Vec<u8>,
    /// The host maps its last part from a snapshot.
    is_restored: bool,
}

/// The amount on a line of details, if that is in kilobytes.
pub(super) fn amount(line: &[u8]) -> Option<u64> {
    let digits = line.strip_suffix(b" kB")?.iter().rev().take_while(|byte| byte.is_ascii_digit());
    let add = |(sum, unit), digit: &u8| (sum + u64::from(digit - b'0') * unit, unit * 10);
    Some(digits.take(18).fold((0, 1), add).0)
}

/// The key of a line of details, if its amount adds up over mappings.
pub(super) fn count_key(line: &[u8]) -> Option<&[u8]> {
    let key = text::split(line, b':')?.0;
    (line.ends_with(b" kB") && !key.ends_with(b"PageSize")).then_some(key)
}

pub(super) fn push_count(out: &mut Text, key: &[u8], amount: u64) {
    out.push(key);
    out.push(b": ");
    out.push_decimal(amount, 22usize.saturating_sub(key.len()));
    out.push(b" kB\n");
}

/// Splits off the first line, with its newline.
fn first_line(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| byte == b'\n').map_or(text.len(), |at| at + 1))
}

impl Mapping {
    /// Takes the first of the host's `list`.
    fn parse(list: &mut &[u8]) -> Option<Self> {
        let mut until = |end| {
            let word;
            (word, *list) = text::split(list, end)?;
            Some(word)
        };
        let range = text::hexadecimal(until(b'-')?)?..text::hexadecimal(until(b' ')?)?;
        let (access, offset) = (until(b' ')?.try_into().ok()?, text::hexadecimal(until(b' ')?)?);
        let identity = (text::device(until(b' ')?)?, text::decimal(until(b' ')?)?);
        let name = until(b'\n')?.trim_ascii_start().to_vec();
        let details = *list;
        while list.first().is_some_and(u8::is_ascii_uppercase) {
            *list = first_line(list).1;
        }
        let details = details[..details.len() - list.len()].to_vec();
        Some(Self { range, access, offset, identity, name, details, is_restored: false })
    }

    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn has_file(&self) -> bool {
        self.identity.1 != 0
    }

    pub fn allows(&self, letter: u8) -> bool {
        self.access.contains(&letter)
    }

    /// It comes last in `maps` and `smaps`, and counts as no mapping anywhere else.
    fn is_vsyscall(&self) -> bool {
        self.range.start >= USER_END
    }

    fn overlaps(&self, other: &Range<u64>) -> bool {
        self.range.start < other.end && other.start < self.range.end
    }

    /// Whether the two would be one, had no syscall in them been patched and no page restored.
    fn continues_in(&self, next: &Self) -> bool {
        (self.access[2] == b'x' || self.is_restored || next.is_restored)
            && self.range.end == next.range.start
            && (self.access, self.identity, &self.name) == (next.access, next.identity, &next.name)
            && (!self.has_file() || self.offset.wrapping_add(self.len()) == next.offset)
    }

    /// `change` is given each line of details, with its key if it is a count, and gives the new count.
    fn recount(&mut self, mut change: impl FnMut(Option<&[u8]>, u64) -> u64) {
        let mut out = Text::default();
        for line in text::lines(&self.details) {
            let key = count_key(line);
            let new = change(key, amount(line).unwrap_or(0));
            match key {
                Some(key) => push_count(&mut out, key, new),
                None => out.push_line(line),
            }
        }
        self.details = out.0;
    }

    fn absorb(&mut self, next: Self) {
        (self.range.end, self.is_restored) = (next.range.end, next.is_restored);
        let mut added = text::lines(&next.details).map(amount);
        self.recount(|_, sum| sum + added.next().flatten().unwrap_or(0));
    }

    /// The first part that is taken gets all the counts.
    fn take_part(&mut self, range: Range<u64>) -> Self {
        let mut part = Self { range, ..self.clone() };
        let size = part.len() / 1024;
        part.recount(|key, amount| if key == Some(b"Size") { size } else { amount });
        self.recount(|_, _| 0);
        part
    }

    pub fn make_anonymous(&mut self, name: &[u8]) {
        (self.name, self.identity, self.offset) = (name.into(), (0, 0), 0);
    }

    fn label(&mut self, special: &Special) {
        if self.overlaps(&special.vdso) {
            self.make_anonymous(b"[vdso]");
        } else if !self.has_file() && self.overlaps(&special.heap) {
            self.name = b"[heap]".into();
        } else if !self.has_file() && self.range.contains(&special.stack) {
            self.name = b"[stack]".into();
        }
    }
}

/// What the host's list does not tell.
struct Special {
    /// Sedge's own. Both their starts and their ends are in order.
    hidden: Vec<Range<u64>>,
    heap: Range<u64>,
    vdso: Range<u64>,
    stack: u64,
}

impl Special {
    fn of(subject: Subject<'_>) -> Result<Self> {
        let shown = subject.try_proc_info()?;
        let (heap, pools) = if subject.is_own() {
            let space = subject.task.memory().lock();
            (space.heap.clone(), space.patches.pools.clone())
        } else {
            let memory: MemoryInfo = subject.peek(shown.memory).unwrap_or_default();
            (memory.heap.range(), subject.items::<u64>(memory.pools))
        };
        let pools = pools.iter().map(|&pool| pool..pool.saturating_add(POOL));
        let mut hidden: Vec<_> = shown.reserved.map(Span::range).into_iter().chain(pools).collect();
        hidden.sort_unstable_by_key(|range| range.start);
        hidden.dedup_by(|range, before| range.end <= before.end);
        let auxiliary = subject.items::<[u64; 2]>(shown.auxiliary);
        let vdso = auxiliary.into_iter().find(|[key, _]| *key == libc::AT_SYSINFO_EHDR);
        let vdso = vdso.map_or(0..0, |[_, start]| start..start.saturating_add(PAGE));
        Ok(Self { hidden, heap, vdso, stack: shown.stack_start })
    }
}

pub(super) struct Mappings {
    /// The host's list, until its end.
    file: Option<HostFd>,
    offset: usize,
    /// How much of that to read at least, each time.
    step: usize,
    /// What has been read of it and not yet parsed.
    text: Vec<u8>,
    /// The last may go on in one that has not been read.
    ready: VecDeque<Mapping>,
    /// What the host calls each mapped file, once a copy has been met.
    names: Option<BTreeMap<Identity, Vec<u8>>>,
}

impl Mappings {
    const LONGEST_STEP: usize = 32 << 10;

    /// `file` is `maps` or `smaps`, of which about `len` bytes are wanted. A zombie has no mappings.
    pub fn new(subject: Subject<'_>, file: &str, len: usize) -> Result<Self> {
        let file = (!subject.member.is_reaper()).then(|| subject.file(file).open(libc::O_RDONLY));
        let (file, step) = (file.transpose()?, len.saturating_add(256));
        Ok(Self { file, offset: 0, step, text: Vec::new(), ready: VecDeque::new(), names: None })
    }

    /// Gives each to `work`, but for the page of `vsyscall`.
    pub fn for_each(subject: Subject<'_>, file: &str, mut work: impl FnMut(Mapping)) -> Result<()> {
        let mut all = Self::new(subject, file, usize::MAX)?;
        while let Some(mapping) = all.next(subject)?.filter(|it| !it.is_vsyscall()) {
            work(mapping);
        }
        Ok(())
    }

    pub fn next(&mut self, subject: Subject<'_>) -> Result<Option<Mapping>> {
        while self.ready.len() < 2 && self.file.is_some() {
            let len = self.read()?;
            self.parse(subject, len)?;
        }
        Ok(self.ready.pop_front())
    }

    /// Reads on, by steps that grow. Returns how much of the text is known to be whole mappings.
    fn read(&mut self) -> Result<usize> {
        let mut len = self.text.len();
        self.text.resize(len + self.step.max(self.offset).min(Self::LONGEST_STEP), 0);
        while let Some(file) = self.file.as_ref().filter(|_| len < self.text.len()) {
            match file.read_at(Sink::own(&mut self.text[len..]), self.offset as i64)? {
                0 => self.file = None,
                count => (len, self.offset) = (len + count, self.offset + count),
            }
        }
        self.text.truncate(len);
        let starts_mapping = |pair: &[u8]| pair[0] == b'\n' && !pair[1].is_ascii_uppercase();
        Ok(match self.file {
            Some(_) => self.text.windows(2).rposition(starts_mapping).map_or(0, |at| at + 1),
            None => len,
        })
    }

    fn parse(&mut self, subject: Subject<'_>, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // Pools only ever come, so one that is in the text is also in the list that is read after it.
        let (special, snapshot) = (Special::of(subject)?, subject.task.snapshot_file());
        let mut text = core::mem::take(&mut self.text);
        let mut list = &text[..len];
        while let Some(mut mapping) = Mapping::parse(&mut list) {
            if mapping.has_file() && mapping.identity == snapshot {
                mapping.make_anonymous(b"");
                mapping.is_restored = true;
            }
            self.hide_copy(subject, &mut mapping);
            self.add_guests_parts(mapping, &special);
        }
        text.drain(..len);
        self.text = text;
        Ok(())
    }

    /// To the guest, a copy that was made to be executed is the file itself. Other mappings of that
    /// file know what it is called by now.
    fn hide_copy(&mut self, subject: Subject<'_>, mapping: &mut Mapping) {
        let original =
            Original::of(&mapping.name).or_else(|| Original::behind(CHECKED_COPY, &mapping.name));
        let Some(Original { identity, name, .. }) = original else { return };
        let names = self.names.get_or_insert_with(|| {
            let text = subject.file("maps").read().unwrap_or_default();
            let (mut list, mut names) = (&text[..], BTreeMap::new());
            while let Some(other) = Mapping::parse(&mut list) {
                names.entry(other.identity).or_insert(other.name);
            }
            names
        });
        mapping.name = names.get(&identity).map_or(name, |name| name).to_vec();
        mapping.identity = identity;
    }

    /// The host may have joined one of the guest's anonymous mappings with one of Sedge's.
    fn add_guests_parts(&mut self, mut mapping: Mapping, special: &Special) {
        let Range { mut start, end } = mapping.range;
        let later = &special.hidden[special.hidden.partition_point(|own| own.end <= start)..];
        for own in later.iter().take_while(|own| own.start < end) {
            if start < own.start {
                self.add(mapping.take_part(start..own.start), special);
            }
            start = own.end;
        }
        if start == mapping.range.start {
            self.add(mapping, special);
        } else if start < end {
            self.add(mapping.take_part(start..end), special);
        }
    }

    fn add(&mut self, mut mapping: Mapping, special: &Special) {
        mapping.label(special);
        match self.ready.back_mut() {
            Some(last) if last.continues_in(&mapping) => last.absorb(mapping),
            _ => self.ready.push_back(mapping),
        }
    }
}
