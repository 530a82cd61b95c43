//! The layers that a test leaves out, to stand in for an older host.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Layers of the wall to leave out, parsed from a list such as `namespaces,landlock-5`.
/// `docs/security.md` has the names. The default leaves out none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Without {
    pub(super) privileges: bool,
    pub(super) namespaces: bool,
    pub(super) pids: bool,
    pub(super) landlock: bool,
    /// The newest version of Landlock that is used.
    pub(super) newest_landlock: Option<u32>,
    pub(super) seccomp: bool,
    pub(super) libos: bool,
}

impl FromStr for Without {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let mut this = Self::default();
        for name in list.split(',') {
            match name {
                "" => {}
                "privileges" => this.privileges = true,
                "namespaces" => this.namespaces = true,
                "pids" => this.pids = true,
                "landlock" => this.landlock = true,
                "seccomp" => this.seccomp = true,
                "libos" => this.libos = true,
                _ => {
                    let Some(Ok(unused @ 3..)) = name.strip_prefix("landlock-").map(u32::from_str)
                    else {
                        return Err(
                            "use privileges, namespaces, pids, landlock, landlock-N from 3 up, \
                            seccomp or libos",
                        );
                    };
                    this.newest_landlock =
                        this.newest_landlock.into_iter().chain([unused - 1]).min();
                }
            }
        }
        Ok(this)
    }
}
