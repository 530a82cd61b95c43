//! A directory in which scripts run Sedge as an unprivileged user, with instances of their own.

use anyhow::Result;
use sedge_tests::workload::{SedgeCopy, Stage};
use serde_json::Value;

/// As values of `--insecure-without`: this host, and a container.
pub const HOSTS: [&str; 2] = ["", "namespaces"];

/// `await COMMAND...` repeats a command until it succeeds. No instance outlives a script.
const PRELUDE: &str = r#"mkdir -p run; export SEDGE_RUNTIME_DIR=$PWD/run SEDGE_OVERLAY_DIR=$PWD/run
await() { for _ in {1..3000}; do "$@" && return; sleep 0.02; done; return 1; }
trap 'sedge ps | awk "NR > 1 { print \$1 }" | uniq | xargs -rn1 sedge stop -t 0 2>/dev/null || true' EXIT"#;

pub struct Scene {
    pub stage: Stage,
    sedge: SedgeCopy,
}

impl Scene {
    pub fn new() -> Result<Self> {
        Ok(Self { stage: Stage::empty()?, sedge: SedgeCopy::new()? })
    }

    /// A script in which `sedge` is the one under test, and `$box` its `exec` without these layers.
    pub fn script(&self, without: &str, body: &str) -> String {
        let directory = self.sedge.path().with_file_name("");
        let exec = format!("sedge --insecure-without={without} exec");
        format!("PATH={}:$PATH; box='{exec}'\n{PRELUDE}\n{body}", directory.display())
    }

    /// Gives the words that the script prints.
    pub fn run(&self, without: &str, body: &str) -> Result<String> {
        Ok(words(&self.stage.shell(&self.script(without, body))?.stdout))
    }

    pub fn json(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&std::fs::read(self.stage.dir().join(name))?)?)
    }
}

pub fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
