//! Seeded random operations give the same on an overlay as on the host, and so does `apply`.
//!
//! `SEDGE_TEST_SEEDS=FIRST..END` runs other seeds than the few of every run.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use crate::scene::{Scene, assert_same_lines, outcome};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEDGE_TEST_SEEDS") else { return 1..3 };
    let (first, end) = text.split_once("..").expect("SEDGE_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn paths(shown: &str) -> BTreeSet<String> {
    let path = |line: &str| Some(line.strip_prefix("./")?.split_once(':')?.0.to_owned());
    shown.lines().filter_map(path).collect()
}

/// `diff` adds and removes exactly the names by which the trees differ.
fn check_diff(scene: &Scene, before: &str, after: &str, what: &str) {
    let changes: Vec<Value> = serde_json::from_str(&scene.host("sedge diff --json store")).unwrap();
    let [before, after] = [before, after].map(paths);
    for (verb, expected) in [("added", &after - &before), ("removed", &before - &after)] {
        let path = |change: &Value| change["path"].as_str().unwrap()["/work/".len()..].to_owned();
        let found = changes.iter().filter(|change| change["change"] == verb).map(path);
        assert_eq!(BTreeSet::from_iter(found), expected, "{what}: {verb}");
    }
}

/// Kills it while it stages, while it switches, as it resumes, and as it empties the store.
fn apply_with_kills(scene: &Scene, random: &mut fastrand::Rng) {
    for (syncs, most) in [(0, 150), (0, 60), (1, 30), (0, 30), (0, 60), (1, 6)] {
        let script = format!("interrupt {syncs} {} sedge apply store", random.u32(..most));
        let (status, _, error) = outcome(&mut scene.command(&script));
        assert!(status == 0 || status == 99, "{script}: {status}\n{error}");
        if scene.path("store/apply").exists() {
            assert!(scene.messages("sedge diff store", 125).contains("sedge apply"));
        }
    }
}

fn compare(without: &'static str, first_seed: u64) {
    let mut scene = Scene::new();
    scene.without = without;
    scene.compile("operations");
    scene.compile("interrupt");
    let show = |tree| scene.host(&format!("cd {tree}; operations show"));
    for seed in seeds() {
        let (what, seed) = (format!("seed {seed}"), first_seed + seed);
        let random = &mut fastrand::Rng::with_seed(seed);
        scene.host("chmod -R u+rwX tree model; rm -rf tree model store; mkdir tree model");
        scene.host(&format!("for it in tree model; do (cd $it; operations build {seed}); done"));
        // A store goes on from its earlier runs, and can be used again once it is applied.
        for runs in [2, 1] {
            let before = show("tree");
            for _ in 0..runs {
                let count = random.choice([15, 60, 300]).unwrap();
                let script = format!("operations run {} {count}", random.u32(..));
                let expected = scene.host(&format!("cd model; {script}"));
                let what = format!("{what}: build {seed}, {script}");
                assert_same_lines(&scene.guest(&script), &expected, &what);
            }
            let after = show("model");
            assert_same_lines(&show("tree"), &before, &format!("{what}: the lower tree"));
            check_diff(&scene, &before, &after, &what);
            if runs == 2 {
                apply_with_kills(&scene, random);
            }
            let left = scene.host("sedge apply store; sedge diff store");
            assert_same_lines(&show("tree"), &after, &format!("{what}: the applied tree"));
            assert_eq!(left, "", "{what}");
        }
    }
}

#[test]
fn random_operations_and_apply_give_what_the_host_does() {
    compare("", 0);
}

#[test]
fn they_do_so_without_namespaces() {
    compare("namespaces", 1 << 32);
}
