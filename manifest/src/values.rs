//! Values that are both a key of the manifest and an option of the command line.

use std::time::Duration;

use crate::exits::{BadValue, bad};
use crate::units;

/// A number of processors, in thousandths.
pub fn cpus(text: &str) -> Result<u32, BadValue> {
    match text.trim().parse() {
        Ok(count @ 0.01..=8192.0_f64) => Ok((count * 1000.0).round() as u32),
        _ => {
            bad("this is not a number of processors", "write one from 0.01 to 8192, as in 2 or 0.5")
        }
    }
}

pub fn instance_name(text: &str) -> Result<String, BadValue> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    match (1..=64).contains(&text.len()) && text.chars().all(is_plain) && !text.starts_with('-') {
        true => Ok(text.into()),
        false => bad(
            "this is not a name for an instance",
            "write up to 64 letters, digits, '-', '_' and '.'",
        ),
    }
}

pub fn length_of_time(text: &str) -> Result<Duration, BadValue> {
    match units::duration(text.trim()).filter(|time| !time.is_zero()) {
        Some(time) => Ok(time),
        None => bad(
            "this is not a length of time above zero",
            "write digits and one of ms, s, m, h or d, as in \"90s\"",
        ),
    }
}

/// It also takes `512MB`, `1.5G` and `2GiB`, which Gramine's manifests may not have.
pub fn nonzero_size(text: &str) -> Result<u64, BadValue> {
    match units::respell_size(text).and_then(|text| units::size(&text)) {
        Some(size @ 1..) => Ok(size),
        _ => bad("this is not a size above zero", "write digits and one of K, M or G, as in 200M"),
    }
}
