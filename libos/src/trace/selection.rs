//! Reads the list that says which calls the trace shows.

use core::str::FromStr;

use crate::base::prelude::*;
use crate::base::selection::Selection;
use crate::dispatch::SyscallInfo;
use crate::process::syscall::Class;
use crate::syscalls;

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a syscall, `failed`, `first=N`, `env`, or one of the classes {classes}", classes = class_names())]
pub struct SelectionError(String);

fn class_names() -> String {
    Class::ALL.map(Class::name).join(", ")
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
        named().try_for_each(|word| set(&mut selection, word, false))?;
        words()
            .filter_map(|word| word.strip_prefix('!'))
            .try_for_each(|word| set(&mut selection, word, true))?;
        Ok(selection)
    }
}

fn set(
    selection: &mut Selection,
    word: &str,
    hidden: bool,
) -> core::result::Result<(), SelectionError> {
    // strace writes its classes with a percent sign.
    let class = word.strip_prefix('%').unwrap_or(word);
    let matches = |call: &SyscallInfo| {
        call.name == word || call.class_and_support.is_some_and(|(name, _)| name == class)
    };
    let mut calls = syscalls().filter(matches).peekable();
    calls.peek().ok_or_else(|| SelectionError(word.into()))?;
    for call in calls {
        let (word, bit) =
            (&mut selection.hidden[call.number as usize / 64], 1 << (call.number % 64));
        *word = if hidden { *word | bit } else { *word & !bit };
    }
    if class == Class::Signal.name() {
        selection.hides_signals = hidden;
    }
    Ok(())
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
