//! Who a container's processes are on the host. A guest's own ids are the LibOS's, and no wall.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use sedge_libos::config::Setup;
use sedge_runtime::Container;

use crate::spec::Spec;

/// The annotation that gives a container of another user the rights that its root would have.
const ROOT_RIGHTS: &str = "sedge.insecure__root_rights";

pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
    /// Those that the container's first program starts with.
    pub capabilities: u64,
}

/// The capabilities that a program without set-ID bits starts with.
fn executed(Setup { uid, capabilities: sets, no_new_privileges, .. }: &Setup) -> u64 {
    match (uid, no_new_privileges) {
        (0, false) => sets.bounding | sets.inheritable,
        (0, true) => (sets.bounding | sets.inheritable) & sets.permitted,
        _ => sets.ambient,
    }
}

impl Identity {
    /// `first` is the state of the container's first process.
    pub fn of(spec: &Spec, first: &Setup) -> Result<Self> {
        let is_asked = match spec.annotations.get(ROOT_RIGHTS).map(String::as_str) {
            None | Some("false") => false,
            Some("true") => true,
            Some(other) => bail!("annotations: {ROOT_RIGHTS} is true or false, and not {other:?}"),
        };
        let of_root = if is_asked { first.capabilities.bounding } else { 0 };
        let capabilities = executed(first) | of_root;
        let can_be_root = is_asked || capabilities & CapabilitySet::SETUID.bits() != 0;
        let (uid, gid) =
            if first.uid != 0 && can_be_root { (0, 0) } else { (first.uid, first.gid) };
        Ok(Self { uid, gid, groups: first.groups.clone(), capabilities })
    }

    /// Refuses a further process that would need more rights on the host than the container has.
    pub fn check_visitor(&self, visitor: &Setup) -> Result<()> {
        let is_anyone = self.uid == 0 && self.capabilities & CapabilitySet::SETUID.bits() != 0;
        let is_own = |gid: &u32| *gid == self.gid || self.groups.contains(gid);
        ensure!(
            is_anyone
                || visitor.uid == self.uid
                    && visitor.groups.iter().chain([&visitor.gid]).all(is_own),
            "process.user cannot be honoured: on the host the container is only {}:{}; \
             create it with the annotation {ROOT_RIGHTS}=true",
            self.uid,
            self.gid
        );
        ensure!(
            Container::on_host(executed(visitor)) & !Container::on_host(self.capabilities) == 0,
            "process.capabilities cannot be honoured: on the host the container has fewer over files and ports"
        );
        Ok(())
    }

    /// The caller keeps its capabilities, and passes them on to the launcher, which builds the wall.
    pub fn assume(&self) -> Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups = Vec::from_iter(self.groups.iter().copied().map(Gid::from_raw));
        // A user namespace may forbid the call, and then the caller's groups stay, as under runc.
        if groups.iter().any(|&group| group != gid) {
            let is_forbidden =
                std::fs::read("/proc/self/setgroups").is_ok_and(|it| it.starts_with(b"deny"));
            ensure!(
                is_forbidden || thread::set_thread_groups(&groups).is_ok(),
                "process.user: cannot have the groups {:?}",
                self.groups
            );
        }
        let assume = || {
            thread::set_keep_capabilities(true)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
            rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            if uid.is_root() {
                return Ok(());
            }
            let permitted = thread::capabilities(None)?.permitted;
            thread::set_capabilities(
                None,
                CapabilitySets { effective: permitted, permitted, inheritable: permitted },
            )?;
            let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
            each.filter(|&one| permitted.contains(one))
                .try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))
        };
        assume().with_context(|| format!("process.user: cannot become {}:{}", self.uid, self.gid))
    }
}
