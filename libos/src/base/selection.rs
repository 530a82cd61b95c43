//! Which calls the trace shows.

use core::sync::atomic::{AtomicU32, Ordering};

use super::prelude::*;

/// Parsed from a list such as `file,!stat,failed`: names and classes to show, `!` before those to
/// leave out, `failed` for only the calls that fail, and `first=N` for only so many of each call.
/// `env` adds the values of variables. With nothing to show named, it is all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub(crate) hidden: [u64; 8],
    pub(crate) hides_unknown: bool,
    pub(crate) hides_signals: bool,
    pub(crate) failed_only: bool,
    pub(crate) shows_environment: bool,
    pub(crate) first: Option<u32>,
}

/// How often each call has been shown. A forked child goes on from its parent's counts.
static SHOWN: [AtomicU32; 512] = [const { AtomicU32::new(0) }; _];

fn times_shown(number: u64) -> &'static AtomicU32 {
    &SHOWN[(number as u32 as usize).min(SHOWN.len() - 1)]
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
}
