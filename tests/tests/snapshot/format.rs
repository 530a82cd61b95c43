//! The file, as docs/snapshots.md lays it out, and what a restore checks.

use std::fs;

use anyhow::Result;
use sedge_tests::workload::repository;

use crate::scene::{Scene, assert_has};

/// A snapshot, taken apart and put together without Sedge's own code.
#[derive(Clone)]
pub struct Parts {
    /// The first four words.
    head: [u64; 4],
    pub before_state: [Vec<u8>; 3],
    pub state: Vec<u8>,
}

impl Parts {
    pub fn of(file: &[u8]) -> Self {
        let word = |at: usize| u64::from_le_bytes(file.as_chunks().0[at]);
        let section =
            |at: usize| file[word(4 + 3 * at) as usize..][..word(5 + 3 * at) as usize].to_vec();
        Self {
            head: [0, 1, 2, 3].map(word),
            before_state: [0, 1, 2].map(section),
            state: section(3),
        }
    }

    pub fn join(&self) -> Vec<u8> {
        let (mut words, mut body) = (self.head.to_vec(), Vec::new());
        for section in self.before_state.iter().chain([&self.state]) {
            let (offset, checksum) = (4096 + body.len() as u64, crc32fast::hash(section));
            words.extend([offset, section.len() as u64, checksum.into()]);
            body.extend(section);
        }
        let mut file: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        file.extend(u64::from(crc32fast::hash(&file)).to_le_bytes());
        file.resize(4096, 0);
        [file, body].concat()
    }

    /// The state begins with eight numbers that describe the CPU. This many bytes hold `count`.
    fn numbers_len(&self, count: usize) -> usize {
        self.state.split_inclusive(|&byte| byte < 0x80).take(count).map(<[u8]>::len).sum()
    }

    fn replace_numbers(mut self, count: usize, new: &[u8]) -> Self {
        self.state.splice(..self.numbers_len(count), new.iter().copied());
        self
    }
}

#[test]
fn a_damaged_or_foreign_file_is_refused() -> Result<()> {
    let scene = Scene::new()?;
    let whole = scene.save_shell("", "echo ran")?;
    let parts = Parts::of(&whole);
    assert!(parts.join() == whole);
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    let launch = 4096 + parts.before_state[0].len();
    let all_features = [0xff, 0xff, 0xff, 0xff, 0x0f].repeat(6);
    let no_registers = [&parts.state[..parts.numbers_len(6)], &[1]].concat();
    let [magic, version, _, fds] = parts.head;
    for (bytes, options, reason) in [
        (Vec::new(), "", "is not a snapshot"),
        (whole[..100].to_vec(), "", "is truncated"),
        (whole[..whole.len() - 1].to_vec(), "", "is truncated"),
        ([&whole[..], b"x"].concat(), "", "is damaged"),
        (flipped(8), "", "has format version 3, and this Sedge reads version 1"),
        (flipped(40), "", "is damaged in its header"),
        (flipped(launch + 9), "", "is damaged in its manifest"),
        (flipped(whole.len() - 1), "", "is damaged in its state"),
        (flipped(5000), "", "is damaged in its pages"),
        (flipped(5000), "--verify", "is damaged in its pages"),
        (
            Parts { head: [magic, version, 9, fds], ..parts.clone() }.join(),
            "",
            "has state version 9",
        ),
        (Parts { state: vec![7; 50], ..parts.clone() }.join(), "", "its state is damaged"),
        (parts.clone().replace_numbers(6, &all_features).join(), "", "this CPU lacks"),
        (parts.clone().replace_numbers(7, &no_registers).join(), "", "the register sets"),
    ] {
        scene.put("bad", &bytes)?;
        assert_has(&scene.refusal(&format!("restore {options} bad"))?, reason);
    }
    scene.put("bad", &flipped(5000))?;
    assert_has(&scene.shell("$sedge snapshot --inspect bad")?, "not verified");
    assert_has(&scene.refusal("snapshot --inspect bad --verify")?, "is damaged in its pages");
    Ok(())
}

#[test]
fn pages_are_read_again_only_when_the_file_has_changed() -> Result<()> {
    let scene = Scene::new()?;
    scene.save_shell("big=$(printf %04000000d 1)", "")?;
    scene.stage.write(
        "flip.py",
        "import mmap, os, sys; mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)[3000000] ^= 1",
    )?;
    let write =
        "touch -r $file time; printf x | dd of=$file bs=1 seek=3000000 conv=notrunc status=none
        touch -m -r time $file";
    for place in [".", "/dev/shm"] {
        for change in [write, "python3 flip.py $file"] {
            // A shell counts what the children that it has waited for have read.
            let said = scene.shell(&format!(
                r#"file=$(mktemp -p {place}); trap 'rm $file' EXIT; cat saved >$file
                reads() {{
                    bash -c '"$@" >/dev/null; grep rchar /proc/$$/io; :' - $sedge restore "$@" |
                        awk '{{ print ($2 > 4e6 ? "all" : "little") }}'
                }}
                reads $file; reads $file; reads $file; reads --verify $file
                {change}; $sedge restore $file 2>&1 || echo $?"#
            ))?;
            assert!(said.starts_with("all\nlittle\nlittle\nall\n"), "{place}: {said}");
            assert!(said.ends_with("is damaged in its pages\n125\n"), "{place}: {said}");
        }
    }
    Ok(())
}

#[test]
fn a_copy_ends_when_its_file_is_changed_in_place() -> Result<()> {
    let scene = Scene::new()?;
    scene.save_shell("big=$(printf %04000000d 1)", "while read -r word; do echo $word; done")?;
    let said = scene.shell(
        "mkfifo input; $sedge restore saved <input >output 2>&1 & exec 7>input
        say() { echo $1 >&7; until grep -q $1 output; do kill -0 $!; sleep 0.02; done; }
        say awake; touch saved; say touched
        printf x | dd of=saved bs=1 seek=3000000 conv=notrunc status=none
        for _ in {1..500}; do kill -0 $! 2>/dev/null || break; sleep 0.02; done
        exec 7>&-; wait $! || echo $?; cat output",
    )?;
    assert_has(&said, "137\nawake\ntouched\nsedge: error: the snapshot was changed in place");
    Ok(())
}

#[test]
fn a_mapped_file_that_has_changed_is_named() -> Result<()> {
    let scene = Scene::new()?;
    scene.add("bash", scene.manifest("shell"))?;
    scene.shell("cp /bin/bash shell")?;
    scene.save_shell("", "echo ran")?;
    for (change, reason) in [
        ("touch -d 2001-01-01 shell", "/shell\": the mapped file has changed: its time"),
        ("echo >>shell", "/shell\": the mapped file has changed: it had"),
        ("rm shell", "/shell\": ENOENT"),
    ] {
        scene.shell(change)?;
        assert_has(&scene.refusal("restore saved")?, reason);
    }
    Ok(())
}

const VERSION_1: &str = "tests/tests/snapshot/version-1.snap";
const VERSION_2: &str = "tests/tests/snapshot/version-2.snap";

#[test]
fn version_1_still_restores() -> Result<()> {
    still_restores(VERSION_1, 1)
}

#[test]
fn version_2_still_restores() -> Result<()> {
    still_restores(VERSION_2, 2)
}

/// The file is `version_1.c`, as it was saved in that version. Only its CPU is changed to this one.
fn still_restores(file: &str, version: u64) -> Result<()> {
    let scene = Scene::new()?;
    let here = Parts::of(&scene.save_shell("", "")?);
    let old = Parts::of(&fs::read(repository().join(file))?);
    assert_eq!(old.head[1..3], [1, version]);
    scene.put("old", &old.replace_numbers(8, &here.state[..here.numbers_len(8)]).join())?;
    assert_has(&scene.shell("$sedge snapshot --inspect old --verify")?, "process 2 (parent 1)");
    assert_eq!(scene.shell("$sedge restore old")?, "restored\nall is well\n");
    Ok(())
}

/// Once a release has written a version, its file must stay. A later version gets one beside it.
#[test]
#[ignore = "writes to the source tree"]
fn record_version_2() -> Result<()> {
    let scene = Scene::new()?;
    scene.stage.write("check.h", include_str!("check.h"))?;
    scene.stage.write("old.c", include_str!("version_1.c"))?;
    scene.shell(
        r#"musl-gcc -static -Os -s -o old old.c; here=$PWD; cd /
        $sedge run --snapshot-to $here/saved - 3<$here/old <<<'libos.entrypoint = "/proc/self/fd/3"
            fs.root.type = "tmpfs"
            sedge.as_pid_1 = true
            sedge.inherit_fds = [3]'"#,
    )?;
    let mut parts = Parts::of(&fs::read(scene.stage.dir().join("saved"))?);
    let launch = String::from_utf8(parts.before_state[1].clone())?;
    parts.before_state[1] = launch.replace("\"inherit_fds\":[3]", "\"inherit_fds\":[]").into();
    Ok(fs::write(repository().join(VERSION_2), parts.join())?)
}

#[test]
fn a_pipe_too_large_for_this_host_names_the_limit() -> Result<()> {
    let scene = Scene::new()?;
    let hold =
        "exec 5< <(:); wait $!; python3 -c 'from fcntl import *; fcntl(5, F_SETPIPE_SZ, 1 << 19)'";
    let mut parts = Parts::of(&scene.save_shell(hold, "")?);
    // No FIFO, 512 KiB and nothing unread. The size becomes 1 GiB.
    let at = parts.state.windows(5).position(|pipe| pipe == [0, 0x80, 0x80, 0x20, 0]).unwrap();
    parts.state.splice(at + 1..at + 4, [0x80, 0x80, 0x80, 0x80, 4]);
    // Before that are the length of the kind's state, the pipe's number, and a 1.
    parts.state[at - 3] += 2;
    scene.put("large", &parts.join())?;
    let said = scene.refusal("restore large")?;
    assert_has(&said, "a pipe of 1073741824 bytes");
    assert_has(&said, "fs.pipe-max-size");
    Ok(())
}
