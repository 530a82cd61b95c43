//! Prints each case that does not pass as it ends, and then a table by area.

use std::collections::BTreeMap;
use std::fmt;

use super::case::area;
use super::judge::Verdict;

#[derive(Default)]
pub struct Report {
    areas: BTreeMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    known: usize,
    not_judged: usize,
}

impl Report {
    pub fn add(&mut self, id: &str, verdict: Verdict) {
        let tally = self.areas.entry(area(id).to_owned()).or_default();
        let (count, label, detail) = match verdict {
            Verdict::Passed => return tally.passed += 1,
            Verdict::Failed(detail) => (&mut tally.failed, "FAILED", detail),
            Verdict::Known(cause) => (&mut tally.known, "known", cause),
            Verdict::NotJudged(why) => (&mut tally.not_judged, "not judged", why),
        };
        *count += 1;
        println!("{label} {id}: {}", detail.trim_end().replace('\n', "\n    "));
    }

    pub fn all_passed(&self) -> bool {
        self.total(|tally| tally.failed) == 0
    }

    /// Whether any case was held to a standard.
    pub fn judged_any(&self) -> bool {
        self.total(|tally| tally.passed + tally.failed + tally.known) > 0
    }

    pub fn judged_all(&self) -> bool {
        self.total(|tally| tally.not_judged) == 0
    }

    fn total(&self, count: fn(&Tally) -> usize) -> usize {
        self.areas.values().map(count).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.areas.keys().map(String::len).fold(4, usize::max);
        writeln!(out, "\n{:width$}  passed  failed   known  not judged", "area")?;
        for (area, Tally { passed, failed, known, not_judged }) in &self.areas {
            writeln!(out, "{area:width$}  {passed:6}  {failed:6}  {known:6}  {not_judged:10}")?;
        }
        let (passed, failed) = (self.total(|tally| tally.passed), self.total(|tally| tally.failed));
        write!(out, "\n{passed} passed, {failed} failed")?;
        match self.total(|tally| tally.not_judged) {
            0 => writeln!(out),
            count => writeln!(out, ", {count} not judged"),
        }
    }
}
