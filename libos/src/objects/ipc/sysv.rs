//! What the three kinds of System V object share: finding, making and removing them.
//!
//! A table is locked before an object. An object is written before its entry and destroyed before
//! it, so an entry without an object is one whose remover was killed.

use core::fmt::{self, Formatter};

use serde::de::DeserializeOwned;

use super::permissions::{Permissions, READ};
use super::table::{Key, Table};
use super::{now, table};
use crate::base::abi::{Arg, Call, Mode, Plain, Show};
use crate::base::prelude::*;
pub(super) use crate::base::schema::IpcObject as Object;
use crate::objects::store::Locked;
use crate::process::Task;

flags! { GetFlags: u32, with Mode = 0o777 { IPC_CREAT, IPC_EXCL } }

/// The last argument of a control call. It points at a status `T` for some of the commands that come
/// before it, which `BY_INDEX` and `ANY` complete.
pub(super) struct ControlArg<T, const BY_INDEX: i32, const ANY: i32>(pub InOut<T>);

impl<T, const BY_INDEX: i32, const ANY: i32> Clone for ControlArg<T, BY_INDEX, ANY> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const BY_INDEX: i32, const ANY: i32> Copy for ControlArg<T, BY_INDEX, ANY> {}

impl<T: Plain + Show, const BY_INDEX: i32, const ANY: i32> Arg for ControlArg<T, BY_INDEX, ANY> {
    const IS_OUTPUT: bool = true;

    fn from_register(register: u64) -> Self {
        Self(Arg::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match call.neighbour(-1) {
            libc::IPC_SET => self.0.show_in(call, f),
            command if [libc::IPC_STAT, BY_INDEX, ANY].contains(&command) => {
                Out::<T>::new(self.0.0).show_in(call, f)
            }
            _ => self.0.0.show(f),
        }
    }
}

/// The part of an object that depends on its kind.
pub(crate) trait Body: Serialize + DeserializeOwned {
    const KIND: &str;
    /// How many there may be.
    const MOST: usize;
}

impl<T: Body> Object<T> {
    pub(super) fn name(id: i32) -> String {
        format!("{}.{id}", T::KIND)
    }

    pub(super) fn lock(task: &Task, id: i32) -> Result<Locked<Self>> {
        Locked::open(task, Self::name(id))
    }

    pub(super) fn lock_for(task: &Task, id: i32, rights: u32) -> Result<Locked<Self>> {
        let object = Self::lock(task, id)?;
        object.permissions.check(task, rights).map(|()| object)
    }

    /// For a caller that has been waiting for the object.
    pub(super) fn lock_again(task: &Task, id: i32) -> Result<Locked<Self>> {
        Self::lock(task, id).map_err(|error| if error == EINVAL { EIDRM } else { error })
    }

    /// For the `*_STAT` commands, which name an object by its index. `*_STAT_ANY` needs no right.
    pub(super) fn lock_at(task: &Task, index: i32, is_any: bool) -> Result<Locked<Self>> {
        let id = Table::lock(task, T::KIND)?.id_at(index)?;
        Self::lock_for(task, id, if is_any { 0 } else { READ })
    }

    /// `IPC_SET`, to be committed.
    pub(super) fn change(&mut self, task: &Task, new: &Permissions) -> Result<()> {
        self.changed = now();
        self.permissions.change(task, new)
    }

    /// `IPC_RMID`, for the kinds that go at once.
    pub(super) fn remove(task: &Task, id: i32) -> Result<()> {
        let table = Table::lock(task, T::KIND)?;
        let object = Self::lock(task, id)?;
        object.permissions.check_owner(task)?;
        object.destroy(task)?;
        table.forget(id)
    }

    /// Visits every object, and returns the highest index in use.
    pub(super) fn for_each(task: &Task, mut visit: impl FnMut(&Self)) -> Result<i32> {
        let table = Table::lock(task, T::KIND)?;
        let ids = table.ids()?;
        ids.iter().filter_map(|&id| Self::lock(task, id).ok()).for_each(|object| visit(&object));
        Ok(ids.last().map_or(0, |&id| table::index_of(id)))
    }

    /// The text of the kind's file in `/proc/sysvipc`. `columns` gives what comes before the owners,
    /// and the times after them.
    pub(super) fn listing(
        task: &Task,
        heading: &str,
        columns: impl Fn(&Self) -> [String; 2],
    ) -> Result<String> {
        let mut text = format!("{heading}\n");
        Self::for_each(task, |object| {
            let (Permissions { key, mode, uid, gid, cuid, cgid, .. }, [before, after]) =
                (object.permissions, columns(object));
            text += &format!(
                "{key:10} {:10}  {mode:4o} {before} {uid:5} {gid:5} {cuid:5} {cgid:5} {after}\n",
                object.id
            );
        })?;
        Ok(text)
    }

    /// Finds or makes the object for `key`. `suits` judges one that exists.
    pub(super) fn get(
        task: &Task,
        key: Key,
        flags: GetFlags,
        suits: impl FnOnce(&T) -> bool,
        make: impl FnOnce(i32) -> Result<T>,
    ) -> Result<i32> {
        let table = Table::lock(task, T::KIND)?;
        if key != Key::IPC_PRIVATE {
            if let Some(id) = table.find(key)? {
                match Self::lock(task, id) {
                    Err(EINVAL) => table.forget(id)?,
                    Err(error) => return Err(error),
                    Ok(_) if flags.contains(GetFlags::IPC_CREAT | GetFlags::IPC_EXCL) => {
                        return Err(EEXIST);
                    }
                    Ok(object) if !suits(&object.body) => return Err(EINVAL),
                    Ok(object) => {
                        return object.permissions.check(task, flags.0 & 0o777).map(|()| id);
                    }
                }
            }
            if !flags.contains(GetFlags::IPC_CREAT) {
                return Err(ENOENT);
            }
        }
        let id = table.fresh_id(T::MOST)?;
        let permissions = Permissions {
            seq: table::sequence_of(id).into(),
            ..Permissions::new(task, key.0, flags.0)
        };
        Locked::create(
            task,
            Self::name(id),
            Self { id, permissions, changed: now(), body: make(id)? },
        )?
        .commit()?;
        table.insert(id, key).map(|()| id)
    }
}
