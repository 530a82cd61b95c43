//! A `tmpfs` mount allows execution where the host's `/dev/shm` does not, as in Docker.

use anyhow::{Result, ensure};
use sedge_tests::workload::{SedgeCopy, Stage};
use sedge_tests::{ManifestBuilder, can_make_containers, in_container, not_judged};

/// `start CASE OPTIONS...` runs a case of `guest.c` from the guest's `/tmp`.
const PRELUDE: &str = r#"mkdir /dev/shm/host; cp /bin/true /dev/shm/host
start() { $sedge run "${@:2}" bash.manifest -c "cp guest library.so /tmp; exec /tmp/guest $1"; }"#;

struct Container {
    stage: Stage,
    sedge: SedgeCopy,
}

impl Container {
    /// Gives none on a host that forbids namespaces.
    fn new(fork_memory: &str) -> Result<Option<Self>> {
        if !can_make_containers() {
            not_judged("this host forbids namespaces");
            return Ok(None);
        }
        let stage = Stage::empty()?;
        stage.write("check.h", include_str!("../snapshot/check.h"))?;
        stage.compile("guest", include_str!("guest.c"))?;
        stage.shell("echo 'int answer(void) { return 42; }' | cc -shared -o library.so -xc -")?;
        let manifest = ManifestBuilder::new("/bin/bash")
            .set_str("fs.root.type", "tmpfs")
            .set_str("sedge.fork_memory", fork_memory)
            .set_str("loader.log_level", "warning")
            .system_dirs()
            .tmpfs("/tmp")
            .mount("/host", "/dev/shm/host", true)
            .read_only(stage.dir())
            .start_dir(stage.dir())
            .env("PATH", "/usr/bin:/bin");
        stage.write("bash.manifest", &manifest.to_string())?;
        Ok(Some(Self { stage, sedge: SedgeCopy::new()? }))
    }

    /// Gives the script's output and its errors.
    fn shell(&self, script: &str) -> Result<(String, String)> {
        let mut command = std::process::Command::new("bash");
        command.args(["-euc", &format!("{PRELUDE}\n{script}")]).current_dir(self.stage.dir());
        command.env("sedge", self.sedge.path()).env_remove("XDG_RUNTIME_DIR");
        let output = in_container(&mut command).output()?;
        let (said, log) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        ensure!(output.status.success(), "{}:\n{said}{log}", output.status);
        Ok((said, log))
    }
}

#[test]
fn scripts_and_programs_run() -> Result<()> {
    let Some(container) = Container::new("cow")? else { return Ok(()) };
    let script = "cp /bin/sh /tmp; printf '#!/tmp/sh\\necho ran' >/tmp/script; chmod +x /tmp/script
        test -x /tmp/script && /tmp/script
        stat -f -c %T /tmp; grep noexec /proc/mounts | cut -d' ' -f2 | grep -xE '/host|/tmp'";
    container.stage.write("script", script)?;
    let (said, _) = container.shell("$sedge run bash.manifest script; start rights")?;
    assert_eq!(said, "ran\ntmpfs\n/host\npassed\n");
    Ok(())
}

#[test]
fn mapped_code_goes_through_forks_and_snapshots() -> Result<()> {
    for fork_memory in ["cow", "copy"] {
        let Some(container) = Container::new(fork_memory)? else { return Ok(()) };
        let (said, _) = container.shell(
            "start forks; start saves --snapshot-to /dev/shm/saved; $sedge restore /dev/shm/saved",
        )?;
        assert_eq!(said, "passed\nsaved\npassed\nrestored\npassed\n", "{fork_memory}");
    }
    Ok(())
}

#[test]
fn shared_code_and_a_noexec_mount_of_the_host_are_refused() -> Result<()> {
    let Some(container) = Container::new("cow")? else { return Ok(()) };
    let (said, log) = container.shell("start refusals")?;
    assert_eq!(said, "passed\n");
    assert_eq!(log.matches("the host has mounted it noexec").count(), 3, "{log}");
    Ok(())
}
