//! Typed pointers into guest memory. They only copy, and a bad one gives `EFAULT`.

use alloc::vec;
use core::fmt::{self, Formatter};
use core::marker::PhantomData;

use sedge_pal as pal;
use sedge_pal::errno::{E2BIG, EINVAL};
use sedge_pal::{GuestAddr, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Arg, Call, Show};

/// Data that is nothing but its bytes.
pub(crate) trait Plain: FromBytes + IntoBytes + Immutable {}
impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

/// A pointer to a `T` that the call reads, writes, or both.
pub(crate) struct Pointer<T, const READS: bool, const WRITES: bool>(pub GuestAddr, PhantomData<T>);

pub(crate) type In<T> = Pointer<T, true, false>;
pub(crate) type Out<T> = Pointer<T, false, true>;
pub(crate) type InOut<T> = Pointer<T, true, true>;

impl<T, const READS: bool, const WRITES: bool> Clone for Pointer<T, READS, WRITES> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const READS: bool, const WRITES: bool> Copy for Pointer<T, READS, WRITES> {}

impl<T: Plain, const READS: bool, const WRITES: bool> Pointer<T, READS, WRITES> {
    #[inline]
    pub fn new(address: GuestAddr) -> Self {
        Self(address, PhantomData)
    }

    /// The element at `index` of the array that starts here.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        Self::new(self.0 + index.wrapping_mul(size_of::<T>()))
    }
}

impl<T: Plain, const WRITES: bool> Pointer<T, true, WRITES> {
    #[inline]
    pub fn read(self) -> Result<T> {
        let mut value = T::new_zeroed();
        pal::guest::read(self.0, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Fills `values` from the array that starts here.
    #[inline]
    pub fn read_into(self, values: &mut [T]) -> Result<()> {
        pal::guest::read(self.0, values.as_mut_bytes())
    }
}

impl<T: Plain, const READS: bool> Pointer<T, READS, true> {
    #[inline]
    pub fn write(self, value: &T) -> Result<()> {
        pal::guest::write(self.0, value.as_bytes())
    }

    /// Writes the array that starts here.
    #[inline]
    pub fn write_all(self, values: &[T]) -> Result<()> {
        pal::guest::write(self.0, values.as_bytes())
    }
}

impl<T: Plain + Show, const READS: bool, const WRITES: bool> Arg for Pointer<T, READS, WRITES> {
    const IS_OUTPUT: bool = WRITES;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self::new(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let is_filled = READS || call.success().is_some();
        match is_filled.then(|| In::<T>::new(self.0).read()) {
            Some(Ok(value)) => value.show(f),
            _ => self.0.show(f),
        }
    }
}

/// Reads a struct that later kernels may extend, of which the guest has `size` bytes.
pub(crate) fn read_extensible<T: Plain>(from: In<T>, size: usize) -> Result<T> {
    const LARGEST: usize = 4096;
    if size > LARGEST {
        return Err(E2BIG);
    }
    let mut unknown = vec![0; size.checked_sub(size_of::<T>()).ok_or(EINVAL)?];
    pal::guest::read(from.at(1).0, &mut unknown)?;
    if unknown.iter().any(|&byte| byte != 0) { Err(E2BIG) } else { from.read() }
}
