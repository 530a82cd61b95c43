//! The wall that the host kernel holds around an instance. `docs/security.md` says what it stops.
//!
//! The first process puts it up once, before it has a thread or a guest, and all others inherit it.

mod bare;
mod bpf;
mod doctor;
mod gaps;
mod landlock;
mod namespaces;
mod network;
mod openings;
mod privileges;
mod seccomp;
mod tree;

use std::io;
use std::path::PathBuf;

pub use doctor::{doctor, known_refusal};
use gaps::Layers;
use openings::Opening;
use rustix::process::Pid;
use sedge_libos::Resources;
use sedge_libos::config::{Config, Entrypoint};
use sedge_manifest::{Confinement, LogLevel, Manifest, Net};

use crate::launch::failed_to;
use crate::output::{Outcome, tell};

/// What the wall lets through.
#[derive(Default)]
struct Policy {
    /// Sorted, so that a directory comes before what it holds.
    openings: Vec<Opening>,
    net: Net,
    ioctls: Vec<u32>,
    allows_perf_events: bool,
}

pub struct Wall {
    policy: Policy,
    confinement: Confinement,
    warns: bool,
    layers: Layers,
    /// The user and group that this process has in its user namespace, if it has made one.
    inner_ids: Option<(u32, u32)>,
}

impl Wall {
    /// `shared` is the directory that the LibOS keeps for itself.
    pub fn new(manifest: &Manifest, config: &Config, shared: PathBuf) -> Outcome<Self> {
        let confinement = manifest.sedge.confinement;
        Ok(Self {
            policy: Policy {
                openings: openings::of_instance(manifest, config, shared),
                net: manifest.sedge.net.clone(),
                ioctls: config.allowed_ioctls.clone(),
                allows_perf_events: config.allow_perf_events,
            },
            confinement,
            warns: manifest.log_level != LogLevel::None,
            layers: Layers::wanted(confinement)?,
            inner_ids: None,
        })
    }

    /// Forks a child that is in the instance's namespaces, if the host allows them.
    pub fn fork(&mut self) -> io::Result<Option<Pid>> {
        if self.confinement == Confinement::Off {
            return crate::launch::fork();
        }
        namespaces::fork(self)
    }

    /// Puts up the other layers, in the child of [`Wall::fork`], and tells the user what is missing.
    pub fn raise(
        mut self,
        config: &mut Config,
        entrypoint: &Entrypoint,
        resources: &Resources,
    ) -> Outcome<()> {
        if let Some(ids) = self.inner_ids {
            ((config.host_uid, config.host_gid), config.has_unmapped_owners) = (ids, true);
        }
        config.has_nosymfollow_sources = self.confinement != Confinement::Off
            && self.layers.namespaces.is_ok()
            && self.policy.openings.iter().any(|opening| !opening.follows_links);
        let bare = self.layers.is_bare.then(|| bare::Program::load(entrypoint)).transpose()?;
        if self.confinement != Confinement::Off {
            let inherited: Vec<_> = resources.inherited.iter().map(|fd| fd.number()).collect();
            self.restrict(&inherited)?;
            self.report_gaps()?;
        }
        bare.map_or(Ok(()), |program| program.run(resources))
    }

    fn restrict(&mut self, inherited: &[i32]) -> Outcome<()> {
        privileges::forbid_new().map_err(failed_to("forbid new privileges"))?;
        if self.layers.privileges.is_ok() {
            let had_any = privileges::drop_all().map_err(failed_to("drop capabilities"))?;
            if had_any && self.inner_ids.is_none() {
                privileges::check_sources(&self.policy.openings, self.warns)?;
            }
        }
        if self.layers.landlock.is_ok() {
            landlock::restrict(&self.policy, inherited)
                .map_err(|error| format!("cannot set up Landlock: {error}"))?;
        }
        if self.layers.seccomp.is_ok() {
            let has_own_network = self.layers.namespaces.is_ok();
            self.layers.seccomp =
                seccomp::restrict(&self.policy, has_own_network).map_err(|error| error.to_string());
        }
        Ok(())
    }

    fn report_gaps(&self) -> Outcome<()> {
        let gaps = self.layers.gaps(&self.policy).join("; ");
        if gaps.is_empty() {
            return Ok(());
        }
        if self.confinement == Confinement::Required {
            return Err(format!("sedge.confinement is \"required\", but {gaps}").into());
        }
        if self.warns {
            tell(format_args!("sedge: warning: {gaps}; see `sedge doctor`"));
        }
        Ok(())
    }
}
