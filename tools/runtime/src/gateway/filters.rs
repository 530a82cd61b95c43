//! The filters that keep strangers out of a mapped loopback. Each finds the TCP or UDP header at offset 0.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jf` steps unless the value that was loaded is `k`.
const fn expect(k: u32, jf: u8) -> sock_filter {
    sock_filter { jf, ..step(BPF_JMP | BPF_JEQ, k) }
}

const ACCEPT: sock_filter = step(BPF_RET, u32::MAX);
const DROP: sock_filter = step(BPF_RET, 0);

const SYN: u32 = 0x02;
const ACK: u32 = 0x10;
const LOAD_FLAGS: sock_filter = step(BPF_LD | BPF_B | BPF_ABS, 13);
const KEEP_SYN_ACK: sock_filter = step(BPF_ALU | BPF_AND, SYN | ACK);

/// For datagrams: the IP header has `secret` at `offset`.
pub fn only_with(secret: u64, offset: u32) -> [sock_filter; 6] {
    let load = |at: u32| step(BPF_LD | BPF_W | BPF_ABS, libc::SKF_NET_OFF as u32 + offset + at);
    [load(0), expect((secret >> 32) as u32, 3), load(4), expect(secret as u32, 1), ACCEPT, DROP]
}

/// The same for a TCP socket's calls. The rest belongs to a connection that has been let in.
pub fn only_calls_with(secret: u64, offset: u32) -> Vec<sock_filter> {
    [&[LOAD_FLAGS, KEEP_SYN_ACK, expect(SYN, 4)][..], &only_with(secret, offset)].concat()
}
