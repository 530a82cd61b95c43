//! Where a guest's thread enters the LibOS.

use sedge_pal::signal::Fault;
use sedge_pal::thread::{Guest, Reply};

use crate::base::abi::signal::plain_info;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::memory::patch;
use crate::process::signal::deliver;
use crate::process::{Halt, Observers, Task, exit, thread_exit};
use crate::{dispatch, observe, paging, ptrace};

impl Guest for Task {
    fn started(&self) {
        self.run_work();
        // Signals may be pending already.
        pal::thread::want_attention();
    }

    fn syscall(&self, number: u64, registers: &[u64; 6]) -> Reply {
        if self.is_observed_by(Observers::all()) {
            observe::syscall(self, number, registers)
        } else {
            dispatch::dispatch(self, number, registers)
        }
    }

    fn interrupted(&self, number: u64, mut cause: Errno) {
        // The tracer has come during the call.
        if self.is_traced() {
            cause = ptrace::call::restart_code(
                self,
                (number, pal::cpu::registers().arguments()),
                cause,
            );
        }
        self.own_signals().note_interruption(number, cause);
    }

    fn foreign_syscall(&self, number: u64) -> u64 {
        unsupported(format_args!("32-bit system call {}", number as u32), ENOSYS).to_register()
    }

    fn foreign_code(&self) -> ! {
        tracing::error!("the program runs 32-bit code, which Sedge cannot");
        exit::die_of(self, &plain_info(libc::SIGILL, libc::SI_KERNEL))
    }

    fn trapped(&self, site: GuestAddr) {
        self.log_state().count_trap();
        if !self.config().patch_syscalls {
            return;
        }
        let number = pal::cpu::registers().rax as u32;
        patch::children::note(self.member().record, site.0, number);
        if !matches!(number.into(), libc::SYS_exit_group | libc::SYS_execve) {
            let tail = patch::trapped(self.memory(), self.registry(), site.0, number);
            tail.inspect(|&tail| pal::cpu::resume_at(GuestAddr(tail)));
        }
    }

    fn fault(&self, fault: &Fault) {
        if self.is_observed_by(Observers::PAGER) && paging::explains(self, fault)
            || self.registry().has_traced() && ptrace::step::explains(self, fault)
        {
        } else if fault.info.signal != libc::SIGTRAP && patch::is_guard(self.memory()) {
            self.log_state().count_trap();
            pal::thread::make_syscall();
        } else if !patch::explains(self.memory(), &self.call().retried_at, fault) {
            deliver::fault(self, fault);
        }
    }

    fn attention(&self) {
        self.registry().board.sit_out_pause();
        self.run_work();
        if self.registry().has_traced() {
            ptrace::step::enter(self);
            if ptrace::step::leaves_host_code(self) {
                return;
            }
        }
        if self.is_observed_by(Observers::PAGER) {
            paging::load_stack(self);
        }
        if deliver::deliver(self).is_break() {
            thread_exit::exit_thread(self, 0);
        }
        self.pause(Halt::BetweenCalls);
        self.wait_until_copied();
        if self.is_traced() {
            ptrace::step::leave(self);
        }
    }
}
