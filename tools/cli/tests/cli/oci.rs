//! The OCI runtime, without an engine. `tests/oci/engines` runs it under those.

use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::inotify;
use serde_json::{Value, json};

use crate::{Ran, Scratch, binary};

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A bundle in the working directory, whose root has only the host's programs.
struct Bundle(Scratch, Value);

impl Bundle {
    /// `None` on a host that has no namespaces for this user.
    fn new(script: &str) -> Option<Self> {
        let scratch = Scratch::new();
        if scratch.run(&["unshare", "-rmpf", "--mount-proc", "true"]).status != 0 {
            eprintln!("not judged: this host forbids namespaces");
            return None;
        }
        scratch.write("rootfs/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
        for name in ["bin", "lib", "lib64"] {
            scratch.link(&format!("rootfs/{name}"), &format!("usr/{name}"));
        }
        let capabilities = [
            "CAP_CHOWN",
            "CAP_DAC_OVERRIDE",
            "CAP_FOWNER",
            "CAP_FSETID",
            "CAP_SETGID",
            "CAP_SETUID",
        ];
        let kinds = ["pid", "mount", "ipc", "uts", "network", "user"];
        let namespaces = Value::from_iter(
            kinds[..6 - usize::from(is_root())].iter().map(|it| json!({ "type": it })),
        );
        let mut config = json!({
            "ociVersion": "1.0.2",
            "root": { "path": "rootfs" },
            "hostname": "box",
            "process": {
                "args": ["bash", "-c", script],
                "env": ["PATH=/usr/bin"],
                "cwd": "/work",
                "capabilities": { "bounding": capabilities, "permitted": capabilities, "effective": capabilities },
            },
            "mounts": [
                { "destination": "/proc", "type": "proc", "source": "proc" },
                { "destination": "/dev/pts", "type": "devpts", "source": "devpts" },
                { "destination": "/usr", "source": "/usr", "options": ["rbind", "ro"] },
            ],
            "linux": { "namespaces": namespaces },
        });
        if !is_root() {
            let map = |id: u32| json!([{ "containerID": 0, "hostID": id, "size": 1 }]);
            config["linux"]["uidMappings"] = map(rustix::process::geteuid().as_raw());
            config["linux"]["gidMappings"] = map(rustix::process::getegid().as_raw());
        }
        Some(Self(scratch, config))
    }

    fn mount(&mut self, mount: Value) {
        self.1["mounts"].as_array_mut().unwrap().push(mount);
    }

    /// Runs a line of bash, in which `oci` is the runtime.
    fn bash(&self, line: &str) -> Ran {
        fs::write(self.0.path("config.json"), self.1.to_string()).unwrap();
        self.0.bash(&format!("oci() {{ sedge oci --root state \"$@\"; }}\n{line}"))
    }

    fn run(&self) -> Ran {
        self.bash("oci run one")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        self.bash("oci delete --force one");
    }
}

const AWAIT: &str =
    "await() { for _ in {1..3000}; do eval \"$1\" && return; sleep .01; done; exit 9; }
    status() { oci state one | sed -n 's/.*\"status\": \"\\(.*\\)\".*/\\1/p'; }\n";

#[test]
fn a_container_goes_through_its_states_and_leaves_nothing() {
    let script =
        "trap 'echo bye; exit' TERM; echo $$ $HOME $PWD $HOSTNAME; while :; do sleep .05; done";
    let Some(mut bundle) = Bundle::new(script) else { return };
    let hook = |name| {
        let line = format!(
            "echo {name} $(grep -o '\"status\":\"[a-z]*' | cut -c11-) >>{:?}",
            bundle.0.path("hooks")
        );
        json!([{ "path": "/bin/sh", "args": ["sh", "-c", line] }])
    };
    let names = ["createRuntime", "createContainer", "poststart", "poststop"];
    bundle.1["hooks"] = Value::from_iter(names.map(|name| (name, hook(name))));
    let steps = "oci create --pid-file pid one >out 2>&1; status; cat out
        oci state one | grep -c \"\\\"pid\\\": $(<pid),\"
        oci create one 2>&1; oci exec one true 2>&1
        oci start one; status; await 'test -s out'
        oci start one 2>&1; oci delete one 2>&1
        echo in | oci exec --cwd /etc -e A=b one bash -c 'cat; echo $A $PWD $(cat /proc/1/comm); exit 4'; echo $?
        oci exec --tty one tty </dev/null
        oci kill one; await '[[ $(status) = stopped ]]'; oci kill one 2>&1
        oci delete one; oci state one 2>&1; ls state; cat out hooks";
    let expected = "created\n1\n\
        sedge-oci: error: the container \"one\" exists already\n\
        sedge-oci: error: container not running: \"one\" is created\n\
        running\n\
        sedge-oci: error: container not created: \"one\" is running\n\
        sedge-oci: error: container not stopped: \"one\" is running; kill it first, or give --force\n\
        in\nb /etc bash\n4\n/dev/pts/0\r\n\
        sedge-oci: error: container not running: \"one\" is stopped\n\
        sedge-oci: error: the container \"one\" does not exist\n\
        1 /root /work box\nbye\n\
        createRuntime created\ncreateContainer created\npoststart running\npoststop stopped\n";
    assert_eq!(bundle.bash(&format!("{AWAIT}{steps}")).expect(0, "").stdout, expected);
}

#[test]
fn exec_does_not_wait_for_a_process_that_keeps_its_terminal() {
    let Some(bundle) = Bundle::new("sleep 60") else { return };
    let steps = "oci run --detach one &>/dev/null
        oci exec --tty one bash -c 'trap \"\" HUP; sleep 1000 & seq 20000' </dev/null | tail -n 1
        oci exec one echo alive";
    assert_eq!(bundle.bash(steps).expect(0, "").stdout, "20000\r\nalive\n");
}

#[test]
fn a_pid_file_that_cannot_be_written_leaves_no_draft() {
    let Some(bundle) = Bundle::new("true") else { return };
    let ran = bundle.bash("mkdir -p pids/taken; oci run --pid-file pids/taken one; ls -A pids");
    assert_eq!(ran.expect(0, "cannot write").stdout, "taken\n");
}

/// A `delete` that is killed then leaves the id free, or the container whole.
#[test]
fn a_containers_directory_gives_its_name_up_before_it_is_emptied() {
    let Some(bundle) = Bundle::new("true") else { return };
    bundle.bash("oci run --keep one").expect(0, "");
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    let events = inotify::WatchFlags::MOVE_SELF | inotify::WatchFlags::DELETE;
    inotify::add_watch(&watcher, bundle.0.path("state/one"), events).unwrap();
    assert_eq!(bundle.bash("oci delete one; ls -A state").expect(0, "").stdout, "");
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let first = inotify::Reader::new(&watcher, &mut buffer).next().unwrap().events();
    assert_eq!(first, inotify::ReadFlags::MOVE_SELF);
}

#[test]
fn the_process_starts_as_configured_and_is_pid_1() {
    let script = "grep -E '^(CapEff|NoNewPrivs|Umask)' /proc/self/status; ulimit -Sn; ulimit -Hn
        mkdir a 2>&1; tty; kill $$; kill -9 $$; exit 7";
    let Some(mut bundle) = Bundle::new(script) else { return };
    let process = &mut bundle.1["process"];
    (process["noNewPrivileges"], process["terminal"]) = (true.into(), true.into());
    process["user"] = json!({ "uid": 0, "gid": 0, "umask": 0o27 });
    process["rlimits"] = json!([{ "type": "RLIMIT_NOFILE", "soft": 100, "hard": 200 }]);
    // Its end is a signal to a `run` that no longer passes any on.
    bundle.1["hooks"]["poststop"] = json!([{ "path": "/bin/true" }]);
    let rule = json!({ "names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::EXDEV });
    bundle.1["linux"]["seccomp"] = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule] });
    assert_eq!(
        bundle.run().expect(7, "").stdout.replace('\r', ""),
        "Umask:\t0027\nCapEff:\t00000000000000db\nNoNewPrivs:\t1\n100\n200\n\
         mkdir: cannot create directory 'a': Invalid cross-device link\n/dev/pts/0\n"
    );
}

#[test]
fn mounts_keep_their_options_and_no_link_leads_one_out_of_the_root() {
    let script = "exec 2>&1; echo new >/link/volume/file; cat /copied/old /secret /proc/version
        touch /x /ro/x /copied/fixed/x; cp /bin/true /copied; /copied/true; true";
    let Some(mut bundle) = Bundle::new(script) else { return };
    for name in [
        "volume/file",
        "outside/file",
        "rootfs/copied/old",
        "rootfs/copied/fixed/a",
        "rootfs/secret",
    ] {
        bundle.0.write(name, "old\n");
    }
    let outside = bundle.0.path("outside");
    bundle.0.link("rootfs/link", &format!("../../..{}", outside.display()));
    bundle.mount(json!({ "destination": "/link/volume", "source": "volume", "options": ["bind"] }));
    bundle.mount(json!({ "destination": "/ro", "source": "volume", "options": ["bind", "ro"] }));
    bundle.mount(
        json!({ "destination": "/copied", "type": "tmpfs", "options": ["tmpcopyup", "noexec"] }),
    );
    bundle.1["root"]["readonly"] = true.into();
    bundle.1["linux"]["maskedPaths"] = json!(["/secret", "/proc/version", "/none"]);
    bundle.1["linux"]["readonlyPaths"] = json!(["/copied/fixed"]);
    let refused = ["/x", "/ro/x", "/copied/fixed/x"]
        .map(|it| format!("touch: cannot touch '{it}': Read-only file system\n"));
    let expected =
        format!("old\n{}bash: line 2: /copied/true: Permission denied\n", refused.concat());
    assert_eq!(bundle.run().expect(0, "").stdout, expected);
    assert_eq!(bundle.read("volume/file"), "new\n");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
}

#[test]
fn owners_are_the_hosts_and_a_user_gets_no_more_rights_there_than_under_runc() {
    let script = "exec 2>&1; cat /theirs; touch given; chown 5:6 given; chmod 777 .
        mkdir shared; chgrp 6 shared; chmod 2775 shared; touch shared/a
        setpriv --reuid 7 --regid 8 --clear-groups bash -c 'touch made; cat /theirs'";
    let Some(mut bundle) = Bundle::new(script).filter(|_| is_root()) else {
        return eprintln!("not judged: it needs root");
    };
    bundle.0.write("rootfs/theirs", "theirs\n");
    std::os::unix::fs::chown(bundle.0.path("rootfs/theirs"), Some(9), Some(9)).unwrap();
    fs::set_permissions(bundle.0.path("rootfs/theirs"), PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(bundle.run().expect(1, "").stdout, "theirs\ncat: /theirs: Permission denied\n");
    let owners = |name| bundle.0.path(name).metadata().map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!([owners("rootfs/work/given"), owners("rootfs/work/made")], [(5, 6), (7, 8)]);
    assert_eq!(bundle.0.path("rootfs/work/shared").metadata().unwrap().mode() & 0o7777, 0o2775);
    assert_eq!(owners("rootfs/work/shared/a"), (0, 6));

    bundle.1["process"]["user"] = json!({ "uid": 7, "gid": 8, "additionalGids": [9] });
    bundle.1["process"]["args"] = json!(["sleep", "100"]);
    let steps = "oci run --detach one &>/dev/null; oci exec one id -G
        await 'pid=$(for p in $(oci ps one); do grep -qsx sleep /proc/$p/comm && echo $p; done); [[ $pid ]]'
        grep -E '^(Uid|CapPrm)' /proc/$pid/status; oci exec --user 0 one true";
    let ran = bundle.bash(&format!("{AWAIT}{steps}")).expect(1, "sedge.insecure__root_rights=true");
    assert_eq!(ran.stdout, "8 9\nUid:\t7\t7\t7\t7\nCapPrm:\t0000000000000000\n");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_leaves_nothing() {
    let Some(mut bundle) = Bundle::new("echo ran") else { return };
    let sound = bundle.1.clone();
    let notify = json!({ "defaultAction": "SCMP_ACT_NOTIFY" });
    let idmap = json!([{ "destination": "/a", "source": ".", "options": ["bind", "idmap"] }]);
    for (table, key, value, told) in [
        (
            "process",
            "apparmorProfile",
            json!("strict"),
            "process.apparmorProfile cannot be honoured",
        ),
        ("process", "args", json!("true"), "process.args: invalid type"),
        ("process", "env", json!(["A=\u{0}"]), "holds a NUL"),
        ("linux", "seccomp", notify, "\"SCMP_ACT_NOTIFY\" cannot be honoured"),
        ("linux", "namespaces", json!([]), "a shared pid namespace cannot be honoured"),
        (
            "linux",
            "sysctl",
            json!({ "kernel.shmmax": "1" }),
            "\"kernel.shmmax\" cannot be honoured",
        ),
        ("linux", "cgroupsPath", json!("../a"), "linux.cgroupsPath"),
        ("linux", "resources", json!({ "pids": { "limit": 2 } }), "pids.limit cannot be honoured"),
        ("hooks", "startContainer", json!([{ "path": "/bin/false" }]), "hooks.startContainer"),
        ("", "mounts", idmap, "the option \"idmap\" cannot be honoured"),
        (
            "hooks",
            "prestart",
            json!([{ "path": "/bin/false" }]),
            "hooks.prestart: \"/bin/false\" has failed",
        ),
    ] {
        bundle.1 = sound.clone();
        *(if table.is_empty() { &mut bundle.1[key] } else { &mut bundle.1[table][key] }) = value;
        let ran =
            bundle.bash("oci --log log --log-format json run one || ! ls state/* 2>/dev/null");
        assert_eq!(ran.expect(0, told).stdout, "");
        let logged: Value =
            serde_json::from_str(bundle.read("log").lines().last().unwrap()).unwrap();
        assert!(
            logged["level"] == "error" && logged["msg"].as_str().unwrap().contains(told),
            "{logged}"
        );
    }
    bundle.bash("oci delete --force ../rootfs").expect(1, "must be made of letters");
}

#[test]
fn a_link_to_sedge_is_the_runtime_too() {
    let scratch = Scratch::new();
    scratch.link("sedge-oci", binary().to_str().unwrap());
    let features: Value =
        serde_json::from_str(&scratch.bash("./sedge-oci features").expect(0, "").stdout).unwrap();
    assert_eq!(features["linux"]["seccomp"]["enabled"], true);
    assert!(
        scratch.run(&["sedge", "oci", "--help"]).expect(0, "").stdout.contains("Usage: sedge-oci")
    );
}
