//! A thread's state in the processor.

use sedge_pal::cpu::{self, ExtendedState};
use sedge_pal::thread::rseq::{self, Rseq};
use zerocopy::{FromBytes, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema;

/// What a thread has in the processor besides its general registers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Processor {
    fs_base: GuestAddr,
    /// Its bytes for software hold the rest: see [`schema::Processor`].
    extended: Vec<u8>,
}

impl Processor {
    pub fn save() -> Self {
        let mut state = ExtendedState::save();
        if let Some(GuestAddr(base)) = cpu::gs_base() {
            state.software[..3].copy_from_slice(&[1, base as u32, (base >> 32) as u32]);
        }
        let registered: [u32; 4] = zerocopy::transmute!(rseq::registered().unwrap_or_default());
        state.software[8..].copy_from_slice(&registered);
        Self { fs_base: cpu::fs_base(), extended: state.as_bytes().to_vec() }
    }

    pub fn load(&self) -> Result<()> {
        let mut state = ExtendedState::read_from_bytes(&self.extended).or(Err(EINVAL))?;
        state.in_use &= ExtendedState::layout().0;
        state.load()?;
        let [has_base, low, high, ..] = state.software.map(u64::from);
        cpu::set_gs_base((has_base != 0).then_some(GuestAddr(high << 32 | low)))?;
        let [.., a, b, c, d] = state.software;
        let registered: Rseq = zerocopy::transmute!([a, b, c, d]);
        if registered.area != 0 {
            rseq::call(registered, 0)?;
        }
        cpu::set_fs_base(self.fs_base)
    }
}

impl From<Processor> for schema::Processor {
    fn from(Processor { fs_base, extended }: Processor) -> Self {
        Self { fs_base, extended }
    }
}

impl From<schema::Processor> for Processor {
    fn from(schema::Processor { fs_base, extended }: schema::Processor) -> Self {
        Self { fs_base, extended }
    }
}
