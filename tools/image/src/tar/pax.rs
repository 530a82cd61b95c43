//! The records of an extended header, each `LENGTH KEY=VALUE\n`. See pax(1p).

use std::io;

use crate::error::{fail, shown};

/// The key of an xattr is this and its name.
pub const XATTR: &[u8] = b"SCHILY.xattr.";

pub fn parse(mut bytes: &[u8]) -> io::Result<Vec<(&[u8], &[u8])>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let mut next = || {
            let space = bytes.iter().position(|&byte| byte == b' ')?;
            let len = number(&bytes[..space]).ok()? as usize;
            let record = bytes.get(space + 1..len)?.strip_suffix(b"\n")?;
            let sign = record.iter().position(|&byte| byte == b'=')?;
            bytes = &bytes[len..];
            Some((&record[..sign], &record[sign + 1..]))
        };
        let Some(record) = next() else { fail!("an extended header is malformed") };
        records.push(record);
    }
    Ok(records)
}

pub fn record(key: &[u8], value: &[u8]) -> Vec<u8> {
    // The length counts its own digits.
    let rest = key.len() + value.len() + 3;
    let len = rest + (rest + rest.to_string().len()).to_string().len();
    [len.to_string().as_bytes(), b" ", key, b"=", value, b"\n"].concat()
}

pub fn number(text: &[u8]) -> io::Result<u64> {
    match str::from_utf8(text).map(str::parse) {
        Ok(Ok(number)) => Ok(number),
        _ => fail!("an extended header has {} for a number", shown(text)),
    }
}

const NANOSECONDS: i128 = 1_000_000_000;

/// In seconds and nanoseconds.
pub fn time(text: &[u8]) -> io::Result<(i64, u32)> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let mut parts = text.splitn(2, |&byte| byte == b'.');
    let seconds = number(parts.next().unwrap_or_default())?.min(i64::MAX as u64);
    let fraction = [parts.next().unwrap_or_default(), b"000000000"].concat();
    let all = sign * (i128::from(seconds) * NANOSECONDS + i128::from(number(&fraction[..9])?));
    Ok((all.div_euclid(NANOSECONDS) as i64, all.rem_euclid(NANOSECONDS) as u32))
}

pub fn spell_time((seconds, nanoseconds): (i64, u32)) -> String {
    let all = i128::from(seconds) * NANOSECONDS + i128::from(nanoseconds);
    let sign = if all < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", all.abs() / NANOSECONDS, all.abs() % NANOSECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_length_and_content_come_back() {
        for len in 0..1100 {
            let value = Vec::from_iter(b"\n=\0 ".iter().copied().cycle().take(len));
            let bytes = record(b"k", &value).repeat(2);
            assert_eq!(parse(&bytes).unwrap(), [(&b"k"[..], &value[..]); 2]);
            assert!(parse(&bytes[..bytes.len() - 1]).is_err());
        }
        assert!(parse(b"0 k=v\n").is_err());
    }

    #[test]
    fn times_before_1970_round_down() {
        assert_eq!(time(b"-1.25").unwrap(), (-2, 750_000_000));
        for moment in [(0, 0), (-1, 1), (7, 999_999_999), (i64::MAX, 0)] {
            assert_eq!(time(spell_time(moment).as_bytes()).unwrap(), moment);
        }
    }
}
