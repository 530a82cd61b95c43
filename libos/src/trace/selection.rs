//! Which calls the trace shows.

use core::str::FromStr;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::prelude::*;
use crate::syscall::{self, Class};

/// Parsed from a list such as `file,!stat,failed`: names and classes to show, `!` before those to
/// leave out, `failed` for only the calls that fail, and `first=N` for only so many of each call.
/// `env` adds the values of variables. With nothing to show named, it is all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    hidden: [u64; 8],
    hides_unknown: bool,
    hides_signals: bool,
    pub(crate) failed_only: bool,
    pub(crate) shows_environment: bool,
    first: Option<u32>,
}

/// How often each call has been shown. A forked child goes on from its parent's counts.
static SHOWN: [AtomicU32; 512] = [const { AtomicU32::new(0) }; _];

fn times_shown(number: u64) -> &'static AtomicU32 {
    &SHOWN[(number as u32 as usize).min(SHOWN.len() - 1)]
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a syscall, `failed`, `first=N`, `env`, or one of the classes {classes}", classes = class_names())]
pub struct SelectionError(String);

fn class_names() -> String {
    Class::ALL.map(Class::name).join(", ")
}

impl Selection {
    /// Counts a call towards `first=N`.
    pub(crate) fn count(&self, number: u64) {
        times_shown(number).fetch_add(self.first.is_some().into(), Ordering::Relaxed);
    }

    fn has_had_enough(&self, number: u64) -> bool {
        self.first.is_some_and(|first| times_shown(number).load(Ordering::Relaxed) >= first)
    }

    /// Whether to show one more signal, which is then counted.
    pub(crate) fn takes_signal(&self) -> bool {
        /// No call has this number.
        const SIGNALS: u64 = 400;
        let shows = !self.hides_signals && !self.has_had_enough(SIGNALS);
        shows.then(|| self.count(SIGNALS)).is_some()
    }

    pub(crate) fn shows(&self, number: u64) -> bool {
        if self.has_had_enough(number) {
            return false;
        }
        match self.hidden.get(number as u32 as usize / 64) {
            Some(word) => word >> (number % 64) & 1 == 0,
            None => !self.hides_unknown,
        }
    }

    fn set(&mut self, word: &str, hidden: bool) -> core::result::Result<(), SelectionError> {
        // strace writes its classes with a percent sign.
        let class = word.strip_prefix('%').unwrap_or(word);
        let matches = |call: &syscall::SyscallInfo| {
            call.name == word || call.class_and_support.is_some_and(|(name, _)| name == class)
        };
        let mut calls = syscall::syscalls().filter(matches).peekable();
        calls.peek().ok_or_else(|| SelectionError(word.into()))?;
        for call in calls {
            let (word, bit) =
                (&mut self.hidden[call.number as usize / 64], 1 << (call.number % 64));
            *word = if hidden { *word | bit } else { *word & !bit };
        }
        if class == Class::Signal.name() {
            self.hides_signals = hidden;
        }
        Ok(())
    }
}

impl FromStr for Selection {
    type Err = SelectionError;

    fn from_str(text: &str) -> core::result::Result<Self, SelectionError> {
        let limit = |word: &str| word.strip_prefix("first=")?.parse::<u32>().ok();
        let all_words = || text.split(',').map(str::trim);
        let words = || all_words().filter(|word| limit(word).is_none());
        let named = || {
            words()
                .filter(|word| !matches!(*word, "failed" | "env" | "all") && !word.starts_with('!'))
        };
        let mut selection =
            Self { failed_only: words().any(|word| word == "failed"), ..Self::default() };
        selection.shows_environment = words().any(|word| word == "env");
        selection.first = all_words().find_map(limit);
        if named().next().is_some() {
            selection.hidden = [u64::MAX; _];
            (selection.hides_unknown, selection.hides_signals) = (true, true);
        }
        named().try_for_each(|word| selection.set(word, false))?;
        words()
            .filter_map(|word| word.strip_prefix('!'))
            .try_for_each(|word| selection.set(word, true))?;
        Ok(selection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_by_name_and_class_with_exceptions() {
        let selection: Selection = "memory, kill, !brk, failed".parse().unwrap();
        let shown = [libc::SYS_mmap, libc::SYS_kill, libc::SYS_brk, libc::SYS_futex, 9999];
        assert_eq!(
            shown.map(|call| selection.shows(call as u64)),
            [true, true, false, false, false]
        );
        assert!(selection.failed_only);
        let error = "memory,opne".parse::<Selection>().unwrap_err();
        assert!(format!("{error}").starts_with("`opne` is not a syscall"));
    }

    #[test]
    fn first_limits_each_call_by_itself() {
        let selection: Selection = "first=2".parse().unwrap();
        let [dup, pipe] = [libc::SYS_dup, libc::SYS_pipe].map(|call| call as u64);
        [dup, dup, pipe].into_iter().for_each(|call| selection.count(call));
        assert_eq!([dup, pipe].map(|call| selection.shows(call)), [false, true]);
        assert!("first=some".parse::<Selection>().is_err());
    }
}
