//! The bytecode with which a `NETLINK_SOCK_DIAG` request chooses among Internet sockets.

use zerocopy::{FromBytes, IntoBytes};

use super::netlink_format::first;
use crate::base::prelude::*;

abi_struct! {
    /// Its jumps are in bytes. To the program's end accepts, and past it rejects.
    Instruction { code: u8, yes: u8, no: u16 }
}
abi_struct! { HostCondition { family: u8, prefix_len: u8, _padding: u16, port: i32 } }

/// Each pair has the local end first, in the network's order.
pub(super) struct Subject {
    pub family: u8,
    pub ports: [u16; 2],
    pub hosts: [[u32; 4]; 2],
    pub interface: u32,
}

impl Subject {
    pub fn passes(&self, mut program: &[u8]) -> Result<bool> {
        while !program.is_empty() {
            let (step, operand) = Instruction::read_from_prefix(program).or(Err(EINVAL))?;
            let holds = self.meets(step.code, operand).ok_or(EINVAL)?;
            let jump = if holds { step.yes.into() } else { usize::from(step.no) };
            match program.get(jump..) {
                _ if jump < size_of::<Instruction>() => return Err(EINVAL),
                Some(rest) => program = rest,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// The codes are Linux's `INET_DIAG_BC_*`.
    fn meets(&self, code: u8, operand: &[u8]) -> Option<bool> {
        let [local, remote] = self.ports.map(u16::from_be);
        let port = || first::<Instruction>(operand).map(|it| it.no);
        Some(match code {
            0 => true,
            1 => false,
            2 => local >= port()?,
            3 => local <= port()?,
            4 => remote >= port()?,
            5 => remote <= port()?,
            7 => self.is_host(0, operand)?,
            8 => self.is_host(1, operand)?,
            9 => self.interface == first::<u32>(operand)?,
            11 => local == port()?,
            12 => remote == port()?,
            _ => return None,
        })
    }

    fn is_host(&self, end: usize, operand: &[u8]) -> Option<bool> {
        let (wanted, prefix) = HostCondition::read_from_prefix(operand).ok()?;
        let host = &self.hosts[end];
        let host = match (wanted.family.into(), self.family.into()) {
            _ if ![-1, u16::from_be(self.ports[end]).into()].contains(&wanted.port) => None,
            (libc::AF_UNSPEC, _) => return Some(true),
            (libc::AF_INET, libc::AF_INET6) if host[..3] == [0, 0, 0xffff_u32.to_be()] => {
                Some(host[3..].as_bytes())
            }
            _ => (wanted.family == self.family).then_some(host.as_bytes()),
        };
        let Some(host) = host else { return Some(false) };
        let bit = |bytes: &[u8], at: u8| Some(bytes.get(usize::from(at / 8))? >> (7 - at % 8) & 1);
        (0..wanted.prefix_len)
            .try_fold(true, |is_same, at| Some(is_same & (bit(host, at)? == bit(prefix, at)?)))
    }
}
