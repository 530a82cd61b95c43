//! `sedge ps` and `sedge stop`.

use std::io::Read;
use std::process::{Child, Stdio};

use crate::Scratch;

impl Scratch {
    /// Two guest processes that wait for the end of their input.
    pub fn waiting_guest(&self, manner: &str, stderr: Stdio) -> Child {
        let mut command = self.command(&["sedge", "run", "probe", "wait", manner]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
        child
    }

    fn ps(&self) -> Vec<Vec<String>> {
        let table = self.run(&["sedge", "ps"]).expect(0, "").stdout;
        table
            .lines()
            .skip(1)
            .map(|row| row.split_whitespace().map(String::from).collect())
            .collect()
    }
}

#[test]
fn ps_lists_each_instance_and_stop_ends_one() {
    let scratch = Scratch::with_probe();
    let mut polite = scratch.waiting_guest("politely", Stdio::inherit());
    let first = scratch.ps();
    let mut stubborn = scratch.waiting_guest("stubborn", Stdio::inherit());
    let rows = scratch.ps();
    let mut hosts: Vec<_> = rows.iter().map(|row| &row[3]).collect();
    hosts.sort();
    hosts.dedup();
    assert_eq!((first.len(), hosts.len()), (2, 4), "{rows:?}");
    for (row, pid) in rows.iter().zip(["2", "3", "2", "3"]) {
        assert_eq!([&row[1], &row[2], &row[5]], ["probe", pid, "probe"]);
        assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", row[3])).unwrap(), "probe\n");
    }

    scratch.run(&["sedge", "stop", "probe"]).expect(125, "could be any of");
    scratch.run(&["sedge", "stop", "-t", "600", &first[0][0][..6]]).expect(0, "");
    assert_eq!(polite.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert_eq!(scratch.ps().len(), 2);
    scratch.run(&["sedge", "stop", "-t", "1", "probe"]).expect(0, "");
    assert_eq!(stubborn.wait().unwrap().code(), Some(128 + libc::SIGKILL));
    assert!(scratch.ps().is_empty());
    scratch.run(&["sedge", "stop", "probe"]).expect(125, "no running instance");
}
