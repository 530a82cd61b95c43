//! Strings and byte buffers in guest memory.

use alloc::vec;
use core::fmt::{self, Formatter};

use sedge_pal as pal;
use sedge_pal::errno::ENAMETOOLONG;
use sedge_pal::{GuestAddr, Result};
use smallvec::SmallVec;

use super::{Arg, Call, In, Quoted, Show, show_list};

/// A guest's path or other short string, without its NUL.
pub(crate) type Path = SmallVec<[u8; 128]>;

/// Reads a string of fewer than `limit` bytes. A longer one gives `ENAMETOOLONG`.
pub(crate) fn read_string(address: GuestAddr, limit: usize) -> Result<Path> {
    let mut text = Path::new();
    read_string_into(address, limit, &mut text).map(|()| text)
}

#[inline(always)]
fn read_string_into(address: GuestAddr, limit: usize, text: &mut Path) -> Result<()> {
    *text = Path::from_buf([0; _]);
    let mut len = 0;
    loop {
        text.truncate(limit);
        len += pal::guest::read_string(address + len, &mut text[len..])?;
        if len < text.len() {
            text.truncate(len);
            return Ok(());
        }
        if len == limit {
            return Err(ENAMETOOLONG);
        }
        text.resize(len * 4, 0);
    }
}

/// Shows up to `shown` of the `len` bytes at `address`.
fn show_bytes(f: &mut Formatter<'_>, address: GuestAddr, len: usize, shown: usize) -> fmt::Result {
    let mut bytes = vec![0; len.min(shown)];
    match pal::guest::read(address, &mut bytes) {
        Ok(()) => write!(f, "{}{}", Quoted(&bytes), if len > shown { "..." } else { "" }),
        Err(_) => address.show(f),
    }
}

fn show_string(f: &mut Formatter<'_>, address: GuestAddr, shown: usize) -> fmt::Result {
    match read_string(address, shown + 1) {
        Ok(text) => write!(f, "{}", Quoted(&text)),
        Err(_) => show_bytes(f, address, usize::MAX, shown),
    }
}

/// A pointer to a path, or to another string that ends in NUL.
#[derive(Clone, Copy)]
pub(crate) struct PathArg(pub GuestAddr);

impl PathArg {
    #[inline]
    pub fn read(self) -> Result<Path> {
        read_string(self.0, libc::PATH_MAX as usize)
    }

    /// Like [`Self::read`], without moving the bytes that were just stored, which stalls the processor.
    #[inline(always)]
    pub fn read_into(self, path: &mut Path) -> Result<()> {
        read_string_into(self.0, libc::PATH_MAX as usize, path)
    }
}

impl Show for PathArg {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show_string(f, self.0, 1024)
    }
}
value_arg!(PathArg, |register| PathArg(GuestAddr(register)));

/// A list of strings that ends in a null pointer, such as `argv`.
#[derive(Clone, Copy)]
pub(crate) struct StringList(pub GuestAddr);

impl StringList {
    /// The address of each string. A null list is empty.
    pub fn addresses(self) -> impl Iterator<Item = Result<GuestAddr>> {
        let list = In::<GuestAddr>::new(self.0);
        let entries =
            (0..).take_while(move |_| !self.0.is_null()).map(move |index| list.at(index).read());
        entries.take_while(|entry| *entry != Ok(GuestAddr::NULL))
    }

    /// Shows an environment with each entry cut after its `=`, or at its start if it has none.
    pub fn names(self) -> impl fmt::Display {
        let name = |address: GuestAddr| {
            let mut start = [0; 100];
            let len = pal::guest::read_string(address, &mut start).unwrap_or(0);
            let len = start[..len].iter().position(|&byte| byte == b'=').map_or(0, |at| at + 1);
            fmt::from_fn(move |f| write!(f, "{}...", Quoted(&start[..len])))
        };
        fmt::from_fn(move |f| show_list(f, self.addresses().map_while(Result::ok).map(name)))
    }
}

impl Show for StringList {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let strings = self.addresses().map_while(Result::ok);
        show_list(f, strings.map(|address| fmt::from_fn(move |f| show_string(f, address, 100))))
    }
}
value_arg!(StringList, |register| StringList(GuestAddr(register)));

const BYTES_SHOWN: usize = 64;

/// Bytes that the call reads. The next argument says how many.
#[derive(Clone, Copy)]
pub(crate) struct InBytes(pub GuestAddr);

impl Arg for InBytes {
    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        // `sedge explain` reads a program's complaints, and their point is often at the end.
        let is_stderr = call.index == 1 && call.registers[0] == 2;
        show_bytes(f, self.0, call.neighbour(1), if is_stderr { 512 } else { BYTES_SHOWN })
    }
}

/// Room that the call fills. The next argument says how much there is, and the result how much of
/// it was used.
#[derive(Clone, Copy)]
pub(crate) struct OutBytes(pub GuestAddr);

impl Arg for OutBytes {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match call.success() {
            Some(len) => show_bytes(f, self.0, len.min(call.neighbour(1)) as usize, BYTES_SHOWN),
            None => self.0.show(f),
        }
    }
}
