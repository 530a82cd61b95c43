//! What the three kinds of System V object share: finding, making and removing them.
//!
//! An object is written before its entry and destroyed before it, so an entry without an object is
//! one whose remover has got no further. Whoever meets it frees it. The objects that have an index
//! one after the other have the same file.

use core::fmt::{self, Formatter};

use serde::de::DeserializeOwned;

use super::permissions::{Permissions, READ};
use super::table::{Key, Table};
use super::{now, table};
use crate::base::abi::{Arg, Call, Mode, Plain, Show};
use crate::base::prelude::*;
pub(super) use crate::base::schema::IpcObject as Object;
use crate::objects::store::{CONFLICT, Stored, Value, Words, retry};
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
pub(crate) trait Body: Value {
    const KIND: &str;
    /// How many there may be.
    const MOST: usize;
    /// What a snapshot holds of it.
    type Saved: Serialize + DeserializeOwned;

    fn save(&self) -> Result<Self::Saved>;

    /// For a copy of the instance, all of whose processes exist.
    fn load(task: &Task, saved: Self::Saved) -> Result<Self>;
}

impl<T: Body> Value for Object<T> {
    fn words(&mut self) -> Option<&mut Words> {
        self.body.words()
    }
}

impl<T: Body> Object<T> {
    fn name(id: i32) -> String {
        format!("ipc.{}.{}", T::KIND, table::index_of(id))
    }

    /// Nobody else has its index.
    pub(super) fn create(self, task: &Task) -> Result<Stored<Self>> {
        let mut object = Stored::create(task, Self::name(self.id), self)?;
        object.commit(task).map(|()| object)
    }

    pub(super) fn read(task: &Task, id: i32) -> Result<Stored<Self>> {
        let object = Stored::<Self>::open(task, Self::name(id))?;
        if object.id == id { Ok(object) } else { Err(EINVAL) }
    }

    pub(super) fn read_for(task: &Task, id: i32, rights: u32) -> Result<Stored<Self>> {
        let object = Self::read(task, id)?;
        object.permissions.check(task, rights).map(|()| object)
    }

    /// For a caller that has been waiting for the object.
    pub(super) fn read_again(task: &Task, id: i32) -> Result<Stored<Self>> {
        Self::read(task, id).map_err(|error| if error == EINVAL { EIDRM } else { error })
    }

    /// For the `*_STAT` commands, which name an object by its index. `*_STAT_ANY` needs no right.
    pub(super) fn read_at(task: &Task, index: i32, is_any: bool) -> Result<Stored<Self>> {
        let id =
            retry(|| Table::read(task, T::KIND)?.id_at(table::index_of(index)))?.ok_or(EINVAL)?;
        Self::read_for(task, id, if is_any { 0 } else { READ })
    }

    /// `IPC_SET`, to be committed.
    pub(super) fn change(&mut self, task: &Task, new: &Permissions) -> Result<()> {
        self.changed = now();
        self.permissions.change(task, new)
    }

    /// `IPC_RMID`, for the kinds that go at once.
    pub(super) fn remove(task: &Task, id: i32) -> Result<()> {
        retry(|| {
            let mut object = Self::read(task, id)?;
            object.permissions.check_owner(task)?;
            object.clear(task)
        })?;
        Table::forget(task, T::KIND, id)
    }

    /// Visits every object, and returns the highest index in use.
    pub(super) fn for_each(task: &Task, mut visit: impl FnMut(&Self)) -> Result<i32> {
        let (_, entries) = Table::contents(task, T::KIND)?;
        let ids = || table::ids_in(&entries);
        ids().filter_map(|id| Self::read(task, id).ok()).for_each(|object| visit(&object));
        Ok(ids().last().map_or(0, table::index_of).into())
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
        suits: impl Fn(&T) -> bool,
        make: impl Fn() -> Result<T>,
    ) -> Result<i32> {
        retry(|| {
            let table = Table::read(task, T::KIND)?;
            match table.find(key)?.map(|id| (id, Self::read(task, id))) {
                Some((id, Err(EINVAL))) => Table::forget(task, T::KIND, id).and(Err(CONFLICT)),
                Some((_, Err(error))) => Err(error),
                Some(_) if flags.contains(GetFlags::IPC_CREAT | GetFlags::IPC_EXCL) => Err(EEXIST),
                Some((_, Ok(object))) if !suits(&object.body) => Err(EINVAL),
                Some((id, Ok(it))) => it.permissions.check(task, flags.0 & 0o777).map(|()| id),
                None if key != Key::IPC_PRIVATE && !flags.contains(GetFlags::IPC_CREAT) => {
                    Err(ENOENT)
                }
                None => Self::add(task, table, Permissions::new(task, key.0, flags.0), make()?),
            }
        })
    }

    /// Fails with the store's conflict if another object gets the key first.
    fn add(
        task: &Task,
        mut table: Stored<Table>,
        permissions: Permissions,
        body: T,
    ) -> Result<i32> {
        let (id, key) = (table.reserve(task, T::MOST)?, Key(permissions.key));
        table.commit(task)?;
        let permissions = Permissions { seq: table::sequence_of(id).into(), ..permissions };
        let enter = |mut object: Stored<Self>| match Table::update(task, T::KIND, |table| {
            table.insert(id, key)
        }) {
            Ok(true) => Ok(id),
            failed => object.clear(task).and(failed).and(Err(CONFLICT)),
        };
        let entered = Self { id, permissions, changed: now(), body }.create(task).and_then(enter);
        if entered.is_err() {
            Table::update(task, T::KIND, |table| {
                table.release(id);
                Ok(())
            })?;
        }
        entered
    }
}
