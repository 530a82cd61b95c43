//! What fork, `execve` and snapshots do to a part of a process's state. Each part says it once.
//!
//! A child starts as an exact copy of its parent, and then each part is told that it is
//! [`State::forked`]. The copy is built from a checkpoint, or is the heap that the child has
//! inherited. Both ways share this one statement, and so cannot differ.

use alloc::collections::BTreeMap;
use core::fmt::Display;

use serde::de::DeserializeOwned;

use super::abi::Quoted;
use super::prelude::*;
use super::schema;

pub(crate) trait State: Sized {
    /// A copy of it, as a checkpoint holds it. While it lives, the host fds in it stay open. What it
    /// leaves out is lost in `execve`, and must be a cache or be dropped by [`Self::forked`].
    type Image: Serialize + DeserializeOwned;

    fn checkpoint(&self) -> Self::Image;

    fn restore(image: Self::Image) -> Self;

    /// Runs in a new child. It drops what Linux does not pass on.
    fn forked(&self);

    /// Runs in an `execve` that can no longer fail, before the checkpoint for the new program.
    fn executed(&self);

    /// Adds it to a snapshot, or says why it cannot be saved.
    fn save(&self, to: &mut schema::Process) -> Outcome<()>;

    /// Takes it out of a snapshot.
    fn load(from: &mut schema::Process, fds: &mut HostFds) -> Outcome<Self::Image>;
}

/// The host fds of a restored process, by the numbers that its snapshot has for them.
pub(crate) type HostFds = BTreeMap<i32, HostFd>;

/// Declares a struct whose fields are each a [`State`], and makes it one too.
macro_rules! state {
    ($(#[$meta:meta])* $name:ident, $image:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        pub(crate) struct $name { $(pub(super) $field: $type,)* }

        #[derive(Default, Serialize, Deserialize)]
        pub(crate) struct $image { $(pub $field: <$type as State>::Image,)* }

        impl State for $name {
            type Image = $image;

            fn checkpoint(&self) -> $image {
                $image { $($field: self.$field.checkpoint(),)* }
            }

            fn restore(image: $image) -> Self {
                Self { $($field: State::restore(image.$field),)* }
            }

            fn forked(&self) {
                $(self.$field.forked();)*
            }

            fn executed(&self) {
                $(self.$field.executed();)*
            }

            fn save(&self, to: &mut $crate::base::schema::Process) -> $crate::base::state::Outcome<()> {
                $(self.$field.save(to)?;)*
                Ok(())
            }

            fn load(from: &mut $crate::base::schema::Process, fds: &mut $crate::base::state::HostFds) -> $crate::base::state::Outcome<$image> {
                Ok($image { $($field: <$type>::load(from, fds)?,)* })
            }
        }
    };
}

/// Makes a [`State`] of a type of which no child, new program or snapshot gets anything. The closure
/// empties it.
macro_rules! stateless {
    ($name:ty $(, |$this:ident| $empty:expr)?) => {
        impl $crate::base::state::State for $name {
            type Image = ();

            fn checkpoint(&self) {}

            fn restore((): ()) -> Self {
                Default::default()
            }

            fn forked(&self) {
                $(let $this = self; let _ = $empty;)?
            }

            fn executed(&self) {
                self.forked();
            }

            fn save(&self, _: &mut $crate::base::schema::Process) -> $crate::base::state::Outcome<()> {
                Ok(())
            }

            fn load(_: &mut $crate::base::schema::Process, _: &mut $crate::base::state::HostFds) -> $crate::base::state::Outcome<()> {
                Ok(())
            }
        }
    };
}

/// Why a snapshot cannot be taken or restored, in words for the user.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Refusal(pub String);

pub(crate) type Outcome<T> = core::result::Result<T, Refusal>;

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self(format!("{error}"))
    }
}

pub(crate) fn refuse<T>(reason: impl Display) -> Outcome<T> {
    Err(Refusal(format!("{reason}")))
}

pub(crate) trait About<T> {
    /// Puts what a failure concerns before its reason.
    fn about(self, subject: impl Display) -> Outcome<T>;
}

impl<T, E: Into<Refusal>> About<T> for core::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Outcome<T> {
        self.or_else(|error| refuse(format_args!("{subject}: {}", error.into().0)))
    }
}

pub(crate) fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every part of the state can be written")
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(damaged()),
    }
}

pub(crate) fn damaged() -> Refusal {
    Refusal("its state is damaged, or was written by another release of Sedge".into())
}

pub(crate) fn quoted(text: &[u8]) -> String {
    format!("{}", Quoted(text))
}
