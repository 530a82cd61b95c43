//! The smaller keys. Each case of keys.c needs its key, and must fail without it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::Scratch;

#[test]
fn a_key_that_is_written_is_honoured() {
    let scratch = Scratch::new();
    let mocks = "[{ name = 'getppid', return = 77 }, { name = 'mkdirat' }, { name = 'acct', return = -28 }]";
    for (case, key, value) in [
        ("key_flock", "sys.experimental__enable_flock", "false"),
        ("key_eventfd", "sys.insecure__allow_eventfd", "false"),
        ("key_mocks", "sys.debug__mock_syscalls", mocks),
        ("key_stack", "sys.stack.size", "'256K'"),
        ("key_brk", "sys.brk.max_size", "'1M'"),
        ("key_fds", "sys.fds.limit", "20"),
        ("key_subprocesses", "sys.disallow_subprocesses", "true"),
        ("key_resolver", "sys.enable_extra_runtime_domain_names_conf", "true"),
    ] {
        scratch.manifest(&format!("{key} = {value}"), "");
        scratch.pass(case);
        scratch.manifest("", "");
        assert_ne!(scratch.run(&["gramine-direct", "app", case]).status, 0, "{case} needs no key");
    }
}

#[test]
fn the_other_values_do_as_linux_does() {
    let scratch = Scratch::new();
    let keys = "sys.experimental__enable_flock = true\nsys.insecure__allow_eventfd = true\n\
                libos.check_invalid_pointers = false";
    scratch.manifest(keys, "");
    scratch.pass("key_as_on_linux");
}

#[test]
fn the_resolvers_file_covers_a_mount_and_passes_the_policy() {
    let scratch = Scratch::new();
    scratch.write("etc/resolv.conf", "covered");
    let keys =
        "sys.enable_extra_runtime_domain_names_conf = true\nsgx.trusted_files = ['file:program']";
    scratch.manifest(keys, "{ path = '/etc', uri = 'file:etc' }");
    let servers = |text: &str| -> Vec<String> {
        let rests = text.lines().filter_map(|line| line.strip_prefix("nameserver"));
        rests.filter_map(|rest| rest.split_whitespace().next()).map(String::from).collect()
    };
    let (host, guest) = (
        std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default(),
        scratch.cat("/etc/resolv.conf"),
    );
    assert!(
        servers(&host) == servers(&guest) && !["covered", "EACCES"].contains(&&*guest),
        "{guest}"
    );
    let name = scratch.run(&["gramine-direct", "app", "--helper", "hostname"]).stdout;
    assert_eq!(name, std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
}

#[test]
fn untrusted_shm_is_the_hosts_memory() {
    let scratch = Scratch::new();
    scratch.write("shm/block", "host");
    let mount = "{ type = 'untrusted_shm', path = '/dev/shm', uri = 'dev:shm' }";
    scratch.manifest("sgx.trusted_files = ['file:program']", mount);
    scratch.pass("key_shm");
    assert_eq!(scratch.read("shm/block"), b"Host");
}

#[test]
fn sigterm_reaches_the_guest_as_often_as_the_key_says() {
    let scratch = Scratch::new();
    for (value, expected) in [(None, "2"), (Some(true), "1"), (Some(false), "0")] {
        let key = value.map(|value| format!("sys.enable_sigterm_injection = {value}"));
        scratch.manifest(&key.unwrap_or_default(), "");
        let mut command = scratch.command(&["gramine-direct", "app", "--helper", "count_sigterms"]);
        let mut guest = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut counts = BufReader::new(guest.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut count = counts.next();
        for _ in 0..2 {
            // Of two signals that are pending together, the lower is passed on first.
            kill_process(Pid::from_child(&guest), Signal::TERM).unwrap();
            kill_process(Pid::from_child(&guest), Signal::WINCH).unwrap();
            count = counts.next();
        }
        assert!(guest.wait().unwrap().success());
        assert_eq!(count.as_deref(), Some(expected), "{value:?}");
    }
}
