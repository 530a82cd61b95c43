//! A thread's own seccomp state. `crate::seccomp` acts on it.

use super::prelude::*;
use super::schema;
use super::state::{Outcome, refuse};

/// Linux's `struct sock_filter`.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Serialize,
    Deserialize,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
)]
#[repr(C)]
pub(crate) struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Filter {
    /// Tells it from another with the same program.
    pub id: u64,
    pub program: Vec<Instruction>,
    /// The `SECCOMP_FILTER_FLAG_*` with which it was installed.
    pub flags: u32,
    /// Where its notifications go.
    pub listener: Option<HostFd>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Seccomp {
    pub is_strict: bool,
    /// The oldest comes first.
    filters: Option<Arc<[Arc<Filter>]>>,
    /// The thread that has given it its filters had `no_new_privs`, which it then gets too.
    pub implies_no_new_privileges: bool,
}

impl Seccomp {
    pub fn filters(&self) -> &[Arc<Filter>] {
        self.filters.as_deref().unwrap_or_default()
    }

    pub fn with(&self, filter: Filter) -> Self {
        let filters = self.filters().iter().cloned().chain([Arc::new(filter)]).collect();
        Self { filters: Some(filters), ..*self }
    }

    /// One of `SECCOMP_MODE_*`.
    pub fn mode(&self) -> u32 {
        match self.filters {
            Some(_) => libc::SECCOMP_MODE_FILTER,
            None => self.is_strict.into(),
        }
    }

    pub fn save(&self) -> Outcome<schema::Seccomp> {
        let save = |filter: &Arc<Filter>| match filter.listener {
            Some(_) => refuse("a seccomp filter with a listener cannot be saved"),
            None => {
                let words = filter.program.iter().map(|&it| zerocopy::transmute!(it));
                Ok(schema::Filter { id: filter.id, program: words.collect(), flags: filter.flags })
            }
        };
        let filters = self.filters().iter().map(save).collect::<Outcome<_>>()?;
        let Self { is_strict, implies_no_new_privileges, .. } = *self;
        Ok(schema::Seccomp { is_strict, filters, implies_no_new_privileges })
    }

    pub fn load(saved: schema::Seccomp) -> Self {
        let schema::Seccomp { is_strict, filters, implies_no_new_privileges } = saved;
        let load = |schema::Filter { id, program, flags }| {
            let program = program.into_iter().map(|word| zerocopy::transmute!(word)).collect();
            Arc::new(Filter { id, program, flags, listener: None })
        };
        let filters = (!filters.is_empty()).then(|| filters.into_iter().map(load).collect());
        Self { is_strict, filters, implies_no_new_privileges }
    }
}
