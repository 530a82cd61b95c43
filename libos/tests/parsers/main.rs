//! The parsers, on seeded random changes to a sound input.

mod checks;

/// The inputs must reach both outcomes, or they show little.
fn holds(check: impl Fn(&[u8]) -> bool, sample: &[u8], count: usize) {
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let is_accepted = |_: &usize| {
        let mut bytes = sample.to_vec();
        for _ in 0..=below(8) {
            let byte = [0, 1, 1, 2, 0xff, below(256) as u8][below(6)];
            let (at, len) = (below(sample.len()), 1 + below(8));
            bytes[at..].iter_mut().take(len).for_each(|old| *old = byte);
        }
        check(&bytes)
    };
    let accepted = (0..count).filter(is_accepted).count();
    assert!(0 < accepted && accepted < count, "{accepted} of {count} were accepted");
}

#[test]
fn damaged_elf_headers_give_sound_segments_or_an_error() {
    holds(checks::elf, &std::fs::read("/bin/sh").unwrap()[..1024], 5000);
}

/// In postcard's encoding, zeros are an empty value of nearly every type.
#[test]
fn a_checkpoint_is_read_or_refused() {
    holds(checks::checkpoint, &[0; 400], 1000);
}

/// The first byte of a message that is a passed file.
const FILE: u8 = 1;

/// Its host fd, its origin, the name of its kind, and that kind's state.
fn file(kind: &str, state: &[u8]) -> Vec<u8> {
    postcard::to_allocvec(&(0, (None::<u32>, None::<u32>), kind, state)).unwrap()
}

#[test]
fn ipc_messages_of_each_kind_are_read_or_refused() {
    for kind in 0..8 {
        let sample = if kind == FILE { &file("host file", &[])[..] } else { &[0; 48] };
        holds(|bytes| checks::ipc(&[&[kind], bytes].concat()), sample, 300);
    }
}

/// A passed encrypted file, whose ciphertext is an encrypted file, and so on.
#[test]
fn files_do_not_nest() {
    let is_read = |file: Vec<u8>| checks::ipc(&[vec![FILE], file].concat());
    assert!(is_read(file("encrypted file", &[&[0, 0, 0, 1], &[7; 16][..]].concat())));
    assert!(!is_read((0..2000).fold(Vec::new(), |inner, _| file("encrypted file", &inner))));
}

#[test]
fn a_damaged_encrypted_file_gives_its_content_or_an_error() {
    holds(checks::encrypted, &[0; 200], 60);
}
