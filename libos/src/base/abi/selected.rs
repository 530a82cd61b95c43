//! The last argument of `fcntl` and `ioctl`, whose type is selected by the one before it.

use core::fmt::{self, Formatter};
use core::marker::PhantomData;

use super::{Arg, Call};

pub(crate) trait Selector: Arg {
    fn show_argument(
        self,
        argument: Selected<Self>,
        call: &Call<'_>,
        f: &mut Formatter<'_>,
    ) -> fmt::Result;
}

#[derive(Clone, Copy)]
pub(crate) struct Selected<S>(pub u64, PhantomData<S>);

impl<S> Selected<S> {
    #[inline]
    pub fn of<T: Arg>(self) -> T {
        T::from_register(self.0)
    }
}

impl<S: Selector> Arg for Selected<S> {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(register, PhantomData)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        call.neighbour::<S>(-1).show_argument(self, call, f)
    }
}
