//! Classic BPF for seccomp. Values are found by binary search: the kernel runs a new filter for
//! every syscall number, so a linear one would slow each start as well as each `ioctl`.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};

/// A word of `struct seccomp_data`, by its offset.
#[derive(Clone, Copy, PartialEq)]
pub struct Word(u32);

impl Word {
    pub const NUMBER: Self = Self(0);
    pub const ARCHITECTURE: Self = Self(4);

    /// The low half, which is all that the kernel reads of an `int`.
    pub const fn argument(index: u32) -> Self {
        Self(16 + 8 * index)
    }

    pub const fn high_half(self) -> Self {
        Self(self.0 + 4)
    }
}

#[derive(Clone, PartialEq)]
pub enum Rule {
    Allow,
    Refuse(i32),
    /// Refuses with the errno if the word has any of these bits.
    RefuseBits(Word, u32, i32),
    /// Chooses by the word's value under a mask.
    Match {
        word: Word,
        mask: u32,
        cases: BTreeMap<u32, Rule>,
        otherwise: Box<Rule>,
    },
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt, jf, k }
}

impl Rule {
    /// Refuses with `errno` what is not among `cases`.
    pub fn by(word: Word, cases: impl IntoIterator<Item = (u32, Self)>, errno: i32) -> Self {
        Self::by_masked(word, u32::MAX, cases, errno)
    }

    /// `then` if the word has one of these values under the mask, and else `otherwise`.
    pub fn when(word: Word, mask: u32, values: &[i32], then: &Self, otherwise: Self) -> Self {
        let cases = values.iter().map(|&value| (value as u32, then.clone())).collect();
        Self::Match { word, mask, cases, otherwise: Box::new(otherwise) }
    }

    pub fn by_masked(
        word: Word,
        mask: u32,
        cases: impl IntoIterator<Item = (u32, Self)>,
        errno: i32,
    ) -> Self {
        let (cases, otherwise) = (cases.into_iter().collect(), Box::new(Self::Refuse(errno)));
        Self::Match { word, mask, cases, otherwise }
    }

    pub fn compile(&self) -> Vec<libc::sock_filter> {
        let load = |word: &Word| instruction(BPF_LD | BPF_ABS, word.0, 0, 0);
        let give = |action| instruction(BPF_RET, action, 0, 0);
        let refuse = |errno: &i32| give(libc::SECCOMP_RET_ERRNO | *errno as u32);
        let allow = give(libc::SECCOMP_RET_ALLOW);
        match self {
            Self::Allow => vec![allow],
            Self::Refuse(errno) => vec![refuse(errno)],
            Self::RefuseBits(word, bits, errno) => {
                vec![load(word), instruction(BPF_JMP | BPF_JSET, *bits, 0, 1), refuse(errno), allow]
            }
            Self::Match { word, mask, cases, otherwise } => {
                let mut code = vec![load(word)];
                code.extend(
                    (*mask != u32::MAX).then(|| instruction(BPF_ALU | BPF_AND, *mask, 0, 0)),
                );
                let mut starts = BTreeMap::from([(0, &**otherwise)]);
                for (&value, rule) in cases {
                    starts.insert(value, rule);
                    starts.extend(value.checked_add(1).map(|next| (next, &**otherwise)));
                }
                let mut ranges = Vec::from_iter(starts);
                ranges.dedup_by_key(|range| range.1);
                code.extend(search(&ranges));
                code
            }
        }
    }
}

/// Each range reaches from its value to the next one's.
fn search(ranges: &[(u32, &Rule)]) -> Vec<libc::sock_filter> {
    if let [(_, rule)] = ranges {
        return rule.compile();
    }
    if let Some(code) = search_with_shared_ends(ranges) {
        return code;
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let below = search(low);
    let test = |above, below| instruction(BPF_JMP | BPF_JGE, high[0].0, above, below);
    let choice = match u8::try_from(below.len()) {
        Ok(len) => vec![test(len, 0)],
        Err(_) => vec![test(0, 1), instruction(BPF_JMP | BPF_JA, below.len() as u32, 0, 0)],
    };
    [choice, below, search(high)].concat()
}

/// All the tests, and then each distinct rule once, if short jumps reach that far. This halves the
/// code, whose translation is most of what a filter costs at the start.
fn search_with_shared_ends(ranges: &[(u32, &Rule)]) -> Option<Vec<libc::sock_filter>> {
    /// `places` has the start of each range, and where its rule is.
    fn add_tests(places: &[(u32, u8)], code: &mut Vec<libc::sock_filter>) {
        let ([_, _, ..], next) = (places, code.len() as u8 + 1) else { return };
        let (low, high) = places.split_at(places.len() / 2);
        let jump = |half: &[(u32, u8)], tests| if let [(_, at)] = half { at - next } else { tests };
        let (above, below) = (jump(high, low.len() as u8 - 1), jump(low, 0));
        code.push(instruction(BPF_JMP | BPF_JGE, high[0].0, above, below));
        add_tests(low, code);
        add_tests(high, code);
    }
    let (mut ends, mut known, mut places) = (Vec::new(), Vec::<(&Rule, u8)>::new(), Vec::new());
    for &(start, rule) in ranges {
        let at = match known.iter().find(|(other, _)| *other == rule) {
            Some(&(_, at)) => at,
            None => {
                let at = u8::try_from(ranges.len() - 1 + ends.len()).ok().filter(|&at| at < 255)?;
                known.push((rule, at));
                ends.extend(rule.compile());
                at
            }
        };
        places.push((start, at));
    }
    let mut code = Vec::new();
    add_tests(&places, &mut code);
    code.extend(ends);
    Some(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(code: &[libc::sock_filter], number: u32) -> u32 {
        let mut at = 0;
        loop {
            let step = code[at];
            at += 1 + match u32::from(step.code) {
                BPF_RET => return step.k,
                code if code == BPF_LD | BPF_ABS => 0,
                code if code == BPF_JMP | BPF_JA => step.k as usize,
                _ => usize::from(if number >= step.k { step.jt } else { step.jf }),
            };
        }
    }

    #[test]
    fn a_search_finds_just_its_cases_even_past_short_jumps() {
        let is_listed = |value: &u32| value % 7 < 2 && *value < 3000 || *value == u32::MAX;
        let values = || (0..3100).chain([u32::MAX - 1, u32::MAX]);
        let cases = values().filter(is_listed).map(|value| (value, Rule::Allow));
        let code = Rule::by(Word::NUMBER, cases, 1).compile();
        for value in values() {
            assert_eq!(evaluate(&code, value) == libc::SECCOMP_RET_ALLOW, is_listed(&value));
        }
    }
}
