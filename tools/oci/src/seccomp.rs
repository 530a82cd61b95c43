//! Compiles `linux.seccomp` to the filter that the LibOS runs on the guest's calls.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET,
};
use syscalls::Sysno;

use crate::spec::{Comparison, Seccomp};

pub const ACTIONS: [(&str, u32); 8] = [
    ("SCMP_ACT_ALLOW", libc::SECCOMP_RET_ALLOW),
    ("SCMP_ACT_ERRNO", libc::SECCOMP_RET_ERRNO),
    ("SCMP_ACT_KILL", libc::SECCOMP_RET_KILL_THREAD),
    ("SCMP_ACT_KILL_PROCESS", libc::SECCOMP_RET_KILL_PROCESS),
    ("SCMP_ACT_KILL_THREAD", libc::SECCOMP_RET_KILL_THREAD),
    ("SCMP_ACT_LOG", libc::SECCOMP_RET_LOG),
    ("SCMP_ACT_TRACE", libc::SECCOMP_RET_TRACE),
    ("SCMP_ACT_TRAP", libc::SECCOMP_RET_TRAP),
];

/// Each with the jump that decides it, and whether it holds where that jump is not taken.
pub const OPERATORS: [(&str, u32, bool); 7] = [
    ("SCMP_CMP_EQ", BPF_JEQ, false),
    ("SCMP_CMP_GE", BPF_JGE, false),
    ("SCMP_CMP_GT", BPF_JGT, false),
    ("SCMP_CMP_LE", BPF_JGT, true),
    ("SCMP_CMP_LT", BPF_JGE, true),
    ("SCMP_CMP_MASKED_EQ", BPF_JEQ, false),
    ("SCMP_CMP_NE", BPF_JEQ, true),
];

/// None makes a difference to a guest's filter.
pub const FLAGS: [&str; 3] =
    ["SECCOMP_FILTER_FLAG_LOG", "SECCOMP_FILTER_FLAG_SPEC_ALLOW", "SECCOMP_FILTER_FLAG_TSYNC"];

pub const ARCHITECTURE: &str = "SCMP_ARCH_X86_64";

/// Each word is a `struct sock_filter`.
type Code = Vec<u64>;

fn instruction(code: u32, operand: u32, if_true: u8, if_false: u8) -> u64 {
    u64::from(code)
        | u64::from(if_true) << 16
        | u64::from(if_false) << 24
        | u64::from(operand) << 32
}

fn plain(code: u32, operand: u32) -> u64 {
    instruction(code, operand, 0, 0)
}

fn action(name: &str, errno: Option<u16>) -> Result<u32> {
    let known = ACTIONS.iter().find(|known| known.0 == name);
    match known.with_context(|| format!("the action {name:?} cannot be honoured"))?.1 {
        action @ (libc::SECCOMP_RET_ERRNO | libc::SECCOMP_RET_TRACE) => {
            Ok(action | errno.map_or(libc::EPERM as u32, u32::from))
        }
        action => Ok(action),
    }
}

/// Goes on to `then` if the comparison holds, and else past it.
fn guarded(comparison: &Comparison, then: Code) -> Result<Code> {
    let Comparison { index, value, value_two, op } = comparison;
    ensure!(*index < 6, "a syscall has no argument {index}");
    let known = OPERATORS.iter().find(|known| known.0 == op);
    let &(name, jump, is_negated) =
        known.with_context(|| format!("there is no operator {op:?}"))?;
    let (mask, value) =
        if name == "SCMP_CMP_MASKED_EQ" { (*value, value_two & value) } else { (!0, *value) };
    let (low, past) = (16 + 8 * index, then.len() as u8);
    let (taken, not_taken) = if is_negated { (past, 0) } else { (0, past) };
    let above = if jump == BPF_JEQ { not_taken } else { taken };
    let test = [
        plain(BPF_LD | BPF_ABS, low + 4),
        plain(BPF_ALU | BPF_AND, (mask >> 32) as u32),
        instruction(BPF_JMP | BPF_JGT, (value >> 32) as u32, 4 + above, 0),
        instruction(BPF_JMP | BPF_JEQ, (value >> 32) as u32, 0, 3 + not_taken),
        plain(BPF_LD | BPF_ABS, low),
        plain(BPF_ALU | BPF_AND, mask as u32),
        instruction(BPF_JMP | jump, value as u32, taken, not_taken),
    ];
    Ok([&test[..], &then].concat())
}

/// As in runc, all comparisons must hold, unless two are of one argument. Then any may.
fn rule(comparisons: &[Comparison], action: u32) -> Result<Code> {
    let answer = || vec![plain(BPF_RET, action)];
    let is_twice =
        |one: &Comparison| comparisons.iter().filter(|it| it.index == one.index).count() > 1;
    if comparisons.iter().any(is_twice) {
        let each = comparisons.iter().map(|comparison| guarded(comparison, answer()));
        return Ok(each.collect::<Result<Vec<_>>>()?.concat());
    }
    comparisons.iter().try_rfold(answer(), |then, comparison| guarded(comparison, then))
}

/// Each range reaches from its number to the next one's.
fn search(ranges: &[(u32, Code)]) -> Code {
    if let [(_, code)] = ranges {
        return code.clone();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let (below, test) =
        (search(low), |above, below| instruction(BPF_JMP | BPF_JGE, high[0].0, above, below));
    let choice = u8::try_from(below.len()).map_or_else(
        |_| vec![test(0, 1), plain(BPF_JMP | BPF_JA, below.len() as u32)],
        |len| vec![test(len, 0)],
    );
    [choice, below, search(high)].concat()
}

/// A guest makes only x86-64's calls, so the names of other architectures' have no effect.
pub fn compile(profile: &Seccomp) -> Result<Code> {
    if let Some(flag) = profile.flags.iter().find(|flag| !FLAGS.contains(&flag.as_str())) {
        bail!("the flag {flag:?} cannot be honoured");
    }
    if let Some(other) = profile.architectures.iter().find(|it| !it.starts_with("SCMP_ARCH_")) {
        bail!("there is no architecture {other:?}");
    }
    let default = action(&profile.default_action, profile.default_errno_ret)?;
    let numbers: HashMap<_, _> =
        Sysno::iter().map(|call| (call.name(), call.id() as u32)).collect();
    // As in libseccomp, the first rule without comparisons goes before all others.
    let mut calls = BTreeMap::<u32, (Option<u32>, Code)>::new();
    for given in &profile.syscalls {
        let action = action(&given.action, given.errno_ret)?;
        let code = rule(&given.args, action)?;
        for number in given.names.iter().filter_map(|name| numbers.get(name.as_str())) {
            let (always, rules) = calls.entry(*number).or_default();
            match given.args[..] {
                _ if action == default => {}
                [] => _ = always.get_or_insert(action),
                _ => rules.extend(&code),
            }
        }
    }
    let otherwise = vec![plain(BPF_RET, default)];
    let mut starts = BTreeMap::from([(0, otherwise.clone())]);
    for (&number, (always, rules)) in &calls {
        let code =
            always.map_or_else(|| [&rules[..], &otherwise].concat(), |it| vec![plain(BPF_RET, it)]);
        starts.extend([(number, code), (number + 1, otherwise.clone())]);
    }
    // A call that is newer than the profile seems to be missing, so that programs do without it.
    let passes = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_TRACE];
    if let Some(last) =
        calls.keys().last().filter(|_| !passes.contains(&(default & libc::SECCOMP_RET_ACTION_FULL)))
    {
        starts
            .insert(last + 1, vec![plain(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32)]);
    }
    let mut ranges = Vec::from_iter(starts);
    ranges.dedup_by(|next, last| next.1 == last.1);
    let code = [vec![plain(BPF_LD | BPF_ABS, 0)], search(&ranges)].concat();
    ensure!(code.len() <= libc::BPF_MAXINSNS as usize, "it is longer than a filter may be");
    Ok(code)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Runs the filter on a call whose second argument is `argument`.
    fn verdict(code: &[u64], number: i64, argument: u64) -> u32 {
        let (mut at, mut accumulator) = (0, 0);
        loop {
            let (word, operand) = (code[at], (code[at] >> 32) as u32);
            let jump = |holds| usize::from((word >> if holds { 16 } else { 24 }) as u8);
            at += 1;
            match (u32::from(word as u16), operand) {
                (BPF_RET, _) => return operand,
                (BPF_ABS, 0) => accumulator = number as u32,
                (BPF_ABS, 24) => accumulator = argument as u32,
                (BPF_ABS, 28) => accumulator = (argument >> 32) as u32,
                (code, _) if code == BPF_ALU | BPF_AND => accumulator &= operand,
                (code, _) if code == BPF_JMP | BPF_JA => at += operand as usize,
                (code, _) if code == BPF_JMP | BPF_JEQ => at += jump(accumulator == operand),
                (code, _) if code == BPF_JMP | BPF_JGE => at += jump(accumulator >= operand),
                (code, _) if code == BPF_JMP | BPF_JGT => at += jump(accumulator > operand),
                other => panic!("{other:?}"),
            }
        }
    }

    fn compiled(rules: serde_json::Value) -> Code {
        let profile = json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules });
        compile(&serde_json::from_value(profile).unwrap()).unwrap()
    }

    #[test]
    fn each_operator_compares_all_64_bits() {
        let values = [0, 5, 6, 1 << 32, 1 << 32 | 5, 1 << 32 | 6, 2 << 32 | 4, u64::MAX];
        for ((op, ..), value) in OPERATORS.iter().flat_map(|op| values.map(|value| (op, value))) {
            let args = json!([{ "index": 1, "value": value, "valueTwo": 5, "op": op }]);
            let code =
                compiled(json!([{ "names": ["kill"], "action": "SCMP_ACT_ALLOW", "args": args }]));
            for argument in values {
                let holds = match &op[9..] {
                    "EQ" => argument == value,
                    "GE" => argument >= value,
                    "GT" => argument > value,
                    "LE" => argument <= value,
                    "LT" => argument < value,
                    "NE" => argument != value,
                    _ => argument & value == 5 & value,
                };
                let is_allowed =
                    verdict(&code, libc::SYS_kill, argument) == libc::SECCOMP_RET_ALLOW;
                assert_eq!(is_allowed, holds, "{argument:#x} {op} {value:#x}");
            }
        }
    }

    #[test]
    fn each_call_finds_its_rule_and_a_newer_one_seems_missing() {
        let calls = Vec::from_iter(
            sedge_libos::syscalls().filter(|it| it.number % 2 == 0 && it.number <= 330),
        );
        let names = Vec::from_iter(calls.iter().map(|it| it.name).chain(["of_another_machine"]));
        let code = compiled(json!([{ "names": names, "action": "SCMP_ACT_ALLOW" }]));
        for number in 0..500 {
            let expected = match number {
                331.. => libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
                _ if calls.iter().any(|it| it.number == number) => libc::SECCOMP_RET_ALLOW,
                _ => libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            };
            assert_eq!(verdict(&code, number as i64, 0), expected, "{number}");
        }
    }
}
