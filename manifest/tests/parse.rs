//! What manifests mean, and what their mistakes are told.

use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedge_manifest::path::{clean, quote};
use sedge_manifest::*;

const FULL: &str = include_str!("data/full.manifest");

fn parse(text: &str) -> Parsed {
    Manifest::parse(&Source::new("m", text))
}

fn with(lines: &str) -> Manifest {
    parse(&format!("libos.entrypoint = '/app'\n{lines}")).into_result().unwrap()
}

fn report(text: &str) -> String {
    parse(text).diagnostics.iter().map(|found| format!("{found}\n")).collect()
}

fn bytes(strings: &[&str]) -> Vec<Vec<u8>> {
    strings.iter().map(|&string| string.into()).collect()
}

fn chroot(source: &str) -> MountKind {
    MountKind::Chroot { source: source.into(), device: false }
}

#[test]
fn defaults_are_linuxs_and_the_working_directory() {
    let manifest = with("");
    assert_eq!((manifest.sys, manifest.sedge), Default::default());
    assert_eq!((manifest.uid, manifest.log_level), (0, LogLevel::Error));
    assert_eq!((manifest.fs.root.kind, manifest.fs.root.read_only), (chroot("."), false));
    assert_eq!(manifest.file_policy, None);
    assert_eq!(with("sgx.trusted_files = []").file_policy, None);
}

#[test]
fn a_stored_manifest_that_does_not_say_has_its_first_process_as_pid_1() {
    assert!(serde_json::from_str::<Sedge>("{}").unwrap().as_pid_1 && !with("").sedge.as_pid_1);
}

#[test]
fn every_key_is_read() {
    assert_eq!(report(FULL), "");
    let Manifest { fs, sys, sedge, file_policy, .. } = parse(FULL).into_result().unwrap();
    let encrypted = MountKind::Encrypted { source: "enc".into(), key_name: "k".into() };
    let mounts: Vec<_> = fs
        .all_mounts()
        .map(|m| (m.path.to_str().unwrap(), m.kind.clone(), m.read_only, m.location.line))
        .collect();
    let expected = [
        ("/", chroot("rootfs"), true, 15),
        ("/usr", chroot("/usr"), true, 18),
        ("/données", chroot("my données"), false, 19),
        ("/tmp", MountKind::Tmpfs { size: Some(64 << 20) }, false, 20),
        ("/vault", encrypted, false, 21),
        ("/dev/shm", MountKind::UntrustedShm { source: "/dev/shm".into() }, false, 22),
        ("/dev/fuse", MountKind::Chroot { source: "/dev/fuse".into(), device: true }, false, 23),
    ];
    assert_eq!(mounts, expected);
    assert_eq!(fs.keys["k"], std::array::from_fn(|i| 0x11 * i as u8));
    let sizes = (sys.stack_size, sys.brk_max_size, sys.fds_limit);
    assert_eq!(sizes, (Some(8192), Some(512 << 20), Some(2048)));
    assert_eq!((sys.allow_eventfd, sys.enable_flock), (Some(true), Some(false)));
    assert_eq!(sys.allowed_ioctls, [0xc010_4501, 21]);
    assert_eq!(sys.mock_syscalls.iter().map(|mock| mock.result).collect::<Vec<_>>(), [0, -38]);
    let policy = file_policy.unwrap();
    assert_eq!(policy.allowed, ["my données", "/dev/fuse"].map(Path::new));
    let trusted: Vec<_> = policy.trusted.iter().map(|f| (&*f.path.value, f.directory)).collect();
    assert_eq!(trusted, [(Path::new("/usr"), true), (Path::new("rootfs/a"), false)]);
    let expected = Sedge {
        changes: None,
        fork_memory: ForkMemory::Copy,
        orphans: Orphans::Kill,
        net: Net::Ports { bind: vec![8080], connect: vec![443, 5432], udp: true },
        confinement: Confinement::Required,
        inherit_fds: vec![3, 9],
        allow_perf_events: true,
        as_pid_1: true,
        share_random_state: true,
        hostname: Some("box".into()),
        name: Some("web-1".into()),
        detach: true,
        report: Some("end.json".into()),
        limits: Limits {
            memory: Some(2 << 30),
            processes: Some(64),
            open_files: Some(4096),
            tmpfs_size: Some(1 << 30),
            wall_time: Some(Duration::from_secs(300)),
            millicpus: Some(1500),
            overlay_size: Some(3 << 30),
        },
        devices: sedge.devices.clone(),
        ..Sedge::default()
    };
    assert_eq!(Vec::from_iter(sedge.devices.iter().map(|class| &class.value)), ["rdma"]);
    assert_eq!(sedge, expected);
}

#[test]
fn an_exit_or_a_published_port_makes_the_network_private() {
    let sedge = with("sedge.allow = ['a.test:443']\nsedge.publish = ['8080:80']").sedge;
    assert_eq!((sedge.allow.len(), sedge.publish[0].guest_port, sedge.net), (1, 80, Net::None));
    for (lines, fix) in [
        ("sedge.allow = ['a.test:1']\nsedge.net = 'host'", "remove sedge.net"),
        ("sedge.allow = ['a.test']", "write a.test:443"),
        ("sedge.publish = ['1:80', '2:80']", "publish each port once"),
        ("sedge.limits.cpus = 0", "from 0.01"),
        ("sedge.name = 'a b'", "up to 64 letters"),
    ] {
        assert!(report(&format!("libos.entrypoint = 'a'\n{lines}")).contains(fix), "{lines}");
    }
}

#[test]
fn all_mistakes_are_reported_at_once() {
    insta::assert_snapshot!(report(include_str!("data/mistakes.manifest")));
}

#[test]
fn syntax_errors_name_the_slip() {
    let slips = [
        "libos.entrypoint = /bin/true",
        "libos.entrypoint = “/bin/true”",
        "libos.entrypoint\u{a0}= 'a'",
        "a = \"C:\\app\"",
        "a = 1\na = 2",
        "a = {{ b }}",
        "\u{1b}[32ma = 1",
        "loader.env.TOKEN = 'hunter'2'",
        "fs.mounts = [\n  { path = '/a' }\n  { path = '/b' }\n]",
    ];
    insta::assert_snapshot!(slips.map(report).concat());
}

#[test]
fn older_spellings_are_normalised_with_notes() {
    let text = include_str!("data/old.manifest");
    insta::assert_snapshot!(report(text));
    let manifest = parse(text).into_result().unwrap();
    assert_eq!(manifest.entrypoint.value, Path::new("/bin/app"));
    assert_eq!(manifest.argv(&bytes(&["x"])).unwrap(), bytes(&["name", "x"]));
    assert_eq!((manifest.log_level, manifest.log_file), (LogLevel::Debug, Some("log".into())));
    let paths: Vec<_> = manifest.fs.mounts.iter().map(|mount| &mount.path).collect();
    assert_eq!(paths, ["/bin", "/data", "/data/db"].map(Path::new));
    assert!(matches!(manifest.fs.mounts[2].kind, MountKind::Encrypted { .. }));
    assert_eq!(manifest.fs.keys["default"], [0xff; 16]);
}

#[test]
fn every_key_that_gramine_has_retired_is_known() {
    let retired = "glibc.heap_size loader.execname loader.pal_internal_mem_size loader.preload \
        loader.syscall_symbol pal.entrypoint fs.root.path fs.experimental__enable_sysfs_topology \
        net.allow_bind.a net.allow_peer.a net.port.rebase_on_lo net.rules.a sys.ask_for_checkpoint \
        sgx.allow_file_creation sgx.allowed_ioctls sgx.enable_avx sgx.enable_avx512 \
        sgx.enclave_pal_file sgx.ioctl_structs.a sgx.nonpie_binary sgx.print_stats \
        sgx.ra_accept_configuration_needed sgx.ra_accept_group_out_of_date sgx.ra_client_key \
        sgx.ra_client_linkable sgx.ra_client_spid sgx.require_amx sgx.require_avx \
        sgx.require_avx512 sgx.require_exinfo sgx.require_mpx sgx.require_pkru sgx.rpc_thread_num \
        sgx.sigfile sgx.static_address sgx.support_exinfo sgx.thread_num sgx.trusted_checksum.a \
        sgx.trusted_children.a sgx.trusted_mrenclave.a sgx.zero_heap_on_demand";
    for key in retired.split(' ') {
        let found = report(&format!("libos.entrypoint = 'a'\n{key} = 'x'"));
        assert!(found.starts_with("m:2: note: ") && found.lines().count() == 2, "{found}");
    }
    let renamed = with(&format!(
        "sys.brk.size = '8K'\nsys.allow_insecure_eventfd = 0\nsgx.protected_files_key = '{:032}'",
        0
    ));
    assert_eq!((renamed.sys.brk_max_size, renamed.sys.allow_eventfd), (Some(8192), Some(false)));
    assert_eq!(renamed.fs.keys["default"], [0; 16]);
}

#[test]
fn an_unknown_key_is_an_error_in_every_table() {
    let line_starts = FULL.match_indices('\n').map(|(at, _)| (at + 1, "typo.a = 1\n"));
    let table_starts = FULL.match_indices('{').map(|(at, _)| (at + 1, "typo.a = 1,"));
    for (at, typo) in line_starts.chain(table_starts) {
        let text = [&FULL[..at], typo, &FULL[at..]].concat();
        assert!(parse(&text).into_result().is_err(), "{text}");
    }
    for table in ["pal", "net", "net.rules", "sgx.trusted_children", "libos.sync", "fs.mount.a"] {
        let found = report(&format!("libos.entrypoint = 'a'\n[{table}]\nsedge.net = 'none'"));
        assert!(found.contains(&format!("m:3: error: {table}.sedge")), "{found}");
    }
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 6] = [
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        FULL.replace('\n', "\r").into(),
        FULL.replace(" = ", "\t=\t").into(),
        FULL.replace("512M", "512m").into(),
    ];
    for bytes in saved {
        let source = Source::decode("m", &bytes).unwrap();
        assert_eq!(Manifest::parse(&source).into_result(), parse(FULL).into_result());
    }
    let latin1 = Source::decode("m", b"a = 1\nb = '\xe9'").unwrap_err();
    assert_eq!((latin1.location.line, &*latin1.message), (2, "this line is not UTF-8"));
}

#[test]
fn input_past_the_limits_is_refused() {
    let endless = Source::read("m", std::io::repeat(b' ')).unwrap_err();
    assert!(endless.message.contains("limit of 32 MiB"));
    for deep in [format!("a = {}", "[".repeat(100_000)), format!("{}a = 1", "a.".repeat(1000))] {
        assert!(report(&deep).contains("less than 80 deep"), "{}", report(&deep));
    }
    let many: String = (0..1000).map(|n| format!("key{n} = 1\n")).collect();
    assert!(report(&many).contains("901 more are not shown"));
    let long = |entries| report(&format!("loader.argv = [{}]", "'',".repeat(entries)));
    assert!(long(500_001).contains("loader.argv: it is over the limit of 500000 entries"));
    assert!(long(2_000_000).contains("limit of 2000000 keys, values and brackets"));
    let mounts = format!("fs.mounts = [{}]", "{path='/a',type='tmpfs'},".repeat(4097));
    assert!(report(&mounts).contains("more than 4096 mounts"));
}

#[test]
fn arguments_come_from_one_source() {
    let given = [b"\xff".to_vec()];
    assert_eq!(with("").argv(&[]).unwrap(), bytes(&["/app"]));
    assert!(with("").argv(&given).unwrap_err().fix.contains("use_cmdline_argv = true"));
    let open = with("loader.insecure__use_cmdline_argv = true");
    assert_eq!(open.argv(&given).unwrap(), [&b"/app"[..], b"\xff"]);
    let fixed = with("loader.argv = ['a', '']\nloader.insecure__use_cmdline_argv = false");
    assert_eq!(fixed.argv(&given).unwrap(), bytes(&["a", ""]));
    assert!(fixed.dropped_arguments(&given).is_some() && open.dropped_arguments(&given).is_none());
    assert!(report("loader.argv=['a']\nloader.argv_src_file='file:a'").contains("also gives"));
}

#[test]
fn the_environment_is_layered_in_gramines_order() {
    let host = bytes(&["PLAIN=host", "TERM=vt", "SECRET=s"]);
    let full = parse(FULL).into_result().unwrap();
    assert_eq!(full.environment(&host).unwrap(), bytes(&["TERM=vt", "PLAIN=p", "FROM_TABLE=t"]));
    let all = with("loader.insecure__use_host_env = true\nloader.env.TERM = 'x'");
    assert_eq!(all.environment(&host).unwrap(), bytes(&["PLAIN=host", "SECRET=s", "TERM=x"]));
}

#[test]
fn arguments_and_environment_come_from_files() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let uri = quote(format!("file:{}", file.path().display()));
    let manifest = with(&format!("loader.argv_src_file = {uri}\nloader.env_src_file = {uri}"));
    std::fs::write(&file, b"A=1\0B=\xff\0").unwrap();
    assert_eq!(manifest.argv(&[]).unwrap(), [b"A=1", b"B=\xff"]);
    assert_eq!(manifest.environment(&bytes(&["H=1"])).unwrap(), [b"A=1", b"B=\xff"]);
    std::fs::write(&file, b"A=1").unwrap();
    assert!(manifest.argv(&[]).unwrap_err().message.contains("does not end with a NUL"));
}

#[test]
fn exec_mounts_the_system_and_what_was_asked() {
    let scratch = tempfile::tempdir().unwrap();
    let cwd = scratch.path().canonicalize().unwrap();
    std::fs::create_dir(cwd.join("out")).unwrap();
    std::fs::copy("/bin/sh", cwd.join("own")).unwrap();
    std::fs::write(cwd.join("data"), "").unwrap();
    let bare = ExecRequest { command: "sh".into(), cwd: cwd.clone(), uid: 7, ..Default::default() };
    let exec = |command: &str| {
        Manifest::for_exec(&ExecRequest { command: command.into(), ..bare.clone() })
    };

    let manifest = exec("sh").unwrap();
    assert!(manifest.entrypoint.value.is_absolute() && manifest.entrypoint.value.ends_with("sh"));
    assert_eq!(manifest.argv(&bytes(&["-c"])).unwrap(), bytes(&["sh", "-c"]));
    assert_eq!((manifest.uid, &manifest.sedge.net), (7, &Net::None));
    assert_eq!(manifest.fs.start_dir.value, Path::new("/"));
    assert!(manifest.fs.all_mounts().all(|mount| mount.read_only || mount.source().is_none()));
    assert_eq!(exec("./own").unwrap().fs.mount_of(&cwd.join("own")).path, cwd.join("own"));
    assert!(matches!(exec("./none"), Err(ExecError::NotFound(_))));
    assert!(matches!(exec("./data"), Err(ExecError::NotExecutable(_))));

    let asked = ExecRequest { read_only: vec![".".into()], read_write: vec!["out".into()], ..bare };
    let fs = Manifest::for_exec(&asked).unwrap().fs;
    assert_eq!(fs.start_dir.value, cwd);
    assert!(fs.mount_of(&cwd.join("data")).read_only && !fs.mount_of(&cwd.join("out/x")).read_only);
}

#[test]
fn an_image_gives_what_the_manifest_leaves_out() {
    let image = |uri: &str, rest: &str| {
        parse(&format!("fs.root = {{ type = 'image', uri = '{uri}' }}\n{rest}"))
    };
    let silent = image("python:3.12", "").into_result().unwrap();
    assert_eq!(silent.fs.root.kind, MountKind::Image { reference: "python:3.12".into(), id: None });
    assert_eq!(
        (silent.image_defaults, silent.sedge.orphans),
        (Some(Default::default()), Orphans::Kill)
    );
    let told = image(
        "file:tree",
        "loader.uid = 0\nloader.gid = 5\nfs.start_dir = '/'\nsedge.changes = 'st'",
    );
    let told = told.into_result().unwrap();
    assert_eq!(told.fs.root.kind, MountKind::Overlay { source: "tree".into(), is_roots: true });
    let expected = ImageDefaults {
        entrypoint: None,
        user: Some("0".into()),
        has_gid: true,
        has_start_dir: true,
    };
    assert_eq!((told.image_defaults, told.sedge.changes), (Some(expected), Some("st".into())));

    let overlay = "fs.root = { type = 'overlay', uri = 'file:.' }";
    for (parsed, cause) in [
        (image("./tree", ""), "\"file:./tree\""),
        (
            image("a", "sgx.trusted_files = ['file:a']"),
            "m:1: error: sgx.trusted_files: a file policy cannot",
        ),
        (image("a", "sedge.changes = 'file:st'"), "not a URI"),
        (parse("fs.root.type = 'image'"), "name the image"),
        (
            parse("libos.entrypoint = 'a'\nsedge.changes = 'st'"),
            "m:2: error: sedge.changes: there are no",
        ),
        (parse(overlay), "libos.entrypoint: this key is required"),
    ] {
        let errors =
            Vec::from_iter(parsed.into_result().unwrap_err().iter().map(Diagnostic::to_string));
        assert!(errors.concat().contains(cause), "{errors:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_manifest_is_read_or_explained(
        edits in prop::collection::vec((0..FULL.len(), prop::sample::select(&b"\"[]{}=.,\n 0aM\xc3"[..])), 1..4),
    ) {
        let mut bytes = FULL.as_bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        let source = Source::decode("m", &bytes).map_err(|error| vec![error]);
        if let Err(errors) = source.and_then(|source| Manifest::load(&source, &[]).into_result()) {
            prop_assert!(errors.iter().any(|error| error.severity == Severity::Error));
            prop_assert!(errors.iter().all(|error| error.to_string().lines().count() == 2));
        }
    }

    #[test]
    fn any_text_survives_quoting(text in "[^\0]*") {
        let manifest = with(&format!("loader.argv = [{}]", quote(&text)));
        prop_assert_eq!(manifest.argv(&[]).unwrap(), [text.into_bytes()]);
    }

    #[test]
    fn sizes_are_exact_or_refused(number in 1..u64::MAX, scale in 0..64u32, unit in 0..4usize) {
        let number = (number >> scale).max(1);
        let text = format!("libos.entrypoint='a'\nsedge.limits.memory='{number}{}'", ["", "k", "M", "g"][unit]);
        let read = parse(&text).into_result().ok().and_then(|m| m.sedge.limits.memory);
        prop_assert_eq!(read, u64::try_from(u128::from(number) << (10 * unit)).ok());
    }

    #[test]
    fn cleaning_a_path_agrees_with_a_stack(parts in prop::collection::vec("a|b|\\.|\\.\\.|", 0..8)) {
        let mut stack = Vec::new();
        for part in &parts {
            match part.as_str() {
                "" | "." => {}
                ".." => drop(stack.pop()),
                name => stack.push(name),
            }
        }
        let cleaned = clean(format!("/{}", parts.join("/")).as_ref());
        prop_assert_eq!(cleaned.to_str().unwrap(), format!("/{}", stack.join("/")));
    }
}
