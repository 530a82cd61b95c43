//! Calls, errors and time for each syscall.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use crate::trace::{Call, Phase};

/// A guest can make up billions of syscall numbers. The rest share a row.
const MOST_ROWS: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Row {
    entries: u64,
    returns: u64,
    errors: u64,
    nanoseconds: u64,
}

impl Row {
    /// Some calls never return, and with `--trace failed` none shows its entry.
    fn calls(&self) -> u64 {
        self.entries.max(self.returns)
    }
}

#[derive(Default)]
pub(super) struct Summary {
    rows: HashMap<String, Row>,
    has_times: bool,
}

impl Summary {
    pub fn add(&mut self, call: &Call) {
        let name = if self.rows.len() < MOST_ROWS { &call.name } else { "other" };
        let row = match self.rows.get_mut(&call.name) {
            Some(row) => row,
            None => self.rows.entry(name.into()).or_default(),
        };
        row.entries += u64::from(call.phase != Phase::Return);
        row.returns += u64::from(call.phase != Phase::Entry);
        row.errors += u64::from(call.error.is_some());
        row.nanoseconds = row.nanoseconds.saturating_add(call.duration.unwrap_or(0));
        self.has_times |= call.duration.is_some();
    }

    pub fn report(self) -> String {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by_cached_key(|(name, row)| {
            (Reverse((row.nanoseconds, row.calls())), name.clone())
        });
        let total = rows.iter().fold(Row::default(), |sum, (_, row)| Row {
            entries: sum.entries + row.calls(),
            returns: 0,
            errors: sum.errors + row.errors,
            nanoseconds: sum.nanoseconds.saturating_add(row.nanoseconds),
        });
        let times = if self.has_times { "       seconds   us/call" } else { "" };
        let mut table = format!("{:24}{:>10}{:>10}{times}\n", "syscall", "calls", "errors");
        for (name, row) in rows.into_iter().chain([("total".into(), total)]) {
            let _ = write!(table, "{name:24}{:10}{:10}", row.calls(), row.errors);
            if self.has_times {
                let seconds = row.nanoseconds as f64 / 1e9;
                let _ = write!(
                    table,
                    "{seconds:14.6}{:10.1}",
                    seconds * 1e6 / row.calls().max(1) as f64
                );
            }
            table.push('\n');
        }
        if !self.has_times {
            table.push_str("A trace in --log-format json has times too.\n");
        }
        table
    }
}
