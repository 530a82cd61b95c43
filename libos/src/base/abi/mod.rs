//! The types of syscall arguments. Each knows how to come out of a register and how to print.
//!
//! Decoding never fails, so that a handler reports errors in the order that Linux does.

#[macro_use]
mod declare;
pub(crate) mod dirent;
pub(crate) mod fd;
mod iovec;
mod json;
pub(crate) mod mode;
pub(crate) mod open;
mod pointer;
mod selected;
mod show;
pub(crate) mod signal;
mod text;
pub(crate) mod time;

use core::fmt::{self, Formatter};

use sedge_pal::{GuestAddr, Result};
use syscalls::Sysno;

pub(crate) use self::fd::Fd;
pub(crate) use self::iovec::{Buffers, Iovec, MAX_TRANSFER, TransferFlags, Vector, Whence};
pub use self::json::JsonArguments;
pub(crate) use self::json::append_json;
pub(crate) use self::mode::Mode;
pub(crate) use self::open::{AccessMode, OpenFlags};
pub(crate) use self::pointer::{In, InOut, Out, Plain, read_extensible};
pub(crate) use self::selected::{Selected, Selector};
pub(crate) use self::show::{Quoted, Show, Shown, show_flags, show_list};
pub(crate) use self::text::{InBytes, OutBytes, Path, PathArg, StringList, read_string};

/// The call that an argument belongs to, for those whose meaning depends on the others.
pub(crate) struct Call<'a> {
    pub registers: &'a [u64; 6],
    /// Which argument is being shown.
    pub index: usize,
    /// `None` before the call has run.
    pub result: Option<Result<u64>>,
}

impl Call<'_> {
    /// The argument that lies `offset` places after (or before) this one.
    pub fn neighbour<T: Arg>(&self, offset: isize) -> T {
        let register = self.registers.get(self.index.wrapping_add_signed(offset));
        T::from_register(register.copied().unwrap_or(0))
    }

    /// What the call returned, if it has succeeded.
    pub fn success(&self) -> Option<u64> {
        self.result.and_then(Result::ok)
    }
}

pub(crate) trait Arg: Copy {
    /// Whether to show it again once the call has returned.
    const IS_OUTPUT: bool = false;

    fn from_register(register: u64) -> Self;

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result;
}

/// Null is `None`.
impl<T: Arg> Arg for Option<T> {
    const IS_OUTPUT: bool = T::IS_OUTPUT;

    #[inline]
    fn from_register(register: u64) -> Self {
        (register != 0).then(|| T::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Some(inner) => inner.show_in(call, f),
            None => f.write_str("NULL"),
        }
    }
}

value_arg!(i32, |register| register as i32);
value_arg!(u32, |register| register as u32);
value_arg!(i64, |register| register as i64);
value_arg!(u64, |register| register);
value_arg!(usize, |register| register as usize);
value_arg!(GuestAddr, |register| GuestAddr(register));

/// A number that reads best in hexadecimal and has no names.
#[derive(Clone, Copy)]
pub(crate) struct Hex(pub u64);

impl Show for Hex {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
value_arg!(Hex, |register| Hex(register));

/// What a handler may return.
pub(crate) trait Return {
    fn into_register(self) -> u64;
}

impl Return for () {
    #[inline]
    fn into_register(self) -> u64 {
        0
    }
}

impl Return for GuestAddr {
    #[inline]
    fn into_register(self) -> u64 {
        self.0
    }
}

macro_rules! integer_returns {
    ($($integer:ty)*) => {$(
        impl Return for $integer {
            #[inline]
            fn into_register(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integer_returns!(i32 u32 i64 u64 usize);

/// The call's name, or `syscall_N` if Linux has none.
pub(crate) fn syscall_name(number: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| match Sysno::new(number as u32 as usize) {
        Some(known) => f.write_str(known.name()),
        None => write!(f, "syscall_{}", number as i32),
    })
}

/// A guest's process, thread, group or session id.
pub(crate) type Pid = i32;
