//! Reading and writing the lines of `/proc`. They are bytes, since names need not be UTF-8.

use core::fmt;

use super::prelude::*;

/// Each line, without its newline.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The first word, and what follows it after any spaces.
pub(crate) fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let line = line.trim_ascii_start();
    let (word, rest) =
        line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    (word, rest.trim_ascii_start())
}

/// The two sides of the first `separator`.
pub(crate) fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

pub(crate) fn decimal<T: core::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

pub(crate) fn hexadecimal(word: &[u8]) -> Option<u64> {
    let add = |sum: u64, &digit: &u8| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?));
    word.iter().try_fold(0, add).filter(|_| (1..=16).contains(&word.len()))
}

/// The number on the line `key: number`.
pub(crate) fn value(text: &[u8], key: &str) -> Option<u64> {
    let value =
        lines(text).find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"))?;
    decimal(first_word(value).0)
}

/// The number that a file is named after. It has no sign and no leading zero.
pub(crate) fn numbered(name: &str) -> Result<i32> {
    match name.as_bytes() {
        b"0" | [b'1'..=b'9', ..] => name.parse().or(Err(ENOENT)),
        _ => Err(ENOENT),
    }
}

/// Text under construction. `write!` and `writeln!` work on it, and cannot fail.
#[derive(Default)]
pub(crate) struct Text(pub Vec<u8>);

impl Text {
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) {
        let _ = fmt::write(self, arguments);
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn push_line(&mut self, line: &[u8]) {
        self.push(line);
        self.0.push(b'\n');
    }

    /// `{value:width$}`, at a fraction of the cost of `write!`.
    pub fn push_decimal(&mut self, value: u64, width: usize) {
        self.push_digits::<10>(value, width, b' ');
    }

    /// The same for `{value:0width$x}`.
    pub fn push_hexadecimal(&mut self, value: u64, width: usize) {
        self.push_digits::<16>(value, width, b'0');
    }

    fn push_digits<const BASE: u64>(&mut self, mut value: u64, width: usize, padding: u8) {
        let (mut digits, mut start) = ([padding; 24], 24);
        while start == digits.len() || value > 0 {
            start -= 1;
            digits[start] = b"0123456789abcdef"[(value % BASE) as usize];
            value /= BASE;
        }
        self.push(&digits[start.min(digits.len().saturating_sub(width))..]);
    }

    /// Writes each of the `special` bytes as an octal escape.
    pub fn push_escaped(&mut self, bytes: &[u8], special: &[u8]) {
        for &byte in bytes {
            if special.contains(&byte) { write!(self, "\\{byte:03o}") } else { self.0.push(byte) }
        }
    }

    /// Writes `line` with the word at `index` replaced, and its spacing kept.
    pub fn push_replacing(&mut self, line: &[u8], index: usize, new: impl fmt::Display) {
        let rest = (0..index).fold(line.trim_ascii_start(), |rest, _| first_word(rest).1);
        self.push(&line[..line.len() - rest.len()]);
        write!(self, "{new}");
        self.push_line(&rest[first_word(rest).0.len()..]);
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl From<Text> for Vec<u8> {
    fn from(text: Text) -> Self {
        text.0
    }
}

/// A short stand-in for `bytes`: their FNV-1a hash.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().copied().fold(0xcbf2_9ce4_8422_2325, digest_on)
}

/// The [`digest`] of some bytes and one more.
#[inline(always)]
pub(crate) fn digest_on(hash: u64, byte: u8) -> u64 {
    (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
}

/// A device number as `MAJOR:MINOR` in hexadecimal.
pub(crate) fn device(text: &[u8]) -> Option<u64> {
    let (major, minor) = text.split_at(text.iter().position(|&byte| byte == b':')?);
    Some(libc::makedev(hexadecimal(major)? as u32, hexadecimal(&minor[1..])? as u32))
}
