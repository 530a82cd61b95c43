//! How values print in the trace. The notation is strace's, and `json.rs` has its grammar.

use alloc::string::String;
use core::fmt::{self, Display, Formatter, Write};

use sedge_pal::GuestAddr;
use sedge_pal::process::{Limit, Usage};
use sedge_pal::time::clock::{Timespec, Timeval};

pub(crate) trait Show {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result;
}

/// Lets `write!` take a [`Show`].
pub(crate) struct Shown<'a, T: ?Sized>(pub &'a T);

impl<T: Show + ?Sized> Display for Shown<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.show(f)
    }
}

macro_rules! show_in_decimal {
    ($($integer:ty)*) => {$(
        impl Show for $integer {
            fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
                Display::fmt(self, f)
            }
        }
    )*};
}
show_in_decimal!(u8 i16 u16 i32 u32 i64 u64 usize);

impl Show for GuestAddr {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl<T: Show, const N: usize> Show for [T; N] {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show_list(f, self.iter().map(Shown))
    }
}

/// A struct's fields.
impl Show for [(&str, &dyn Show)] {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('{')?;
        let shown = self.iter().filter(|(name, _)| !name.starts_with('_'));
        for (index, (name, value)) in shown.enumerate() {
            if index != 0 {
                f.write_str(", ")?;
            }
            f.write_str(name)?;
            f.write_char('=')?;
            value.show(f)?;
        }
        f.write_char('}')
    }
}

show_fields!(Timespec { seconds as "tv_sec", nanoseconds as "tv_nsec" });
show_fields!(Timeval { seconds as "tv_sec", microseconds as "tv_usec" });
show_fields!(Usage { user_time as "ru_utime", system_time as "ru_stime" });

impl Show for Limit {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bound = |value: u64| {
            fmt::from_fn(move |f| match value {
                libc::RLIM_INFINITY => f.write_str("RLIM_INFINITY"),
                _ => write!(f, "{value}"),
            })
        };
        write!(f, "{{rlim_cur={}, rlim_max={}}}", bound(self.soft), bound(self.hard))
    }
}

/// Shows `[a, b, ...]`, cut short where a line would grow too long.
pub(crate) fn show_list(f: &mut Formatter<'_>, items: impl Iterator<Item: Display>) -> fmt::Result {
    const SHOWN: usize = 32;
    f.write_char('[')?;
    for (index, item) in items.take(SHOWN + 1).enumerate() {
        match index {
            0 => write!(f, "{item}")?,
            SHOWN => f.write_str(", ...")?,
            _ => write!(f, ", {item}")?,
        }
    }
    f.write_char(']')
}

/// The part of showing a flag word that is the same for all of them.
pub(crate) fn show_flags(
    f: &mut Formatter<'_>,
    field: &[&dyn Show],
    names: &mut dyn Iterator<Item = &'static str>,
    unknown: u64,
    zero: &str,
) -> fmt::Result {
    let mut separator = "";
    let mut part =
        |part: &dyn Display| write!(f, "{}{part}", core::mem::replace(&mut separator, "|"));
    field.iter().try_for_each(|field| part(&Shown(*field)))?;
    for name in names {
        part(&name)?;
    }
    if unknown != 0 {
        part(&format_args!("{unknown:#x}"))?;
    }
    if separator.is_empty() { f.write_str(zero) } else { Ok(()) }
}

pub(super) fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~') || !character.is_ascii() && character.escape_debug().len() == 1
}

/// A guest's bytes in quotes. Printable text stays as it is, and nothing can end the quotes or the
/// line.
pub(crate) struct Quoted<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // A formatter takes one long piece far faster than many short ones.
        let mut text = String::with_capacity(4 * self.0.len() + 2);
        let escape = |text: &mut String, bytes: &[u8]| {
            for byte in bytes {
                byte.escape_ascii().for_each(|byte| text.push(char::from(byte & 0x7f)));
            }
        };
        text.push('"');
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match is_printable(character) && !matches!(character, '"' | '\\') {
                    true => text.push(character),
                    false => escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
                }
            }
            escape(&mut text, chunk.invalid());
        }
        text.push('"');
        f.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use alloc::vec::Vec;

    use super::*;

    constants! { Access: u32 { O_RDONLY, O_WRONLY } }
    flags! { Open: u32, with Access = 3 { O_SYNC, O_DSYNC, O_CLOEXEC } }
    flags! { Rights: u32, zero = "PROT_NONE" { PROT_READ, PROT_SEM = 8 } }

    #[test]
    fn flags_show_by_name_and_keep_unknown_bits() {
        assert_eq!(format!("{}", Open(0o2000000)), "O_RDONLY|O_CLOEXEC");
        assert_eq!(format!("{}", Open(0o4010001)), "O_WRONLY|O_SYNC");
        assert_eq!(format!("{}", Rights(0)), "PROT_NONE");
        assert_eq!(format!("{}", Rights(0x109)), "PROT_READ|PROT_SEM|0x100");
    }

    #[test]
    fn quoted_bytes_cannot_leave_their_quotes() {
        let text = "é'\"\\\n\u{1b}\u{2028}".bytes().chain([0xff]).collect::<Vec<_>>();
        assert_eq!(format!("{}", Quoted(&text)), r#""é'\"\\\n\x1b\xe2\x80\xa8\xff""#);
    }
}
