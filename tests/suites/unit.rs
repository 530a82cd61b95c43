//! One process's worth of a suite, and how to run it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sedge_tests::ManifestBuilder;
use sedge_tests::workload::{Job, Runner, Stage, isolated};

const NOBODY: u32 = 65534;

pub struct Unit {
    /// `suite/unit`.
    pub name: String,
    pub argv: Vec<String>,
    /// Where it starts, if not in its scratch directory.
    pub start_dir: Option<PathBuf>,
    /// The suite's own directory, which is mounted read-only and put first on `PATH`.
    pub home: PathBuf,
    /// A file whose change makes the native result stale.
    pub source: PathBuf,
    /// A host script that makes the program.
    pub build: Option<String>,
    pub timeout: Duration,
    pub verdict: Verdict,
    pub quick: bool,
}

/// How to tell what passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// Many cases, each of which prints `--- PASS: NAME`.
    Lines,
    /// One case, which exits with 0.
    Status,
    Ltp,
    StressNg,
}

#[derive(Default)]
pub struct Outcome {
    pub passed: BTreeSet<String>,
    /// How the process ended, and the last of its output.
    pub ending: String,
    /// All its output.
    pub log: String,
}

impl Unit {
    pub fn suite(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// Changes whenever the native result might.
    pub fn stamp(&self) -> Result<String> {
        let file = self.source.metadata().with_context(|| format!("no {:?}", self.source))?;
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
        Ok(format!("{} {} {}", kernel.trim(), file.mtime(), file.len()))
    }

    /// Whether this is one of LTP's reproducers of kernel vulnerabilities, whose help names a CVE.
    pub fn attacks_the_kernel(&self) -> Result<bool> {
        if self.verdict != Verdict::Ltp {
            return Ok(false);
        }
        let stage = Stage::empty()?;
        let mut job = self.start(&Runner::Native, &stage, &[&self.argv[0], "-h"])?;
        // A program that has no help to give is not run either.
        Ok(job
            .finish(self.timeout)
            .map_or(true, |help| (help.stdout + &help.stderr).contains("CVE-")))
    }

    pub fn run(&self, runner: &Runner) -> Result<Outcome> {
        let stage = Stage::empty()?;
        let argv: Vec<&str> = self.argv.iter().map(String::as_str).collect();
        let mut job = self.start(runner, &stage, &argv)?;
        let finished = job.finish(self.timeout);
        let ending = match &finished {
            Ok(finished) => format!("{}{}", finished.status, job.last_words()),
            Err(error) => format!("{error:#}"),
        };
        let passed = match finished {
            _ if self.verdict == Verdict::Lines => {
                passing_lines(&job.stdout()).map(|case| format!("{}/{case}", self.name)).collect()
            }
            Ok(run)
                if run.status.success()
                    && self.verdict.accepts(&(run.stdout.clone() + &run.stderr)) =>
            {
                BTreeSet::from([self.name.clone()])
            }
            _ => BTreeSet::new(),
        };
        Ok(Outcome { passed, ending, log: job.stdout() + &job.stderr() })
    }

    fn start(&self, runner: &Runner, stage: &Stage, argv: &[&str]) -> Result<Job> {
        let scratch = stage.dir().to_string_lossy();
        ManifestBuilder::new("/bin/sh")
            .set_str("fs.root.type", "tmpfs")
            .ids(NOBODY, NOBODY)
            .env("PATH", &format!("{}:/usr/bin:/bin", self.home.display()))
            .env("HOME", &scratch)
            .env("TMPDIR", &scratch)
            // LTP copies the helper programs of a test from `$LTPROOT/testcases/bin`.
            .env("LTPROOT", &self.home.join("../..").to_string_lossy())
            .system_dirs()
            .tmpfs("/tmp")
            .tmpfs("/var/tmp")
            .tmpfs("/dev/shm")
            .read_only(&self.home)
            .read_write(stage.dir())
            .write(stage.dir().join("unit.manifest"))?;
        let start_dir = self.start_dir.as_deref().unwrap_or(stage.dir()).to_string_lossy();
        // The shell stays, so that the test leads no process group.
        let shell = ["-c", r#"cd "$0" && "$@" </dev/null; exit"#, &start_dir];
        Job::spawn(isolated(&runner.command(stage, "unit", &[&shell, argv].concat())?))
    }
}

impl Verdict {
    /// Whether a unit that exited with 0 and printed `output` has passed.
    fn accepts(self, output: &str) -> bool {
        let has = |text| output.contains(text);
        match self {
            Self::Lines | Self::Status => true,
            Self::Ltp => has("TPASS") && !has("TFAIL") && !has("TBROK"),
            Self::StressNg => has(" successful run completed") && !has("skip") && !has(": fail:"),
        }
    }
}

fn passing_lines(output: &str) -> impl Iterator<Item = &str> {
    let names = output.lines().filter_map(|line| line.trim_start().strip_prefix("--- PASS: "));
    names.filter_map(|rest| rest.split_whitespace().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_or_a_partial_pass_is_no_pass() {
        assert!(Verdict::Ltp.accepts("a.c:1: TPASS: fine"));
        assert!(!Verdict::Ltp.accepts("a.c:1: TCONF: needs root"));
        assert!(!Verdict::Ltp.accepts("a.c:1: TPASS: fine\na.c:2: TFAIL: wrong"));
        assert!(!Verdict::StressNg.accepts("info: unsuccessful run completed"));
        assert!(!Verdict::StressNg.accepts("skipping stressor\ninfo: successful run completed"));
        let go = "--- PASS: A (0.00s)\n    --- PASS: A/b (0.00s)\n--- SKIP: C (0.00s)\n";
        assert_eq!(passing_lines(go).collect::<Vec<_>>(), ["A", "A/b"]);
    }
}
