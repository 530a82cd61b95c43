//! `linux.resources.devices`: lines for version 1 of cgroups, and an eBPF program for version 2.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::host;
use crate::spec::{DEFAULT_DEVICES, DeviceRule};

/// In the order of their bits in `BPF_DEVCG_ACC_*`.
const ACCESSES: &str = "mrw";

pub struct Rule {
    allows: bool,
    kind: char,
    numbers: [Option<u32>; 2],
    access: String,
}

/// All is denied at first, and what every container has is allowed at last.
pub fn rules(given: &[DeviceRule]) -> Result<Vec<Rule>> {
    let rule =
        |allows, kind, numbers, access: &str| Rule { allows, kind, numbers, access: access.into() };
    let mut all = vec![rule(false, 'a', [None; 2], ACCESSES)];
    for DeviceRule { allow, kind, major, minor, access } in given {
        let kind = match kind.as_str() {
            "" | "a" => 'a',
            "b" => 'b',
            "c" => 'c',
            _ => bail!("linux.resources.devices: there is no type {kind:?}"),
        };
        if !access.chars().all(|it| ACCESSES.contains(it)) {
            bail!("linux.resources.devices: there is no access {access:?}");
        }
        let number =
            |given: &Option<i64>| given.filter(|&it| it != -1).map(u32::try_from).transpose();
        let numbers =
            [number(major), number(minor)].map(|it| it.context("linux.resources.devices"));
        let ([major, minor], access) = (numbers, if access.is_empty() { ACCESSES } else { access });
        let numbers = [major?, minor?];
        // To version 1, the type `a` means everything, whatever follows it.
        let is_narrow = numbers != [None; 2] || !ACCESSES.chars().all(|it| access.contains(it));
        let kinds = if kind == 'a' && is_narrow { vec!['b', 'c'] } else { vec![kind] };
        all.extend(kinds.into_iter().map(|kind| rule(*allow, kind, numbers, access)));
    }
    all.extend(['b', 'c'].map(|kind| rule(true, kind, [None; 2], "m")));
    let terminals = [[Some(5), Some(2)], [Some(136), None]];
    let usual = DEFAULT_DEVICES.iter().map(|it| [Some(it.1), Some(it.2)]).chain(terminals);
    all.extend(usual.map(|numbers| rule(true, 'c', numbers, ACCESSES)));
    Ok(all)
}

pub fn write(cgroup: &Path, rules: &[Rule]) -> io::Result<()> {
    rules.iter().try_for_each(|Rule { allows, kind, numbers, access }| {
        let [major, minor] = numbers.map(|it| it.map_or("*".into(), |it| it.to_string()));
        let file = if *allows { "devices.allow" } else { "devices.deny" };
        host::set(cgroup.join(file), format!("{kind} {major}:{minor} {access}"))
    })
}

/// Each word is a `struct bpf_insn`. The last rule that matches decides.
fn program(rules: &[Rule]) -> Vec<u64> {
    const LOAD: u64 = 0x61;
    const AND: u64 = 0x54;
    const SHIFT_RIGHT: u64 = 0x74;
    const COPY: u64 = 0xbc;
    const SET: u64 = 0xb4;
    const SKIP_IF_EQUAL: u64 = 0x16;
    const SKIP_IF_OTHER: u64 = 0x56;
    const EXIT: u64 = 0x95;
    let word = |code: u64, to: u64, from: u64, offset: u64, value: u32| {
        code | to << 8 | from << 12 | offset << 16 | u64::from(value) << 32
    };
    // The registers 2 to 5 get the type, the access, and the major and minor number.
    let mut code = vec![
        word(LOAD, 2, 1, 0, 0),
        word(AND, 2, 0, 0, 0xffff),
        word(LOAD, 3, 1, 0, 0),
        word(SHIFT_RIGHT, 3, 0, 0, 16),
        word(LOAD, 4, 1, 4, 0),
        word(LOAD, 5, 1, 8, 0),
    ];
    for Rule { allows, kind, numbers: [major, minor], access } in rules.iter().rev() {
        let bits: u32 =
            (0..).zip(ACCESSES.chars()).map(|(at, it)| u32::from(access.contains(it)) << at).sum();
        let kind = "bc".find(*kind).map(|at| 1 << at);
        let mut block = vec![word(SET, 0, 0, 0, (*allows).into()), word(EXIT, 0, 0, 0, 0)];
        for (register, wanted) in [(2, kind), (4, *major), (5, *minor)] {
            let past = block.len() as u64;
            block.splice(..0, wanted.map(|wanted| word(SKIP_IF_OTHER, register, 0, past, wanted)));
        }
        let (mask, skip) = if *allows { (!bits, SKIP_IF_OTHER) } else { (bits, SKIP_IF_EQUAL) };
        code.extend([word(COPY, 1, 3, 0, 0), word(AND, 1, 0, 0, mask)]);
        code.push(word(skip, 1, 0, block.len() as u64, 0));
        code.extend(block);
    }
    code.extend([word(SET, 0, 0, 0, 0), word(EXIT, 0, 0, 0, 0)]);
    code
}

/// The program lasts as long as the cgroup.
pub fn attach(cgroup: &Path, rules: &[Rule]) -> io::Result<()> {
    const BPF_PROG_LOAD: u32 = 5;
    const BPF_PROG_ATTACH: u32 = 8;
    const BPF_PROG_TYPE_CGROUP_DEVICE: u64 = 15;
    const BPF_CGROUP_DEVICE: u64 = 6;
    const BPF_F_ALLOW_MULTI: u64 = 2;
    // SAFETY: the kernel only reads the start of a `union bpf_attr`, and what that points to.
    let bpf = |command: u32, attributes: &[u64]| match unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    };
    let (code, cgroup) = (program(rules), File::open(cgroup)?);
    let head = BPF_PROG_TYPE_CGROUP_DEVICE | (code.len() as u64) << 32;
    let loaded = bpf(BPF_PROG_LOAD, &[head, code.as_ptr() as u64, c"MIT".as_ptr() as u64])?;
    // SAFETY: the fd is new.
    let loaded = unsafe { OwnedFd::from_raw_fd(loaded) };
    let fds = cgroup.as_raw_fd() as u64 | (loaded.as_raw_fd() as u64) << 32;
    bpf(BPF_PROG_ATTACH, &[fds, BPF_CGROUP_DEVICE | BPF_F_ALLOW_MULTI << 32]).map(drop)
}
