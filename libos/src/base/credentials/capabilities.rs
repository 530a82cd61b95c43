//! Virtual capabilities. They follow Linux's rules, and give no power over the host.

use super::ids::Ids;
use crate::base::prelude::*;

macro_rules! capabilities {
    ($($name:ident = $number:literal)*) => {
        constants! { Capability: u64 { $($name = $number),* } }
        flags! {
            /// The half of a set that `capget` and `capset` pass first.
            LowSet: u32 { $($name = (1u64 << $number) as u32),* }
        }
    };
}

capabilities! {
    CAP_CHOWN = 0 CAP_DAC_OVERRIDE = 1 CAP_DAC_READ_SEARCH = 2 CAP_FOWNER = 3 CAP_FSETID = 4
    CAP_KILL = 5 CAP_SETGID = 6 CAP_SETUID = 7 CAP_SETPCAP = 8 CAP_LINUX_IMMUTABLE = 9
    CAP_NET_BIND_SERVICE = 10 CAP_NET_BROADCAST = 11 CAP_NET_ADMIN = 12 CAP_NET_RAW = 13
    CAP_IPC_LOCK = 14 CAP_IPC_OWNER = 15 CAP_SYS_MODULE = 16 CAP_SYS_RAWIO = 17 CAP_SYS_CHROOT = 18
    CAP_SYS_PTRACE = 19 CAP_SYS_PACCT = 20 CAP_SYS_ADMIN = 21 CAP_SYS_BOOT = 22 CAP_SYS_NICE = 23
    CAP_SYS_RESOURCE = 24 CAP_SYS_TIME = 25 CAP_SYS_TTY_CONFIG = 26 CAP_MKNOD = 27 CAP_LEASE = 28
    CAP_AUDIT_WRITE = 29 CAP_AUDIT_CONTROL = 30 CAP_SETFCAP = 31 CAP_MAC_OVERRIDE = 32
    CAP_MAC_ADMIN = 33 CAP_SYSLOG = 34 CAP_WAKE_ALARM = 35 CAP_BLOCK_SUSPEND = 36
    CAP_AUDIT_READ = 37 CAP_PERFMON = 38 CAP_BPF = 39 CAP_CHECKPOINT_RESTORE = 40
}

impl Capability {
    pub const fn bit(self) -> u64 {
        1 << self.0
    }

    /// The bit of a number that the guest gave.
    fn checked_bit(self) -> Result<u64> {
        self.name().map(|_| self.bit()).ok_or(EINVAL)
    }
}

pub(crate) const ALL_CAPABILITIES: u64 = Capability::CAP_CHECKPOINT_RESTORE.bit() * 2 - 1;
/// Those that come and go with a filesystem user of 0.
const OVER_FILES: u64 = (Capability::CAP_KILL.bit() - 1)
    | Capability::CAP_LINUX_IMMUTABLE.bit()
    | Capability::CAP_MKNOD.bit()
    | Capability::CAP_MAC_OVERRIDE.bit();

flags! {
    /// Each bit is followed by the one that locks it.
    SecureBits: u64 {
        SECBIT_NOROOT = 1, SECBIT_NOROOT_LOCKED = 2, SECBIT_NO_SETUID_FIXUP = 4,
        SECBIT_NO_SETUID_FIXUP_LOCKED = 8, SECBIT_KEEP_CAPS = 16, SECBIT_KEEP_CAPS_LOCKED = 32,
        SECBIT_NO_CAP_AMBIENT_RAISE = 64, SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED = 128,
    }
}

constants! {
    AmbientRequest: u64 {
        PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_RAISE, PR_CAP_AMBIENT_LOWER, PR_CAP_AMBIENT_CLEAR_ALL,
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    pub ambient: u64,
    pub secure_bits: SecureBits,
}

impl Default for Capabilities {
    fn default() -> Self {
        let secure_bits = SecureBits::empty();
        Self {
            effective: 0,
            permitted: 0,
            inheritable: 0,
            bounding: ALL_CAPABILITIES,
            ambient: 0,
            secure_bits,
        }
    }
}

pub(crate) fn require(is_allowed: bool) -> Result<()> {
    if is_allowed { Ok(()) } else { Err(EPERM) }
}

impl Capabilities {
    fn may_change_sets(&self) -> bool {
        self.effective & Capability::CAP_SETPCAP.bit() != 0
    }

    pub(crate) fn user_changed(&mut self, old: Ids, new: Ids) {
        if self.secure_bits.contains(SecureBits::SECBIT_NO_SETUID_FIXUP) {
            return;
        }
        if old.holds(0) && !new.holds(0) {
            if !self.secure_bits.contains(SecureBits::SECBIT_KEEP_CAPS) {
                (self.permitted, self.effective) = (0, 0);
            }
            self.ambient = 0;
        }
        self.follow_root(old.effective, new.effective, ALL_CAPABILITIES);
    }

    pub(crate) fn filesystem_user_changed(&mut self, old: u32, new: u32) {
        if !self.secure_bits.contains(SecureBits::SECBIT_NO_SETUID_FIXUP) {
            self.follow_root(old, new, OVER_FILES);
        }
    }

    fn follow_root(&mut self, old: u32, new: u32, affected: u64) {
        match (old, new) {
            (0, 1..) => self.effective &= !affected,
            (1.., 0) => self.effective |= self.permitted & affected,
            _ => {}
        }
    }

    pub(crate) fn bounds(&self, capability: Capability) -> Result<bool> {
        Ok(self.bounding & capability.checked_bit()? != 0)
    }

    pub(crate) fn drop_from_bounds(&mut self, capability: Capability) -> Result<()> {
        require(self.may_change_sets())?;
        capability.checked_bit().map(|bit| self.bounding &= !bit)
    }

    pub(crate) fn keep(&mut self, keeps: bool) -> Result<()> {
        require(!self.secure_bits.contains(SecureBits::SECBIT_KEEP_CAPS_LOCKED))?;
        self.secure_bits.set(SecureBits::SECBIT_KEEP_CAPS, keeps);
        Ok(())
    }

    pub(crate) fn set_secure_bits(&mut self, new: SecureBits) -> Result<()> {
        let locks = self.secure_bits.0 & 0xaa;
        let changes_locked = (locks | locks >> 1) & (self.secure_bits.0 ^ new.0) != 0;
        require(!changes_locked && new.known().is_ok() && self.may_change_sets())?;
        self.secure_bits = new;
        Ok(())
    }

    pub(crate) fn ask_ambient(
        &mut self,
        request: AmbientRequest,
        capability: Capability,
    ) -> Result<bool> {
        let bit = capability.checked_bit()?;
        match request {
            AmbientRequest::PR_CAP_AMBIENT_IS_SET => return Ok(self.ambient & bit != 0),
            AmbientRequest::PR_CAP_AMBIENT_RAISE => {
                let may_raise = !self.secure_bits.contains(SecureBits::SECBIT_NO_CAP_AMBIENT_RAISE);
                require(may_raise && self.permitted & self.inheritable & bit != 0)?;
                self.ambient |= bit;
            }
            AmbientRequest::PR_CAP_AMBIENT_LOWER => self.ambient &= !bit,
            AmbientRequest::PR_CAP_AMBIENT_CLEAR_ALL if capability.0 == 0 => self.ambient = 0,
            _ => return Err(EINVAL),
        }
        Ok(false)
    }

    pub fn set(&mut self, [effective, permitted, inheritable]: [u64; 3]) -> Result<()> {
        let may_add =
            self.bounding & if self.may_change_sets() { ALL_CAPABILITIES } else { self.permitted };
        require(inheritable & !(self.inheritable | may_add) == 0)?;
        require(permitted & !self.permitted == 0 && effective & !permitted == 0)?;
        (self.effective, self.permitted, self.inheritable) = (effective, permitted, inheritable);
        self.ambient &= permitted & inheritable;
        Ok(())
    }
}
