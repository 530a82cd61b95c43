//! The host's devices and terminals, as they show in a made-up tree.

use super::{HostFs, file_of};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::vfs::{Change, Dentry, FileSystem, Mutability};

pub(crate) struct HostDevices;

impl FileSystem for HostDevices {
    fn name(&self) -> &'static str {
        "host devices"
    }

    fn lower(&self) -> Option<&'static dyn FileSystem> {
        Some(&HostFs)
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn mutability(&self) -> Mutability {
        Mutability::Fixed
    }

    /// Of the host's devices, the guest can own only terminals. Anyone who may write can touch.
    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        const PTS_MAJOR: u32 = 136;
        let needs_no_owner = match &change {
            Change::Times(times) => {
                times.iter().copied().flatten().all(|time| time.nanoseconds == libc::UTIME_NOW)
            }
            change => matches!(change, Change::Size(_)),
        };
        if !needs_no_owner && libc::major(file_of(dentry)?.host.stat()?.special_device) != PTS_MAJOR
        {
            return Err(EPERM.because("the device is the host's"));
        }
        HostFs.change(caller, dentry, change)
    }
}
