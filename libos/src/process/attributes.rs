//! The small, plain parts of a process's state.

use core::mem::take;
use core::ops::Range;

use super::usage::EarlierUsage;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, decode, encode};

/// A snapshot keeps a login user among a process's subsystems, under this name.
const LOGIN_UID: &str = "loginuid";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attributes {
    /// What `PR_SET_PDEATHSIG` asked for, or 0.
    pub parent_death_signal: i32,
    pub personality: u32,
    /// What has been written to `/proc/PID/loginuid`.
    pub login_uid: Option<u32>,
    pub layout: Layout,
    /// Not zero in an instance that was restored from a snapshot.
    pub clock_offsets: pal::time::clock::Offsets,
    /// The device and inode of that snapshot.
    pub snapshot_file: (u64, u64),
    pub used: EarlierUsage,
    pub used_by_children: EarlierUsage,
}

impl State for Mutex<Attributes> {
    type Image = Attributes;

    fn checkpoint(&self) -> Attributes {
        self.lock().clone()
    }

    fn restore(image: Attributes) -> Self {
        pal::time::clock::set_offsets(image.clock_offsets);
        Self::new(image)
    }

    fn forked(&self) {
        let mut this = self.lock();
        (this.parent_death_signal, this.used, this.used_by_children) = Default::default();
    }

    fn executed(&self) {
        let mut this = self.lock();
        this.personality &= !(libc::READ_IMPLIES_EXEC as u32);
        this.layout = Layout::default();
    }

    /// A restore gives it clock offsets and a snapshot file of its own.
    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        let this = self.checkpoint();
        let Layout { code, data, stack_start, arguments, environment, auxiliary } = this.layout;
        to.layout = schema::Layout { code, data, stack_start, arguments, environment, auxiliary };
        (to.parent_death_signal, to.personality) = (this.parent_death_signal, this.personality);
        to.subsystems.extend(this.login_uid.map(|uid| (LOGIN_UID.into(), encode(&uid))));
        to.used = this.used.save(libc::RUSAGE_SELF)?;
        to.used_by_children = this.used_by_children.save(libc::RUSAGE_CHILDREN)?;
        Ok(())
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Attributes> {
        let schema::Layout { code, data, stack_start, arguments, environment, auxiliary } =
            take(&mut from.layout);
        Ok(Attributes {
            parent_death_signal: from.parent_death_signal,
            personality: from.personality,
            login_uid: from.subsystems.remove(LOGIN_UID).map(|uid| decode(&uid)).transpose()?,
            layout: Layout { code, data, stack_start, arguments, environment, auxiliary },
            used: EarlierUsage::load(take(&mut from.used)),
            used_by_children: EarlierUsage::load(take(&mut from.used_by_children)),
            ..Attributes::default()
        })
    }
}

/// Where the loader put things, for `/proc`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub code: Range<u64>,
    pub data: Range<u64>,
    pub stack_start: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary: Vec<[u64; 2]>,
}
