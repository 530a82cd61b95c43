//! Exits, published ports and the private loopback, in a network that the test makes.

use anyhow::Result;
use sedge_tests::not_judged;
use serde_json::json;

use crate::scene::{Scene, assert_has, words};

const UNSHARE: &str = "unshare --map-current-user --keep-caps --mount --net";

const WORLD: &str = "ip link set lo up
    for address in 192.0.2.{7,8,9} 10.1.1.1; do ip address add $address dev lo; done
    mount -t tmpfs tmpfs /etc
    echo 'nameserver 127.0.0.53' >/etc/resolv.conf
    ln -s /usr/bin/mawk awk; PATH=$PATH:$PWD
    python3 world.py setpriv --inh-caps=-all --ambient-caps=-all bash -euo pipefail script";

/// `bash ask HOST/PORT...` prints what each server says, or `no`.
const ASK: &str = "for to; do cat </dev/tcp/$to || echo no; done 2>/dev/null";

/// `serve NAME OPTIONS...` starts `server.py` at port 8080.
const SERVE: &str = "has_said() { sedge logs $1 | grep -q ready; }
    serve() { $box -d --ro . --name \"$@\" python3 server.py 8080 >/dev/null; await has_said $1; }";

/// Also Linux 6.1, and Ubuntu 24.04.
const HOSTS: [&str; 4] = ["", "namespaces", "landlock-3", "namespaces,landlock-5"];

/// Calls `check` with what the script has printed on each host.
fn on_each_host(body: &str, check: impl Fn(&str, &Scene) -> Result<()>) -> Result<()> {
    for without in HOSTS {
        let scene = Scene::new()?;
        if scene.stage.shell(&format!("{UNSHARE} mount -t tmpfs tmpfs /etc")).is_err() {
            not_judged("the host gives no mount and network namespaces");
            return Ok(());
        }
        let script = scene.script(without, &format!("{SERVE}\n{body}"));
        let files =
            [("world.py", include_str!("world.py")), ("server.py", include_str!("server.py"))];
        for (name, text) in
            files.into_iter().chain([("world", WORLD), ("ask", ASK), ("script", &script)])
        {
            scene.stage.write(name, text)?;
        }
        println!("without {without:?}");
        check(&words(&scene.stage.shell(&format!("{UNSHARE} bash -eu world"))?.stdout), &scene)?;
    }
    Ok(())
}

fn assert_prints(body: &str, expected: &str) -> Result<()> {
    on_each_host(body, |said, _| {
        assert_eq!(said, expected);
        Ok(())
    })
}

#[test]
fn only_the_named_exits_lead_out() -> Result<()> {
    on_each_host(
        "$box --ro . --report end --allow files.test:8001 --allow '*.cdn.test:*' bash ask \
            files.test/8001 a.b.cdn.test/8002 files.test/8002 other.test/8001 192.0.2.9/8001 127.0.0.1/8001 2>log
        sort -u asked; grep -c 'other.test; it needs --allow other.test:443' log",
        |said, scene| {
            assert_eq!(said, "192.0.2.7:8001 192.0.2.8:8002 no no no no a.b.cdn.test files.test 1");
            let refused = &scene.json("end")?["refused"]["network"];
            let needed: Vec<_> = refused.as_array().unwrap().iter().map(|it| &it["allow"]).collect();
            assert_eq!(json!(needed), json!(["files.test:8002", "other.test:443", "192.0.2.9:8001"]));
            Ok(())
        },
    )
}

#[test]
fn a_name_leads_to_a_near_address_only_if_that_is_allowed_too() -> Result<()> {
    assert_prints(
        "names='--allow inner.test:8001 --allow home.test:8001'; all='inner.test/8001 home.test/8001 10.1.1.1/8002'
        $box --ro . $names bash ask $all
        $box --ro . $names --allow 10.0.0.0/8:8001 --allow localhost:8001 bash ask $all",
        "no no no 10.1.1.1:8001 127.0.0.1:8001 no",
    )
}

#[test]
fn explain_and_init_give_the_exits_that_are_needed() -> Result<()> {
    on_each_host(
        "$box --explain bash -c 'cat </dev/tcp/192.0.2.7/8001' 2>&1 || true
        sedge init -o made.manifest -- bash ask files.test/8001 inner.test/8002 2>/dev/null
        grep sedge.allow made.manifest
        ${box% exec} run made.manifest ask files.test/8001 inner.test/8002 other.test/8001",
        |said, _| {
            assert_has(said, "--allow 192.0.2.7:8001");
            assert_has(said, r#"["10.1.1.1:8002", "files.test:8001", "inner.test:8002"]"#);
            assert!(said.ends_with("] 192.0.2.7:8001 10.1.1.1:8002 no"), "{said}");
            Ok(())
        },
    )
}

#[test]
fn a_published_port_is_on_loopback_unless_an_address_is_given() -> Result<()> {
    assert_prints(
        "serve near -p 9001:8080; serve far -p 0.0.0.0:9002:8080
        bash ask 127.0.0.1/9001 192.0.2.7/9001 192.0.2.7/9002 127.0.0.1/8080
        sedge enter near -- bash ask 127.0.0.1/8080 127.0.0.1/9002
        $box -p 9001:1 true 2>&1 | grep -o 'in use' || true
        sedge stop -t 0 near; bash ask 127.0.0.1/9001; serve again -p 9001:8080; bash ask 127.0.0.1/9001",
        "1@8080 no 1@8080 no 2@8080 no in use no 1@8080",
    )
}

#[test]
fn each_instance_has_a_loopback_of_its_own() -> Result<()> {
    assert_prints(
        r#"serve one; serve two
        sedge enter one -- bash ask 127.0.0.1/8080 127.0.0.1/8080 127.0.0.1/8001
        sedge enter two -- bash ask 127.0.0.1/8080
        bash ask 127.0.0.1/8080 $(ss -Hltn 'src 127.83.0.0/16' | awk '{ sub(":", "/", $4); print $4 }') | grep -v no || true
        $box python3 -c 'import socket as s; a, b = (s.socket(type=s.SOCK_DGRAM) for _ in "ab")
a.bind(("127.0.0.1", 5000)); b.sendto(b"ping", a.getsockname()); a.sendto(*a.recvfrom(9)); print(b.recvfrom(9))'"#,
        "1@8080 2@8080 no 1@8080 (b'ping', ('127.0.0.1', 5000))",
    )
}

#[test]
fn ten_copies_of_a_server_run_side_by_side() -> Result<()> {
    assert_prints(
        "serve original -p 9000:8080; bash ask 127.0.0.1/9000; sedge snapshot original -o saved
        for n in {0..9}; do ${box% exec} restore -d --name copy$n -p 910$n:8080 saved >/dev/null; done
        bash ask 127.0.0.1/910{0..9} | uniq -c; bash ask 127.0.0.1/9000
        sedge enter copy3 -- bash ask 127.0.0.1/8080",
        "1@8080 10 2@8080 2@8080 3@8080",
    )
}

#[test]
fn a_socket_keeps_its_options_and_epoll_entries_through_an_exit() -> Result<()> {
    assert_prints(
        r#"$box --allow 192.0.2.7:8001 python3 -c 'import os, select, socket as s
for is_early in 0, 1:
    client, watcher = s.socket(), select.epoll()
    twin = os.dup(client.fileno()); client.setsockopt(6, s.TCP_NODELAY, 1); client.setblocking(False)
    is_early and watcher.register(twin, select.EPOLLIN)
    client.connect_ex(("192.0.2.7", 8001))
    is_early or watcher.register(twin, select.EPOLLIN)
    print(watcher.poll(60)[0][0] == twin, os.read(twin, 99).decode(), client.getsockopt(6, s.TCP_NODELAY))'"#,
        "True 192.0.2.7:8001 1 True 192.0.2.7:8001 1",
    )
}

/// The guest's own loopback is tried first.
#[test]
fn a_connection_to_the_hosts_loopback_has_large_segments_unless_it_asks_for_small() -> Result<()> {
    assert_prints(
        r#"$box --allow localhost:8001 python3 -c 'import socket as s
for asked in 0, 1000:
    client = s.socket(); client.setsockopt(6, s.TCP_MAXSEG, asked); client.connect(("127.0.0.1", 8001))
    size = client.getsockopt(6, s.TCP_MAXSEG); print(900 < size, size <= 1000)'"#,
        "True False True True",
    )
}
