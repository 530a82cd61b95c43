//! The guest's owners and its changed root in a copy.

use anyhow::Result;

use crate::scene::Scene;

const SHOW: &str = "stat -c '%n %F %u:%g %a %t,%T' * closed/*";

#[test]
fn owners_modes_and_devices_are_kept() -> Result<()> {
    let scene = Scene::new()?;
    for place in ["/tmp", "data"] {
        let before = format!(
            "mkdir {place}/tree; cd {place}/tree; mkdir closed; touch file closed/inner; ln file same; ln -s file link
            mknod -m 640 null c 1 3; mkfifo -m 600 fifo; chmod 644 closed/inner
            chown -h 7:8 file link fifo closed/inner; chmod 4750 file; chmod 2700 closed"
        );
        let after = format!(
            "{SHOW}; echo lost >null; cat null
            setpriv --reuid 7 ls closed 2>/dev/null || echo refused"
        );
        scene.save_shell(&before, &after)?;
        let shown = [
            "closed directory 0:0 2700 0,0",
            "fifo fifo 7:8 600 0,0",
            "file regular empty file 7:8 4750 0,0",
            "link symbolic link 7:8 777 0,0",
            "null character special file 0:0 640 1,3",
            "same regular empty file 7:8 4750 0,0",
            "closed/inner regular empty file 7:8 644 0,0",
            "refused\n",
        ];
        // On the host, each file gets another inode.
        let said = scene.shell("mv data old; cp -a old data; $sedge restore saved; rm -r old")?;
        assert_eq!(said, shown.join("\n"), "{place}");
    }
    Ok(())
}

#[test]
fn a_file_without_permissions_is_saved() -> Result<()> {
    let scene = Scene::new()?;
    let before = "cd /tmp; mkdir closed; echo text >closed/file; chmod 0 closed/file closed";
    scene.save_shell(before, "stat -c %a closed closed/file; cat closed/file")?;
    assert_eq!(scene.shell("$sedge restore saved")?, "0\n0\ntext\n");
    Ok(())
}

#[test]
fn a_changed_root_is_kept_with_a_socket_in_it() -> Result<()> {
    let scene = Scene::new()?;
    scene.compile("jailed", include_str!("jailed.c"))?;
    let said =
        scene.shell("$sedge run --snapshot-to saved jailed.manifest; $sedge restore saved")?;
    assert_eq!(said, "/inner 7\n");
    Ok(())
}
