//! The seccomp allow-list: the host calls that the PAL makes, some only with certain arguments.

use std::collections::BTreeMap;
use std::io;

use libc::{EACCES, EAFNOSUPPORT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
use sedge_manifest::Net;
use sedge_pal::allowlist;
use sedge_pal::broker::{Duties, PADDED_ADDRESS};
use sedge_pal::file::{fcntl, ioctl};
use sedge_pal::thread::schedule;

use super::Policy;
use super::bpf::{Rule, Word};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// What the kernel and the C library's start-up add to the PAL's calls.
const IMPLIED: [i64; 2] = [libc::SYS_restart_syscall, libc::SYS_set_tid_address];

const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

fn one_of(argument: u32, values: impl IntoIterator<Item = u32>, errno: i32) -> Rule {
    Rule::by(Word::argument(argument), values.into_iter().map(|value| (value, Rule::Allow)), errno)
}

fn none_of(argument: u32, values: &[i32]) -> Rule {
    Rule::when(Word::argument(argument), u32::MAX, values, &Rule::Refuse(EPERM), Rule::Allow)
}

/// Adds the `ioctl` requests of the classes of device to those that `others` allows.
fn with_devices(policy: &Policy, others: Rule) -> Rule {
    let nodes = policy.devices.iter().flat_map(|class| class.nodes);
    nodes.flat_map(|node| node.requests).fold(others, |others, requests| {
        Rule::when(Word::argument(1), requests.mask, &[requests.value as i32], &Rule::Allow, others)
    })
}

/// For the type in the second argument. A datagram can be sent to any name, without `connect`.
fn unix_types(refuses_datagrams: bool) -> Rule {
    let types = if refuses_datagrams { &[libc::SOCK_DGRAM, libc::SOCK_RAW][..] } else { &[] };
    Rule::when(Word::argument(1), 0xf, types, &Rule::Refuse(EACCES), Rule::Allow)
}

/// Landlock's ports hold only for plain TCP, so no other protocol may stand in for it.
fn sockets(policy: &Policy, has_own_network: bool, duties: Duties) -> Rule {
    let (has_tcp, has_udp) = match policy.net {
        Net::Host => (true, true),
        Net::None => (has_own_network, has_own_network),
        Net::Ports { udp, .. } => (true, udp),
    };
    let kinds = [
        has_tcp.then_some((libc::SOCK_STREAM, libc::IPPROTO_TCP)),
        has_udp.then_some((libc::SOCK_DGRAM, libc::IPPROTO_UDP)),
    ];
    let kinds = kinds
        .into_iter()
        .flatten()
        .map(|(kind, protocol)| (kind as u32, one_of(2, [0, protocol as u32], EPROTONOSUPPORT)));
    let ip = Rule::by_masked(Word::argument(1), 0xf, kinds, EACCES);
    let of_devices = policy.devices.iter().flat_map(|class| class.netlink).map(|it| it.0);
    let protocols = of_devices.chain(has_tcp.then_some(libc::NETLINK_ROUTE));
    let netlink =
        one_of(2, protocols.map(|it| it as u32), if has_tcp { EPROTONOSUPPORT } else { EACCES });
    let unix = match duties.contains(Duties::SOCKETS) {
        true => Rule::Refuse(EACCES),
        false => unix_types(duties.contains(Duties::NO_DATAGRAMS)),
    };
    let families = [
        (libc::AF_UNIX, unix),
        (libc::AF_INET, ip.clone()),
        (libc::AF_INET6, ip),
        (libc::AF_NETLINK, netlink),
    ];
    Rule::by(Word::argument(0), families.map(|(family, rule)| (family as u32, rule)), EAFNOSUPPORT)
}

/// Refuses the options by which a socket of the host's network could reach another address than the
/// gateway's choice: those that hold a route, and a connection that is put off until the first write.
fn socket_options() -> Rule {
    let refused = |names: &[i32], errno| {
        Rule::when(Word::argument(2), u32::MAX, names, &Rule::Refuse(errno), Rule::Allow)
    };
    let cases = [
        (libc::IPPROTO_IP, refused(&[libc::IP_OPTIONS], EPERM)),
        (libc::IPPROTO_IPV6, refused(&[libc::IPV6_RTHDR, libc::IPV6_2292PKTOPTIONS], EPERM)),
        (libc::IPPROTO_TCP, refused(&[libc::TCP_FASTOPEN_CONNECT], EOPNOTSUPP)),
    ];
    let cases = cases.map(|(level, rule)| (level as u32, rule)).into();
    Rule::Match { word: Word::argument(1), mask: u32::MAX, cases, otherwise: Box::new(Rule::Allow) }
}

/// Keeps a call from other processes and from files outside the mounts, and from making a device
/// or a set-user-ID file.
fn narrowed(call: i64, duties: Duties) -> Rule {
    let has = |duty| duties.contains(duty);
    let own_only =
        |argument| if has(Duties::SCHEDULING) { one_of(argument, [0], EPERM) } else { Rule::Allow };
    // The caller's process group reaches out of a pid namespace.
    let one_thread = |which| Rule::by(Word::argument(0), [(which, own_only(1))], EPERM);
    match call {
        libc::SYS_fchmodat
        | libc::SYS_fchownat
        | libc::SYS_utimensat
        | libc::SYS_setxattr
        | libc::SYS_removexattr
            if has(Duties::METADATA) =>
        {
            Rule::Refuse(EPERM)
        }
        // A directory may keep its set-group-ID bit, and seccomp cannot tell one from a file.
        libc::SYS_fchmodat => Rule::RefuseBits(Word::argument(2), libc::S_ISUID, EPERM),
        libc::SYS_mknodat => {
            let types =
                [0, libc::S_IFREG, libc::S_IFIFO, libc::S_IFSOCK].map(|it| (it, Rule::Allow));
            let mask = libc::S_IFMT | libc::S_ISUID | libc::S_ISGID;
            Rule::by_masked(Word::argument(2), mask, types, EPERM)
        }
        libc::SYS_renameat2 => Rule::RefuseBits(Word::argument(4), libc::RENAME_WHITEOUT, EPERM),
        libc::SYS_kill
        | libc::SYS_tgkill
        | libc::SYS_rt_sigqueueinfo
        | libc::SYS_rt_tgsigqueueinfo
            if has(Duties::SIGNALS) =>
        {
            Rule::Refuse(EPERM)
        }
        libc::SYS_kill => none_of(0, &[0]),
        libc::SYS_fcntl if has(Duties::SIGNALS) => {
            none_of(1, &[libc::F_SETOWN, fcntl::F_SETOWN_EX])
        }
        libc::SYS_setpriority => one_thread(libc::PRIO_PROCESS),
        libc::SYS_ioprio_set => one_thread(schedule::IOPRIO_WHO_PROCESS),
        libc::SYS_sched_setaffinity | libc::SYS_sched_setattr | libc::SYS_sched_setscheduler => {
            own_only(0)
        }
        libc::SYS_prlimit64 if has(Duties::SCHEDULING) => {
            let new = Word::argument(2);
            let only_reads =
                Rule::by(new, [(0, Rule::by(new.high_half(), [(0, Rule::Allow)], EPERM))], EPERM);
            Rule::when(Word::argument(0), u32::MAX, &[0], &Rule::Allow, only_reads)
        }
        libc::SYS_connect if has(Duties::EVERY_CONNECT) => Rule::Refuse(EACCES),
        // On a socket of the host's network it would take a port there, which Landlock allows.
        libc::SYS_listen if has(Duties::GATEWAY) => Rule::Refuse(EACCES),
        libc::SYS_setsockopt if has(Duties::GATEWAY) => socket_options(),
        libc::SYS_connect if has(Duties::CONNECT) => one_of(2, [PADDED_ADDRESS], EACCES),
        _ => Rule::Allow,
    }
}

fn filter(policy: &Policy, has_own_network: bool, duties: Duties) -> Rule {
    // A Fast Open connects without Landlock's check of the port.
    let send =
        |flags| match matches!(policy.net, Net::Ports { .. }) || duties.contains(Duties::GATEWAY) {
            true => Rule::RefuseBits(Word::argument(flags), libc::MSG_FASTOPEN as u32, EOPNOTSUPP),
            false => Rule::Allow,
        };
    let is_brokered = |&code: &u32| {
        duties.contains(Duties::METADATA)
            && ioctl::Request::known(code).is_some_and(ioctl::Request::changes_file)
    };
    let requests =
        || allowlist::requests().chain(policy.ioctls.clone()).filter(|it| !is_brokered(it));
    let rule = |call| match call {
        libc::SYS_clone => Rule::RefuseBits(Word::argument(0), NEW_NAMESPACES as u32, EPERM),
        libc::SYS_unshare => one_of(0, [libc::CLONE_FS as u32], EPERM),
        libc::SYS_ioctl => with_devices(policy, one_of(1, requests(), ENOTTY)),
        libc::SYS_perf_event_open if !policy.allows_perf_events => Rule::Refuse(EACCES),
        libc::SYS_sendmsg => send(2),
        libc::SYS_sendto | libc::SYS_sendmmsg => send(3),
        libc::SYS_socket => sockets(policy, has_own_network, duties),
        libc::SYS_socketpair => {
            let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
            let types = unix_types(duties.intersects(Duties::NO_DATAGRAMS | Duties::SOCKETS));
            let rule = |family| if family == libc::AF_UNIX { types.clone() } else { Rule::Allow };
            Rule::by(Word::argument(0), families.map(|it| (it as u32, rule(it))), EAFNOSUPPORT)
        }
        _ => narrowed(call, duties),
    };
    let calls: BTreeMap<_, _> =
        allowlist::CALLS.iter().chain(&IMPLIED).map(|&call| (call as u32, rule(call))).collect();
    let native = Rule::by(Word::NUMBER, calls, ENOSYS);
    Rule::by(Word::ARCHITECTURE, [(AUDIT_ARCH_X86_64, native)], ENOSYS)
}

pub fn restrict(policy: &Policy, has_own_network: bool, duties: Duties) -> io::Result<()> {
    let mut code = filter(policy, has_own_network, duties).compile();
    let len = code.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: code.as_mut_ptr() };
    // Without the flag, some hosts slow the process down with mitigations that guard only itself.
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // SAFETY: reads the program.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    /// The allow-list follows the PAL, so a call that the wall cannot hold must stay out of that.
    #[test]
    fn the_pal_makes_no_call_that_reaches_past_the_wall() {
        let forbidden = [
            SYS_add_key,
            SYS_bpf,
            SYS_chroot,
            SYS_clone3,
            SYS_io_uring_setup,
            SYS_keyctl,
            SYS_mount,
            SYS_mq_open,
            SYS_msgget,
            SYS_msgsnd,
            SYS_open_by_handle_at,
            SYS_semget,
            SYS_semop,
            SYS_setns,
            SYS_shmat,
            SYS_shmget,
            SYS_syslog,
        ];
        assert!(super::allowlist::CALLS.contains(&SYS_openat2));
        assert_eq!(forbidden.iter().find(|call| super::allowlist::CALLS.contains(call)), None);
        let types = [TIOCSTI as u32, TIOCLINUX as u32];
        assert!(!super::allowlist::requests().any(|request| types.contains(&request)));
    }
}
