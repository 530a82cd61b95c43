//! The instance's pseudo-terminals, where it has no `/dev/pts` of its own. The broker opens each
//! master, and so knows them from the user's others.

use sedge_pal::fd::Stat;
use sedge_pal::system::procfs::Source;
use sedge_pal::{HostFd, Result};

/// The nodes in `/dev/pts`. One loses its link when its master is closed, and its number may then
/// go to a stranger.
#[derive(Default)]
pub(super) struct Terminals(Vec<HostFd>);

impl Terminals {
    pub fn is_multiplexer(stat: &Stat) -> bool {
        stat.file_type() == libc::S_IFCHR && stat.special_device == libc::makedev(5, 2)
    }

    /// Takes note of a new master, and gives it back.
    pub fn add(&mut self, master: HostFd) -> Result<HostFd> {
        self.0.retain(|node| node.stat().is_ok_and(|stat| stat.links > 0));
        self.0.push(Source::Terminal(master.terminal_index()?).open(libc::O_PATH)?);
        Ok(master)
    }

    pub fn find(&self, wanted: &Stat) -> Option<&HostFd> {
        let is_it = |stat: Stat| stat.links > 0 && stat.identity() == wanted.identity();
        let is_device = wanted.file_type() == libc::S_IFCHR;
        self.0.iter().find(|node| is_device && node.stat().is_ok_and(is_it))
    }
}
