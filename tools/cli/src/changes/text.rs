//! Shows what a guest has named or written, so that it cannot act on a terminal.

use std::fmt::Write;

/// Whether a terminal would act on it, or show the text around it in another order.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2066}'..='\u{2069}')
}

/// With the escapes of C for what is active, no UTF-8 or `special`, but not for what is `plain`.
pub fn escape(bytes: &[u8], plain: &[char], special: &[char]) -> String {
    let octal = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(text, "\\{byte:03o}"));
    };
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                _ if plain.contains(&character) => text.push(character),
                _ if special.contains(&character) => text.extend(['\\', character]),
                '\n' | '\t' | '\r' => text.extend(character.escape_default()),
                _ if is_active(character) => {
                    octal(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes())
                }
                _ => text.push(character),
            }
        }
        octal(&mut text, chunk.invalid());
    }
    text
}

/// As git and `patch` read a name: plain, or else as a C string.
pub fn name(bytes: &[u8]) -> String {
    let text = escape(bytes, &[], &['"', '\\']);
    if text.contains([' ', '\\']) { format!("\"{text}\"") } else { text }
}

/// JSON allows some active characters in a string, and also their escapes.
pub fn json(value: &serde_json::Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match is_active(character) {
            true => _ = write!(text, "\\u{:04x}", character as u32),
            false => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_goes_unquoted() {
        assert_eq!(name("a/größe".as_bytes()), "a/größe");
        assert_eq!(name(b"a b"), r#""a b""#);
        assert_eq!(name(b"\x1b[2J\n\xff\"\\"), r#""\033[2J\n\377\"\\""#);
        assert_eq!(name("\u{9b}\u{202e}".as_bytes()), r#""\302\233\342\200\256""#);
    }

    #[test]
    fn json_holds_nothing_active() {
        let value = serde_json::json!("\u{7f}\u{9b}\n");
        assert_eq!(json(&value), r#""\u007f\u009b\n""#);
    }
}
