//! libibverbs, librdmacm and their tools on the host's first adapter, natively and under Sedge.

use anyhow::Result;

use super::has;
use crate::scene::{HOSTS, Scene, assert_has, words};

/// `$rdma` runs a guest with the class. `$address` is one of the adapter's interface, and `$gid` the
/// last of its table.
const PRELUDE: &str = r#"rdma="$box --rw . --net host --device rdma"
port=$(echo /sys/class/infiniband/*/ports/1); port=${port%% *}
gid=$({ grep -ls . "$port"/gid_attrs/types/* || true; } | sed 's,.*/,,' | sort -n | tail -n 1)
address=$(ip -4 -br address show "$(cat "$port/gid_attrs/ndevs/$gid")" | awk -F '[ /]+' '{ print $3 }')"#;

struct Adapter(Scene);

impl Adapter {
    fn find() -> Result<Option<Self>> {
        has("/dev/infiniband/rdma_cm").then(|| Scene::new().map(Self)).transpose()
    }

    fn with_verbs() -> Result<Option<Self>> {
        let Some(this) = Self::find()? else { return Ok(None) };
        this.0.stage.write("verbs.c", include_str!("verbs.c"))?;
        this.0.stage.shell("cc -Wall -Wextra -Werror -o verbs verbs.c -libverbs -lrdmacm")?;
        Ok(Some(this))
    }

    fn run(&self, without: &str, body: &str) -> Result<String> {
        self.0.run(without, &format!("{PRELUDE}\n{body}"))
    }

    /// Gives what `body` prints, which must be the same with `$rdma` and without, on each host.
    fn agree(&self, body: &str) -> Result<String> {
        let native = self.run("", &format!("rdma=\n{body}"))?;
        for without in HOSTS {
            assert_eq!(self.run(without, body)?, native, "without {without:?}: {body}");
        }
        Ok(native)
    }
}

#[test]
fn the_adapter_is_described_as_on_the_host() -> Result<()> {
    let Some(adapter) = Adapter::find()? else { return Ok(()) };
    let said = adapter.agree("$rdma sh -c 'ibv_devinfo -v && ibv_devices && rdma link'")?;
    assert_has(&said, "PORT_ACTIVE");
    Ok(())
}

/// The server and the client each have an instance. Addresses, keys and times are left out.
#[test]
fn a_client_and_a_server_exchange_data() -> Result<()> {
    let Some(adapter) = Adapter::find()? else { return Ok(()) };
    let said = adapter.agree(
        r#"listens() { [ -n "$(ss -Hltn sport 18515)" ] || rdma resource show cm_id | grep -q LISTEN; }
        pair() { $rdma $1 >server & await listens; $rdma $2 >client; wait $!; cat server client | grep -oE "$3"; }
        for events in '' -e; do
            pingpong="ibv_rc_pingpong -g $gid -n 20 -c $events"
            pair "$pingpong" "$pingpong $address" '^[0-9]+ (bytes|iters)|invalid.*'
        done
        pair "rping -s -a $address -V -C 2" "rping -c -a $address -vV -C 2" 'ping data.*'
        pair 'ib_write_bw -F -n 10' "ib_write_bw -F -n 10 $address" '^ 65536 +10 '"#,
    )?;
    let counts =
        ["163840 bytes 20 iters", "ping data", "65536 10"].map(|it| said.matches(it).count());
    assert_eq!(counts, [4, 2, 2], "{said}");
    Ok(())
}

#[test]
fn fds_pass_in_and_out_of_commands() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    let said = adapter.agree("$rdma sh -c './verbs fds && ./verbs written'")?;
    for part in ["[infinibandevent]", "SRQ limit reached", "migrated"] {
        assert_has(&said, part);
    }
    Ok(())
}

#[test]
fn verbs_work_in_a_private_network() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    assert_eq!(adapter.run("", "$box --ro . --device rdma ./verbs rounds 2")?, "warm begin end");
    Ok(())
}

#[test]
fn registered_memory_stays_right_across_fork_and_system() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    let job = "sh -c './verbs fork && ./verbs fork init && RDMAV_FORK_SAFE=1 ./verbs fork'";
    let native = adapter.agree(&format!("$rdma {job}"))?;
    assert_eq!(native.matches("and sends the bytes are right").count(), 3, "{native}");
    adapter.0.stage.write(
        "copy.manifest.template",
        "libos.entrypoint = '/usr/bin/env'\nloader.insecure__use_cmdline_argv = true\n\
         fs.root.uri = 'file:/'\nfs.root.read_only = true\nfs.start_dir = '{{ env.PWD }}'\n\
         sedge.devices = ['rdma']\nsedge.fork_memory = 'copy'",
    )?;
    assert_eq!(adapter.run("", &format!("sedge run copy {job}"))?, native);
    Ok(())
}

#[test]
fn registered_memory_stays_right_under_valgrind() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    let job = "valgrind -q --undef-value-errors=no ./verbs fork init";
    let native = adapter.run("", job)?;
    assert_has(&native, "the bytes are right");
    assert_eq!(adapter.run("", &format!("$rdma {job}"))?, native);
    Ok(())
}

#[test]
fn posting_and_polling_make_the_same_host_calls() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    let said = adapter.agree(
        r#"strace -f -qq -o calls $rdma ./verbs rounds 100
        awk '/"begin.n"/ { guest = $1 } $1 == guest && !/resumed>/ { n++ } /"end.n"/ { print n; exit }' calls"#,
    )?;
    assert!(said.strip_prefix("warm begin end ").is_some_and(|count| count != "0"), "{said}");
    Ok(())
}

/// As in docs/clusters.md. UCX would drop the datagrams that soft-RoCE sends to itself.
#[test]
fn ranks_in_two_instances_talk_over_verbs() -> Result<()> {
    let Some(adapter) = Adapter::find()? else { return Ok(()) };
    let stage = &adapter.0.stage;
    stage.write("ranks.c", include_str!("ranks.c"))?;
    stage.write("hand-over.sh", include_str!("../../../../examples/mpi/hand-over.sh"))?;
    stage.write("serve.sh", include_str!("../../../../examples/mpi/serve.sh"))?;
    stage.shell("chmod +x *.sh; mpicc -o ranks ranks.c")?;
    let job = r#"$node ./serve.sh node1 &
        $node mpirun --host "$(hostname),node1" --bind-to none --leave-session-attached \
            --mca plm_rsh_agent "$PWD/hand-over.sh" --mca mpi_yield_when_idle 1 --mca osc ^ucx \
            --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self \
            -x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_UD_VERBS_ETH_DGID_CHECK=n ./ranks
        wait $!"#;
    let native = adapter.run("", &format!("node=\n{job}"))?;
    assert_has(&native, "2 ranks, 1 on a node");
    assert_eq!(adapter.run("", &format!("node=$rdma\n{job}"))?, native);
    Ok(())
}

#[test]
fn without_the_class_a_guest_has_none_of_it_and_is_told_so() -> Result<()> {
    let Some(adapter) = Adapter::find()? else { return Ok(()) };
    for without in HOSTS {
        let look = "sh -c 'ls -d /dev/infiniband /sys/class/infiniband* || rdma link || echo none'";
        assert_eq!(adapter.run(without, &format!("$box --net host {look}"))?, "none");
    }
    let said = adapter.run("", "$box --explain ibv_devinfo 2>&1 || true")?;
    assert_has(&said, "likely cause: the guest looked for rdma devices");
    assert_has(&said, "fix: add --device rdma");
    assert!(!said.contains("does not support"), "{said}");
    let made = "sedge init -o m -- ibv_devices >/dev/null; grep devices\\ = m; sedge run m";
    let listed = adapter.run("", "ibv_devices")?;
    assert_eq!(adapter.run("", made)?, words(&format!(r#"sedge.devices = ["rdma"] {listed}"#)));
    Ok(())
}

#[test]
fn a_snapshot_names_the_open_device_and_the_app_goes_on() -> Result<()> {
    let Some(adapter) = Adapter::with_verbs()? else { return Ok(()) };
    let said = adapter.run(
        "",
        "$rdma --name app ./verbs hold >said & await grep -q holding said
        sedge snapshot app -o saved 2>&1 || echo status $?; touch go; wait $!; cat said; [ ! -e saved ]",
    )?;
    for part in ["/dev/infiniband/uverbs", "cannot be saved", "holding sent"] {
        assert_has(&said, part);
    }
    Ok(())
}

#[test]
fn an_image_gets_the_hosts_libraries() -> Result<()> {
    let Some(adapter) = Adapter::find()? else { return Ok(()) };
    let said = adapter.run(
        "",
        "mkdir -p root/usr/{bin,lib/x86_64-linux-gnu} root/lib64; ln -s usr/lib root/lib
        cp /usr/bin/ibv_devices root/usr/bin; cp /lib64/ld-linux-x86-64.so.2 root/lib64
        cp /usr/lib/x86_64-linux-gnu/libc.so.6 root/usr/lib/x86_64-linux-gnu
        $box --root root --device rdma ibv_devices",
    )?;
    assert_eq!(said, adapter.run("", "ibv_devices")?);
    Ok(())
}
