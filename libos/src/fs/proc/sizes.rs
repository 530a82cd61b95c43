//! How many bytes a process has mapped, as `stat`, `statm` and `status` tell it.

use sedge_pal::memory::PAGE;

use super::subject::Subject;
use crate::base::text;
use crate::memory::{self, MemoryInfo, page_floor};
use crate::process::proc_info::ProcInfo;

/// What the host gives Sedge for a stack, and counts with the guest's.
const OWN_STACK: u64 = 132 << 10;

#[derive(Default)]
pub(super) struct Sizes {
    pub total: u64,
    pub data: u64,
    pub stack: u64,
    pub program: u64,
    pub libraries: u64,
}

impl Sizes {
    /// `memory` is what the process shows, and `status` the host's if the caller has read that.
    pub fn of(
        subject: Subject<'_>,
        shown: &ProcInfo,
        memory: &MemoryInfo,
        status: Option<&[u8]>,
    ) -> Self {
        let (sizes, growth) = if subject.is_own() {
            (subject.task.memory().lock().settled_sizes(), 0)
        } else if memory.sizes.total == 0 {
            return Self::default();
        } else {
            // A process learns of its stack's growth only when it looks.
            let stacks = |status: &[u8]| text::value(status, "VmStk");
            let stacks = status.map_or_else(|| stacks(&subject.record("status").ok()?), stacks);
            let unknown = (stacks.unwrap_or(0) << 10).saturating_sub(memory.sizes.stack);
            let has_own = unknown > 0 && subject.peek::<u8>(shown.host_stack()).is_ok();
            (memory.sizes, unknown.saturating_sub(if has_own { OWN_STACK } else { 0 }))
        };
        let memory::Sizes { total, data, stack, code } = sizes;
        let text = page_floor(shown.code.end.wrapping_add(PAGE - 1));
        let program = text.saturating_sub(page_floor(shown.code.start)).min(code);
        Self {
            total: total.saturating_add(growth),
            data,
            stack: stack.saturating_add(growth),
            program,
            libraries: code - program,
        }
    }

    /// The host counts Sedge's own pages as resident too, so a tiny program could seem to use more
    /// than it has mapped.
    pub fn clamp_resident(&self, count: u64, unit: u64) -> u64 {
        if self.total < PAGE { count } else { count.min(self.total / unit) }
    }
}
