//! Looking names up on a host whose resolver's files are links into `/run`.

use anyhow::Result;
use sedge_tests::not_judged;
use sedge_tests::workload::{SedgeCopy, Stage};

const UNSHARE: &str = "unshare --map-current-user --keep-caps --mount --net";

const HOST: &str = "ip link set lo up
    mount -t tmpfs tmpfs /etc
    mount -t tmpfs tmpfs /run
    mkdir /run/resolve /run/static
    echo 'nameserver 127.0.0.53' >/run/resolve/stub.conf
    echo private >/run/resolve/other
    echo 'hosts: files dns' >/run/static/nsswitch.conf
    echo '192.0.2.8 listed.test' >/run/static/hosts
    ln -s ../run/resolve/stub.conf /etc/resolv.conf
    ln -s /run/static /etc/static
    ln -s static/hosts static/nsswitch.conf /etc
    /usr/bin/python3 mock.py setpriv --inh-caps=-all --ambient-caps=-all sh -eu script";

/// Asserts what a script prints on that host.
#[track_caller]
fn assert_prints(script: &str, expected: &str) -> Result<()> {
    let (stage, sedge) = (Stage::empty()?, SedgeCopy::new()?);
    if stage.shell(&format!("{UNSHARE} mount -t tmpfs tmpfs /run")).is_err() {
        not_judged("the host gives no mount and network namespaces");
        return Ok(());
    }
    stage.write("mock.py", include_str!("mock.py"))?;
    stage.write("host", HOST)?;
    stage.write("script", &format!("sedge='{}'\n{script}", sedge.path().display()))?;
    let printed = stage.shell(&format!("{UNSHARE} sh -eu host"))?.stdout;
    assert_eq!(printed.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    Ok(())
}

const BOTH: &str = "192.0.2.7 asked.test 192.0.2.8 listed.test";

#[test]
fn exec_looks_names_up_and_sees_nothing_else_of_run() -> Result<()> {
    assert_prints(
        "$sedge exec --net host -- sh -c 'getent hosts asked.test listed.test; ls -A /run'",
        BOTH,
    )
}

#[test]
fn exec_without_a_network_does_not_learn_the_servers() -> Result<()> {
    assert_prints("$sedge exec -- sh -c 'cat /etc/resolv.conf /etc/hosts || echo none'", "none")
}

#[test]
fn the_manifest_of_init_looks_names_up() -> Result<()> {
    assert_prints(
        "$sedge init -o made.manifest -- getent hosts asked.test listed.test >/dev/null
        grep -e '/run\"' -e '/run/resolve\"' made.manifest || true
        $sedge run made.manifest hosts asked.test listed.test",
        BOTH,
    )
}
