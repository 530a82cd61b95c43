//! Snapshots, taken and restored by an unprivileged user.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use sedge_tests::ManifestBuilder;
use sedge_tests::workload::{SedgeCopy, Stage};

/// `start` runs a bash script as the instance `$name`, whose input is fd 7, and waits for a line.
const PRELUDE: &str = r#"name=test$$
start() {
    cp bash.manifest $name.manifest; mkfifo input
    $sedge run $name.manifest -c "$1" <input >output & exec 7>input
    until [ -s output ]; do sleep 0.02; done
}"#;

struct Bench(Stage, SedgeCopy);

impl Bench {
    fn new() -> Result<Self> {
        let stage = Stage::empty()?;
        for (name, program) in [("bash", "/bin/bash".into()), ("state", stage.dir().join("state"))]
        {
            let manifest = ManifestBuilder::new(program).system_dirs().tmpfs("/tmp");
            let manifest = manifest.read_only(stage.dir()).start_dir(stage.dir());
            manifest
                .env("PATH", "/usr/bin:/bin")
                .write(stage.dir().join(format!("{name}.manifest")))?;
        }
        Ok(Self(stage, SedgeCopy::new()?))
    }

    fn shell(&self, script: &str) -> Result<String> {
        Ok(self.0.shell(&format!("sedge={}\n{PRELUDE}\n{script}", self.1.path().display()))?.stdout)
    }

    /// What a restore of `file` says as it fails.
    fn refusal(&self, file: &str) -> Result<String> {
        self.shell(&format!("$sedge restore {file} 2>&1 && exit 1; [ $? = 125 ]"))
    }
}

#[test]
fn state_of_every_kind_survives_in_the_original_and_in_copies() -> Result<()> {
    let bench = Bench::new()?;
    bench.0.compile("state", include_str!("state.c"))?;
    assert_eq!(bench.shell("$sedge run --snapshot-to saved state.manifest")?, "saved\n");
    assert_eq!(bench.0.dir().join("saved").metadata()?.mode() & 0o777, 0o600);
    assert_eq!(bench.shell("$sedge restore saved")?, "restored\n");
    assert_eq!(bench.shell("$sedge restore --verify -e A=b saved x y")?, "restored\nx\0y\0A=b\0");
    let shown = bench.shell("$sedge snapshot --inspect saved")?;
    for part in
        ["\"entrypoint\"", "process 1 (parent 0): state, threads: 2", "a zombie", "7 bytes unread"]
    {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    bench.shell("touch -d 2001-01-01 state")?;
    assert!(bench.refusal("saved")?.contains("/state\": the mapped file has changed"));
    Ok(())
}

#[test]
fn a_pipeline_goes_on_in_mid_stream() -> Result<()> {
    let script = r#"start 'exec 3<&0; seq 200000 | { read -r first; echo $first; read -u 3 word; echo $word; cat; } |
            { read -r first; echo started; sha256sum; }'
        $sedge snapshot $name -o saved --stop; wait $! || [ $? = 137 ]
        echo 1 | $sedge restore saved; seq 200000 | sha256sum"#;
    let output = Bench::new()?.shell(script)?;
    let sums: Vec<_> = output.lines().collect();
    assert!(sums.len() == 2 && sums[0] == sums[1], "{output}");
    Ok(())
}

#[test]
fn a_failed_or_killed_snapshot_leaves_the_app_and_the_older_file() -> Result<()> {
    let script = r#"start 'big=$(printf %030000000d 1); echo started; read word; echo $word ${#big}'
        $sedge snapshot $name -o saved; cp saved older
        # Writes fail at 4 MiB, as on a full disk. Then the same limit kills the command halfway.
        (trap '' XFSZ; ulimit -f 4096; $sedge snapshot $name -o saved 2>&1) | grep -c 'cannot write' || true
        (ulimit -f 4096 -c 0; exec $sedge snapshot $name -o saved) || echo $?
        cmp saved older; ls -A | grep -c tmp || true
        echo original >&7; wait; tail -n 1 output; echo copy | $sedge restore --verify saved"#;
    assert_eq!(Bench::new()?.shell(script)?, "1\n153\n0\noriginal 30000000\ncopy 30000000\n");
    Ok(())
}

#[test]
fn what_cannot_be_saved_is_named() -> Result<()> {
    let script = r#"start 'exec 5<>/dev/ptmx; echo started; read word; echo $word'
        $sedge snapshot $name -o saved --stop 2>&1 || echo $?
        [ ! -e saved ]; echo unharmed >&7; wait $!; tail -n 1 output"#;
    let output = Bench::new()?.shell(script)?;
    assert!(output.contains("process 1: fd 5: the terminal or device"), "{output}");
    assert!(output.ends_with("125\nunharmed\n"), "{output}");
    Ok(())
}

#[test]
fn damaged_files_are_refused() -> Result<()> {
    let bench = Bench::new()?;
    bench.shell(
        "$sedge run --snapshot-to saved bash.manifest -c 'read line </dev/sedge/snapshot'",
    )?;
    let whole = fs::read(bench.0.dir().join("saved"))?;
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (bytes, options, reason) in [
        (whole[..whole.len() - 1].to_vec(), "", "is truncated"),
        (flipped(0), "", "is not a snapshot"),
        (flipped(8), "", "has format version 3"),
        (flipped(40), "", "is damaged in its header"),
        (flipped(whole.len() - 1), "", "is damaged in its state"),
        (flipped(5000), "--verify", "is damaged in its pages"),
    ] {
        fs::write(bench.0.dir().join("bad"), bytes)?;
        let said = bench.refusal(&format!("{options} bad"))?;
        assert!(said.contains(reason), "{said}");
    }
    Ok(())
}

/// The file is laid out here as docs/snapshots.md says, without Sedge's own writer.
#[test]
fn version_1_still_opens() -> Result<()> {
    let launch = br#"{"manifest":{"entrypoint":{"value":"/app"}},"directory":"/","sources":[]}"#;
    let sections: [&[u8]; 4] = [&[7; 4096], launch, b"process 1 (parent 0): app", b""];
    let (mut words, mut end) = (vec![u64::from_le_bytes(*b"SEDGSNAP"), 1, 1, 3], 4096);
    for section in sections {
        words.extend([end, section.len() as u64, crc32fast::hash(section).into()]);
        end += section.len() as u64;
    }
    let mut file: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
    file.extend(u64::from(crc32fast::hash(&file)).to_le_bytes());
    file.resize(4096, 0);
    let bench = Bench::new()?;
    fs::write(bench.0.dir().join("old"), [file, sections.concat()].concat())?;
    let shown = bench.shell("$sedge snapshot --inspect old --verify")?;
    for part in ["format version 1", "4 KiB, verified", "\"/app\"", "process 1 (parent 0): app"] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    Ok(())
}

#[test]
fn conformance_cases_agree_with_linux_across_a_snapshot() -> Result<()> {
    let mut runner = std::process::Command::new(env!("CARGO_BIN_EXE_sedge-conformance"));
    runner.env("SEDGE", sedge_tests::sedge_binary());
    let output = runner.args(["--mode", "snapshot", "fork", "pipes", "futex"]).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    let restored =
        report.lines().find_map(|line| line.strip_suffix(" runs went on from a snapshot"));
    assert!(restored.is_some_and(|count| count != "0"), "{report}");
    Ok(())
}
