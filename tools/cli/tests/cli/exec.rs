//! What `sedge exec` gives a program.

use crate::Scratch;

#[test]
fn only_the_session_is_passed_on_unless_more_is_asked_for() {
    let scratch = Scratch::new();
    let outside = [("TERM", "vt"), ("LC_TIME", "C"), ("LC_TOKEN", "1"), ("A", "2"), ("B", "3")];
    let inside = |options: &[&str]| {
        let words = [&["sedge", "exec"], options, &["env"]].concat();
        let text = scratch.run_with(&outside, &words).expect(0, "").stdout;
        let mut lines: Vec<_> = text.lines().filter(|line| !line.starts_with("SEDGE_")).collect();
        lines.sort_unstable();
        lines.join(" ")
    };
    let session = "PATH=/usr/bin:/bin TERM=vt";
    assert_eq!(inside(&[]), format!("LC_TIME=C {session}"));
    assert_eq!(
        inside(&["--env", "A=x", "--env", "A", "-e", "UNSET", "-eB=y", "-eB==z", "-eLC_TIME="]),
        format!("A=2 B==z LC_TIME= {session}")
    );
    assert_eq!(inside(&["--keep-env", "-eB=y"]), format!("A=2 B=y LC_TIME=C LC_TOKEN=1 {session}"));
    scratch.run(&["sedge", "exec", "--env", "=x", "env"]).expect(125, "NAME=VALUE");
}
