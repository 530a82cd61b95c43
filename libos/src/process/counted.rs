//! Tables that some of a process's threads share.
//!
//! A thread can change to another table while a handler still refers to the old one. So none is ever
//! freed: its last user empties it, and it serves as the next new one.

use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::base::prelude::*;

pub(crate) struct Counted<T> {
    table: T,
    users: AtomicU32,
}

impl<T> Counted<T> {
    /// It has one user.
    pub(super) fn new(table: T) -> &'static Self {
        Box::leak(Box::new(Self { table, users: AtomicU32::new(1) }))
    }

    pub(super) fn share(&'static self) -> &'static Self {
        self.users.fetch_add(1, SeqCst);
        self
    }

    pub fn users(&self) -> u32 {
        self.users.load(SeqCst)
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.table
    }
}

/// The tables that have no user.
pub(super) struct Spares<T: 'static>(Mutex<Vec<&'static Counted<T>>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Spares<T> {
    /// An empty table with one user.
    pub fn take(&self) -> &'static Counted<T> {
        self.0.lock().pop().map_or_else(|| Counted::new(T::default()), Counted::share)
    }

    /// Counts a user out. The last one runs `empty`.
    pub fn release(&self, table: &'static Counted<T>, empty: impl FnOnce(&T)) {
        if table.users.fetch_sub(1, SeqCst) == 1 {
            empty(table);
            self.0.lock().push(table);
        }
    }
}
