//! Sizes, durations and hex strings.

use std::time::Duration;

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// Decimal digits and at most one of `K`, `M` and `G`, in either case.
pub fn size(text: &str) -> Option<u64> {
    let (digits, unit) = split_number(text);
    let shift = match unit {
        "" => 0,
        "K" | "k" => 10,
        "M" | "m" => 20,
        "G" | "g" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// The right spelling of a size such as `512 MB`, `1.5G` or `1T`.
pub(crate) fn respell_size(text: &str) -> Option<String> {
    let text = text.replace([' ', '_'], "").to_uppercase();
    let text = text.trim_end_matches('B').trim_end_matches('I');
    let number = text.trim_end_matches(['K', 'M', 'G', 'T']);
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == &text[number.len()..])?;
    let bytes = number.parse::<f64>().ok()? * 1024f64.powi(power as i32);
    if !(0.0..1e18).contains(&bytes) || bytes.fract() != 0.0 {
        return None;
    }
    let bytes = bytes as u64;
    let units = [(30, "G"), (20, "M"), (10, "K"), (0, "")];
    let (shift, unit) = units.into_iter().find(|&(shift, _)| bytes.trailing_zeros() >= shift)?;
    Some(format!("{}{unit}", bytes >> shift))
}

/// Decimal digits and one of `ms`, `s`, `m`, `h` and `d`; seconds if there is no unit.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    let (digits, unit) = split_number(text);
    let milliseconds = match unit.to_lowercase().as_str() {
        "ms" => 1,
        "" | "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(milliseconds).map(Duration::from_millis)
}

/// Exactly `2 * N` hex digits.
pub(crate) fn hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    if text.len() != 2 * N {
        return None;
    }
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut bytes = [0; N];
    for (byte, &[high, low]) in bytes.iter_mut().zip(text.as_bytes().as_chunks().0) {
        *byte = (digit(high)? << 4 | digit(low)?) as u8;
    }
    Some(bytes)
}

/// Two lower-case hex digits for each byte.
pub(crate) fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
