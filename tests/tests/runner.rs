//! The conformance runner's own verdicts, checked with shell scripts in the place of `sedge`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs the entrypoint of `sedge run MANIFEST ARGS...` natively, with INSIDE set.
const FAKE_SEDGE: &str = r#"program=$(sed -n 's/^libos.entrypoint = "\(.*\)"$/\1/p' "$2")
shift 2
INSIDE=1 exec "$program" "$@""#;

const CASES: &str = r#"#include "harness.h"
CASE(agrees) { EXPECT_OK(open("new", O_CREAT | O_EXCL, 0)); EXPECT_TRUE(getuid() != 0); }
CASE(differs) { RECORD(getenv("INSIDE") != NULL); }
CASE(differs_unpatched) { RECORD(getenv("SEDGE_NO_PATCH") != NULL); }
CASE(fails_in_a_child) { IN_CHILD(EXPECT_ERR(close(-1), EINVAL)); }
CASE(lacks) { RECORD(1); NEEDS(getenv("INSIDE")); RECORD(2); }
CASE(differs_then_lacks) { RECORD(getenv("INSIDE") != NULL); NEEDS(false); }
CASE(lacks_only_inside) { NEEDS(!getenv("INSIDE")); }
CASE(hangs) { SPAWN(setpgid(0, 0); pause()); pause(); }
"#;

fn script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A directory that holds a fake `sedge` and a suite with the one topic `a/t`.
struct Fixture(PathBuf);

impl Fixture {
    fn new(name: &str, known: &str) -> Self {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("runner").join(name);
        fs::create_dir_all(dir.join("a")).unwrap();
        for file in ["harness.h", "harness.c"] {
            let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance").join(file);
            fs::copy(source, dir.join(file)).unwrap();
        }
        fs::write(dir.join("a/t.c"), CASES).unwrap();
        fs::write(dir.join("known-differences.txt"), known).unwrap();
        script(&dir.join("sedge"), FAKE_SEDGE);
        Self(dir)
    }

    #[track_caller]
    fn check(&self, args: &str, status: i32, fragments: &[&str]) {
        let output = Command::new(env!("CARGO_BIN_EXE_sedge-conformance"))
            .current_dir(&self.0)
            .env("SEDGE", "sedge")
            .args(args.split(' '))
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        for fragment in fragments {
            assert!(text.contains(fragment), "no {fragment:?} in:\n{text}");
        }
    }
}

#[test]
fn a_case_passes_only_if_both_sides_pass_and_agree() {
    let suite = Fixture::new("verdicts", "");
    suite.check("--suite . a/t/agrees", 0, &["1 passed, 0 failed"]);
    suite.check("--suite . a/t/differs", 1, &["default:", "NULL = 0", "NULL = 1", "1 failed"]);
    suite.check("--suite . a/t/differs_unpatched", 1, &["no-patch:"]);
    suite.check("--suite . a/t/differs_unpatched --mode default", 0, &["1 passed"]);
    suite.check("--suite . a/t/fails_in_a_child", 1, &["native:", "got EBADF, want EINVAL"]);
    suite.check("--suite . a/t/hangs --timeout 1", 1, &["timed out"]);
    suite.check("--suite . a/t/misspelt", 2, &["no case matches"]);
}

#[test]
fn a_case_is_judged_as_far_as_the_host_can_run_it() {
    let suite = Fixture::new("needs", "");
    let named = r#"not judged a/t/lacks: it needs getenv("INSIDE")"#;
    suite.check("--suite . a/t/lacks", 0, &[named, "0 passed, 0 failed, 1 not judged"]);
    suite.check("--suite . a/t/differs_then_lacks", 1, &["NULL = 0", "NULL = 1", "1 failed"]);
    suite.check("--suite . a/t/lacks_only_inside", 1, &["sedge : NEEDS", "1 failed"]);
}

#[test]
fn the_known_differences_must_be_exact() {
    let suite = Fixture::new("known", "a/t/differs: so\na/t/agrees: stale\na/t/gone: stale\n");
    suite.check("--suite . a/t/differs", 0, &["known a/t/differs: so", "0 passed, 0 failed"]);
    suite.check("--suite . a/t/agrees", 1, &["agrees now"]);
    suite.check("--suite . --native --timeout 1", 1, &["a/t/gone", "no such case"]);
}

#[test]
fn outside_programs_are_judged_by_status_and_stdout() {
    let suite = Fixture::new("outside", "");
    script(&suite.0.join("a/same"), "echo same; exit 3");
    script(&suite.0.join("a/output"), "echo \"$INSIDE\"");
    script(&suite.0.join("a/status"), "test -z \"$INSIDE\" || test \"$1\" = 'x y'");
    fs::write(suite.0.join("list"), "# a comment\nquoted status 'x y'\nlost missing\n").unwrap();
    suite.check("--dir a", 1, &["FAILED a/output", "FAILED a/status", "1 passed, 2 failed"]);
    suite.check("--dir a --status-only", 1, &["not judged a/same", "1 passed, 1 failed"]);
    suite.check("--dir a --commands list", 1, &["FAILED a/lost", "1 passed, 1 failed"]);
}
