//! The terms in which a class of device is described.

use sedge_pal::system::procfs::Names;

/// All that a guest needs in order to use one kind of hardware.
///
/// Paths are the host's, and the guest's too. A last name may end in `*` for any text, or in `#` for
/// any that begins with a digit.
pub struct Class {
    /// Its word in `sedge.devices`.
    pub name: &'static str,
    pub nodes: &'static [Node],
    /// The nodes without which the host does not have it.
    pub needed: Names,
    /// What gives the host those.
    pub remedy: &'static str,
    /// Nodes that match, and that administer the hardware.
    pub withheld: Names,
    /// What shows of `/proc` and `/sys`. A link brings the device that it leads to.
    pub kernel: Names,
    /// A file with the driver's version, for [`Step::Version`].
    pub version_file: Option<&'static str>,
    /// Its netlink protocols, with their names.
    pub netlink: &'static [(i32, &'static str)],
    /// Whether it locks memory within `RLIMIT_MEMLOCK`.
    pub locks_memory: bool,
    pub userspace: Userspace,
}

/// The major and the minor number.
pub type Version = (u16, u16);

/// The driver's own files, which an image gets from the host.
pub struct Userspace {
    /// By their names in a directory of libraries. The first tells which directory that is.
    pub libraries: Names,
    /// In that directory too, and sought under the host's path.
    pub plugins: Names,
    /// By their whole paths.
    pub files: Names,
    /// Whether they must be of the kernel driver's release. Otherwise an image's own go first.
    pub match_the_kernel: bool,
}

/// Device nodes that speak one protocol.
pub struct Node {
    pub paths: Names,
    pub requests: &'static [Requests],
    pub fds: &'static [FdField],
}

/// The `ioctl` requests that have this value under this mask.
#[derive(Clone, Copy)]
pub struct Requests {
    pub value: u32,
    pub mask: u32,
}

impl Requests {
    pub const fn one(value: u32) -> Self {
        Self { value, mask: u32::MAX }
    }

    pub fn contains(self, code: u32) -> bool {
        code & self.mask == self.value
    }
}

/// An `int` in the argument of a call that holds an fd.
pub struct FdField {
    /// `None` for what is written to the node.
    pub requests: Option<Requests>,
    pub flow: Flow,
    /// The way to it from the start of the argument.
    pub steps: &'static [Step],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// The driver reads it. A negative one stands for none.
    In,
    /// The driver opens an fd, and writes it there.
    Out,
    /// It is [`Self::Out`] if it is negative, and otherwise [`Self::In`].
    InOrOut,
}

/// Each leads from a place in memory to none, one or several. The first number is an offset.
#[derive(Clone, Copy)]
pub enum Step {
    /// Stays, if the 16 bits there have this value.
    Is16(u16, u16),
    Is32(u16, u32),
    Skip(u16),
    /// Goes where the pointer there leads.
    Follow(u16),
    /// Goes to each element of an array, whose length is the 16 bits at `count`.
    Each {
        first: u16,
        count: u16,
        size: u16,
    },
    /// Goes back to the start of the argument, so that the steps so far were only a condition.
    Back,
    /// Stays, if the driver's version is at least the first and below the second.
    Version(Version, Version),
}
