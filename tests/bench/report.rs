//! Results, as data and as a table.

use std::fmt;

use serde::Serialize;

use crate::rows::Target;

#[derive(Serialize)]
pub struct Report {
    pub cpu: String,
    pub cpus: usize,
    pub kernel: String,
    pub pinned_to: Option<usize>,
    pub rows: Vec<RowResult>,
}

#[derive(Serialize)]
pub struct RowResult {
    pub name: &'static str,
    pub target: Target,
    /// Native comes first.
    pub runners: Vec<RunnerResult>,
}

#[derive(Serialize)]
pub struct RunnerResult {
    pub name: &'static str,
    /// One for each round: seconds, or KiB for memory.
    pub samples: Vec<f64>,
    /// In the unit of the row's target.
    pub score: Option<Spread>,
    pub server_cpu_ratio: Option<Spread>,
    pub error: Option<String>,
}

/// A median, and the interval that holds the true one with a confidence of 95%, or of all that so few
/// values allow.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (last, outside) = (values.len().checked_sub(1)?, outside_the_interval(values.len()));
        let median = f64::midpoint(values[last / 2], values[values.len() / 2]);
        Some(Self { least: values[outside], median, most: values[last - outside] })
    }

    /// Whether the interval lies on one side of `limit`.
    pub fn decides(self, limit: f64) -> bool {
        self.most <= limit || self.least > limit
    }
}

/// How many of `count` sorted values to leave out at each end. Each lies below the true median by an
/// even chance, whatever their distribution.
fn outside_the_interval(count: usize) -> usize {
    let (mut exactly, mut at_most) = (0.5_f64.powi(count as i32), 0.0);
    let is_unlikely = |&below: &usize| {
        at_most += exactly;
        exactly *= (count - below) as f64 / (below + 1) as f64;
        at_most <= 0.025
    };
    (0..count / 2).take_while(is_unlikely).last().unwrap_or(0)
}

impl Target {
    pub fn limit(self) -> f64 {
        let (Self::Ratio(limit)
        | Self::MemoryRatio(limit)
        | Self::ExtraKib(limit)
        | Self::ExtraMs(limit)) = self;
        limit
    }

    /// Sets a sample against its baseline.
    pub fn score(self, sample: f64, baseline: f64) -> f64 {
        match self {
            Self::Ratio(_) | Self::MemoryRatio(_) => sample / baseline,
            Self::ExtraKib(_) => sample - baseline,
            Self::ExtraMs(_) => (sample - baseline) * 1e3,
        }
    }

    fn show(self, Spread { least, median, most }: Spread) -> String {
        match self {
            Self::Ratio(_) | Self::MemoryRatio(_) => format!("{median:.2}x ({least:.2}-{most:.2})"),
            Self::ExtraKib(_) => format!("{median:+.0} KiB ({least:.0}-{most:.0})"),
            Self::ExtraMs(_) => format!("{median:+.1} ms ({least:.1}-{most:.1})"),
        }
    }
}

impl RowResult {
    fn verdict(&self) -> &'static str {
        let sedge = self.runners.iter().find(|runner| runner.name == crate::SEDGE);
        match sedge.and_then(|sedge| sedge.score) {
            None => "",
            Some(score) if !score.decides(self.target.limit()) => "unclear",
            Some(score) if score.median <= self.target.limit() => "met",
            Some(_) => "missed",
        }
    }

    fn native(&self) -> String {
        let samples = self.runners.first().into_iter().flat_map(|native| &native.samples);
        match (Spread::of(samples.copied()).map(|spread| spread.median), self.target) {
            (None, _) => "fails".to_owned(),
            (Some(kib), Target::ExtraKib(_) | Target::MemoryRatio(_)) => format!("{kib:.0} KiB"),
            (Some(seconds), _) if seconds < 1e-6 => format!("{:.0} ns", seconds * 1e9),
            (Some(seconds), _) if seconds < 1e-3 => format!("{:.1} µs", seconds * 1e6),
            (Some(seconds), _) => format!("{:.1} ms", seconds * 1e3),
        }
    }
}

/// Prints one line of the table: the work, native, the target, the verdict, then each runner.
fn line(
    out: &mut impl fmt::Write,
    lead: [&str; 4],
    cells: impl Iterator<Item = String>,
) -> fmt::Result {
    let [work, native, target, verdict] = lead;
    let cells: String = cells.map(|cell| format!("{cell:23} ")).collect();
    let text = format!("{work:34}{native:>10}{target:>10}  {verdict:9}{cells}");
    writeln!(out, "{}", text.trim_end())
}

/// The table's heading, for the runners other than native.
pub struct Heading<'a>(pub &'a [&'static str]);

impl fmt::Display for Heading<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        line(out, ["work", "native", "target", ""], self.0.iter().map(|&name| name.to_owned()))
    }
}

impl fmt::Display for RowResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match self.target {
            Target::Ratio(limit) | Target::MemoryRatio(limit) => format!("{limit}x"),
            Target::ExtraKib(limit) => format!("+{limit} KiB"),
            Target::ExtraMs(limit) => format!("+{limit} ms"),
        };
        let others = || self.runners.iter().skip(1);
        let show = |spread: Option<Spread>| spread.map(|spread| self.target.show(spread));
        let scores = others().map(|runner| {
            let absent = if runner.error.is_some() { "fails" } else { "-" };
            show(runner.score).unwrap_or_else(|| absent.to_owned())
        });
        line(out, [self.name, &self.native(), &target, self.verdict()], scores)?;
        if others().any(|runner| runner.server_cpu_ratio.is_some()) {
            let ratios = others().map(|runner| show(runner.server_cpu_ratio).unwrap_or_default());
            line(out, ["  server CPU per request", "", "", ""], ratios)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(scores: &[f64]) -> &'static str {
        let sedge = RunnerResult {
            name: crate::SEDGE,
            samples: Vec::new(),
            score: Spread::of(scores.iter().copied()),
            server_cpu_ratio: None,
            error: None,
        };
        RowResult { name: "", target: Target::Ratio(1.5), runners: vec![sedge] }.verdict()
    }

    #[test]
    fn only_an_interval_on_one_side_of_the_target_decides() {
        assert_eq!(verdict(&[1.4, 1.0, 1.5]), "met");
        assert_eq!(verdict(&[&[1.0; 8][..], &[9.0]].concat()), "met");
        assert_eq!([6, 9, 17, 40].map(outside_the_interval), [0, 1, 4, 13]);
        assert_eq!(verdict(&[1.0, 2.2]), "unclear");
        assert_eq!(verdict(&[1.6, 1.7]), "missed");
        assert_eq!(verdict(&[]), "");
    }
}
