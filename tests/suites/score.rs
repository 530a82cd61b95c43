//! Sets what passed under Sedge against what passed natively and the known differences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Default)]
struct Counts {
    native: usize,
    sedge: usize,
    known: usize,
}

#[derive(Default)]
pub struct Score {
    /// The cause of each known difference.
    known: BTreeMap<String, String>,
    suites: BTreeMap<String, Counts>,
    differences: BTreeSet<String>,
    surprises: usize,
}

impl Score {
    pub fn new(known: BTreeMap<String, String>) -> Self {
        Self { known, ..Self::default() }
    }

    /// Only cases that pass natively count. Tells whether any went against the known list.
    pub fn add(
        &mut self,
        suite: &str,
        native: &BTreeSet<String>,
        sedge: &BTreeSet<String>,
    ) -> bool {
        let counts = self.suites.entry(suite.to_owned()).or_default();
        let before = self.surprises;
        for case in native {
            let (passed, cause) = (sedge.contains(case), self.known.get(case));
            counts.native += 1;
            counts.sedge += usize::from(passed);
            counts.known += usize::from(!passed && cause.is_some());
            self.surprises += usize::from(passed == cause.is_some());
            self.differences.extend(match (passed, cause) {
                (true, None) => None,
                (true, Some(_)) => Some(format!("NOW PASSES {case}: take it off the known list")),
                (false, None) => Some(format!("DIFFERS {case}")),
                (false, Some(cause)) => Some(format!("known {case}: {cause}")),
            });
        }
        self.surprises > before
    }

    /// A suite in which nothing passes natively has shown nothing, so it is not green.
    pub fn is_green(&self) -> bool {
        self.surprises == 0 && self.suites.values().all(|counts| counts.native > 0)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for difference in &self.differences {
            writeln!(out, "{difference}")?;
        }
        writeln!(out, "{:12}{:>8}{:>8}{:>9}{:>8}", "suite", "native", "sedge", "share", "known")?;
        for (suite, Counts { native, sedge, known }) in &self.suites {
            let share = 100.0 * *sedge as f64 / (*native).max(1) as f64;
            writeln!(out, "{suite:12}{native:8}{sedge:8}{share:8.1}%{known:8}")?;
        }
        writeln!(out, "{} cases went against the list of known differences", self.surprises)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn green(native: &[&str], sedge: &[&str]) -> bool {
        let set = |cases: &[&str]| cases.iter().map(|&case| case.to_owned()).collect();
        let mut score = Score::new(BTreeMap::from([("listed".to_owned(), "why".to_owned())]));
        score.add("suite", &set(native), &set(sedge));
        score.is_green()
    }

    #[test]
    fn a_change_either_way_is_red() {
        assert!(green(&["plain", "listed"], &["plain"]));
        assert!(!green(&["plain", "listed"], &[]));
        assert!(!green(&["plain", "listed"], &["plain", "listed"]));
    }

    #[test]
    fn only_native_passes_count() {
        assert!(green(&["plain"], &["plain", "listed", "other"]));
        assert!(!green(&[], &[]));
    }
}
