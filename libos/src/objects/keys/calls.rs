//! `add_key`, `request_key` and `keyctl`.

use core::fmt::{self, Formatter};

use super::search::{search, search_own};
use super::transaction::transact;
use super::view::{
    ALL, Held, KeyId, LINK, READ, SEARCH, SET_ATTRIBUTES, VIEW, View, WRITE, permissions,
};
use crate::base::abi::{Arg, Call, Path, read_string};
use crate::base::credentials::capabilities::Capability;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::schema::KeyPayload;
use crate::process::Task;

// A payload is a secret, so the trace shows only its address.
syscalls! { System:
    add_key(kind: PathArg, description: Option<PathArg>, payload: GuestAddr, len: usize, keyring: KeyId),
        partial("the types are keyring, user and logon");
    request_key(kind: PathArg, description: PathArg, callout: Option<PathArg>, keyring: KeyId),
        partial("no program is started to make a missing key");
    keyctl(operation: Operation, second: Operand, third: Operand, fourth: Operand, fifth: Operand),
        partial("no persistent keyrings, cryptography, watches or KEYCTL_SESSION_TO_PARENT");
}

constants! {
    Operation: u32 {
        KEYCTL_GET_KEYRING_ID, KEYCTL_JOIN_SESSION_KEYRING, KEYCTL_UPDATE, KEYCTL_REVOKE,
        KEYCTL_CHOWN, KEYCTL_SETPERM, KEYCTL_DESCRIBE, KEYCTL_CLEAR, KEYCTL_LINK, KEYCTL_UNLINK,
        KEYCTL_SEARCH, KEYCTL_READ, KEYCTL_INSTANTIATE, KEYCTL_NEGATE, KEYCTL_SET_REQKEY_KEYRING,
        KEYCTL_SET_TIMEOUT, KEYCTL_ASSUME_AUTHORITY, KEYCTL_GET_SECURITY, KEYCTL_SESSION_TO_PARENT,
        KEYCTL_REJECT, KEYCTL_INSTANTIATE_IOV, KEYCTL_INVALIDATE, KEYCTL_GET_PERSISTENT,
        KEYCTL_DH_COMPUTE = 23, KEYCTL_PKEY_QUERY = 24, KEYCTL_PKEY_ENCRYPT = 25,
        KEYCTL_PKEY_DECRYPT = 26, KEYCTL_PKEY_SIGN = 27, KEYCTL_PKEY_VERIFY = 28,
        KEYCTL_RESTRICT_KEYRING = 29, KEYCTL_MOVE = 30, KEYCTL_CAPABILITIES = 31,
        KEYCTL_WATCH_KEY = 32,
    }
}

/// With the NUL of a string.
const TYPE_ROOM: usize = 32;
const PAGE_ROOM: usize = 4096;
const LONGEST_PAYLOAD: usize = 32767;
/// What a key that has no group shows.
const OVERFLOW_GID: u32 = 65534;

#[derive(Clone, Copy)]
struct Operand(u64);

impl Operand {
    fn get<T: Arg>(self) -> T {
        T::from_register(self.0)
    }
}

impl Arg for Operand {
    fn from_register(register: u64) -> Self {
        Self(register)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match (Operation::from_register(call.registers[0]), call.index) {
            (Operation::KEYCTL_JOIN_SESSION_KEYRING, 1) | (Operation::KEYCTL_SEARCH, 2 | 3) => {
                self.get::<Option<PathArg>>().show_in(call, f)
            }
            (Operation::KEYCTL_SET_REQKEY_KEYRING, 1) => self.get::<i32>().show_in(call, f),
            (Operation::KEYCTL_CAPABILITIES, 1) => self.get::<GuestAddr>().show_in(call, f),
            (_, 1)
            | (Operation::KEYCTL_LINK | Operation::KEYCTL_UNLINK, 2)
            | (Operation::KEYCTL_MOVE, 2 | 3)
            | (Operation::KEYCTL_SEARCH, 4) => self.get::<KeyId>().show_in(call, f),
            _ if self.0 > u32::MAX.into() => self.get::<GuestAddr>().show_in(call, f),
            _ => self.0.show_in(call, f),
        }
    }
}

fn read_text(from: PathArg, room: usize) -> Result<Path> {
    read_string(from.0, room).map_err(|error| if error == ENAMETOOLONG { EINVAL } else { error })
}

/// Names that begin with a dot are the kernel's.
fn public(name: Path) -> Result<Path> {
    if name.starts_with(b".") { Err(EPERM) } else { Ok(name) }
}

fn read_type(from: PathArg) -> Result<Path> {
    public(Some(read_text(from, TYPE_ROOM)?).filter(|name| !name.is_empty()).ok_or(EINVAL)?)
}

fn read_payload(from: GuestAddr, len: usize, most: usize) -> Result<Vec<u8>> {
    let mut bytes = if len <= most { vec![0; len] } else { return Err(EINVAL) };
    pal::guest::read(from, &mut bytes).map(|()| bytes)
}

fn fill(payload: &mut KeyPayload, new: &[u8]) -> Result<()> {
    match (payload, new.len()) {
        (KeyPayload::Keyring(_), 0) => {}
        (KeyPayload::User(bytes) | KeyPayload::Logon(bytes), 1..=LONGEST_PAYLOAD) => {
            *bytes = new.to_vec();
        }
        _ => return Err(EINVAL),
    }
    Ok(())
}

fn update(view: &mut View<'_>, serial: i32, new: &[u8]) -> Result<()> {
    match view.key_mut(serial)? {
        key if key.is_keyring() => Err(EOPNOTSUPP),
        key => fill(&mut key.payload, new).map(|()| key.end = None),
    }
}

fn add_key(
    task: &Task,
    kind: PathArg,
    description: Option<PathArg>,
    payload: GuestAddr,
    len: usize,
    keyring: KeyId,
) -> Result<i32> {
    const LONGEST: usize = (1 << 20) - 1;
    let kind = if len <= LONGEST { read_type(kind)? } else { return Err(EINVAL) };
    let description = description.map_or(Ok(Path::new()), |it| read_text(it, PAGE_ROOM))?;
    let description = if kind.starts_with(b"keyring") { public(description)? } else { description };
    let bytes = read_payload(payload, len, LONGEST)?;
    transact(task, |view| {
        let keyring = view.find_or_make(keyring, WRITE)?;
        let mut payload = KeyPayload::of_type(&kind).ok_or(ENODEV)?;
        view.links_mut(keyring.serial)?;
        fill(&mut payload, &bytes)?;
        let is_logon = matches!(payload, KeyPayload::Logon(_));
        let has_prefix = description.iter().position(|&byte| byte == b':').is_some_and(|at| at > 0);
        if description.is_empty() || is_logon && !has_prefix {
            return Err(EINVAL);
        }
        if view.key(keyring.serial)?.is_restricted {
            return Err(EPERM);
        }
        if let Some(serial) = view.linked_as(keyring.serial, (payload.type_name(), &description))
            && view.key(serial).is_ok_and(|old| !old.is_keyring() && !old.is_revoked)
        {
            view.check(Held { serial, ..keyring }, WRITE)?;
            return update(view, serial, &bytes).map(|()| serial);
        }
        let owners = (view.who.uid.filesystem, Some(view.who.gid.filesystem));
        let rights = permissions(if is_logon { ALL & !READ } else { ALL }, VIEW);
        let serial = view.insert((&description, payload), owners, rights)?;
        view.link(keyring.serial, serial).map(|()| serial)
    })
}

/// The keyring that a key is to be linked into once it is found, unless `id` is 0.
fn destination(view: &mut View<'_>, id: KeyId) -> Result<Option<Held>> {
    (id.0 != 0).then(|| view.find_or_make(id, WRITE)).transpose()
}

fn deliver(view: &mut View<'_>, key: Held, to: Option<Held>) -> Result<i32> {
    if let Some(keyring) = to {
        view.check(key, LINK)?;
        view.link(keyring.serial, key.serial)?;
    }
    Ok(key.serial)
}

fn request_key(
    task: &Task,
    kind: PathArg,
    description: PathArg,
    callout: Option<PathArg>,
    keyring: KeyId,
) -> Result<i32> {
    let (kind, description) = (read_type(kind)?, read_text(description, PAGE_ROOM)?);
    let callout = callout.map(|text| read_text(text, PAGE_ROOM)).transpose()?;
    transact(task, |view| {
        let to = destination(view, keyring)?;
        let kind = KeyPayload::of_type(&kind).ok_or(ENOKEY)?.type_name();
        match search_own(view, (kind, &description)) {
            Err(ENOKEY) if callout.is_some() && kind == "keyring" => Err(EPERM),
            found => deliver(view, found?, to),
        }
    })
}

fn keyctl(
    task: &Task,
    operation: Operation,
    second: Operand,
    third: Operand,
    fourth: Operand,
    fifth: Operand,
) -> Result<u64> {
    let id: KeyId = second.get();
    let change = |work: &dyn Fn(&mut View<'_>) -> Result<()>| transact(task, work).map(|()| 0);
    let number =
        |work: &dyn Fn(&mut View<'_>) -> Result<i32>| transact(task, work).map(|it| it as u64);
    // The answer is copied only if all of it fits.
    let answer = |work: &dyn Fn(&mut View<'_>) -> Result<Vec<u8>>| {
        let bytes = transact(task, work)?;
        if third.0 != 0 && fourth.0 >= bytes.len() as u64 {
            pal::guest::write(third.get(), &bytes)?;
        }
        Ok(bytes.len() as u64)
    };
    match operation {
        Operation::KEYCTL_GET_KEYRING_ID => number(&|view| match third.get::<i32>() {
            0 => view.find(id, SEARCH).map(|key| key.serial),
            _ => view.find_or_make(id, SEARCH).map(|key| key.serial),
        }),
        Operation::KEYCTL_JOIN_SESSION_KEYRING => {
            let name = second.get::<Option<PathArg>>().map(|it| public(read_text(it, PAGE_ROOM)?));
            match name.transpose()? {
                Some(name) if name.is_empty() => Err(EINVAL),
                name => number(&|view| view.join(name.as_deref())),
            }
        }
        Operation::KEYCTL_UPDATE => {
            let bytes = read_payload(third.get(), fourth.get(), PAGE_ROOM)?;
            change(&|view| view.find(id, WRITE).and_then(|key| update(view, key.serial, &bytes)))
        }
        Operation::KEYCTL_REVOKE => change(&|view| revoke(view, id)),
        Operation::KEYCTL_INVALIDATE => change(&|view| {
            view.find(id, SEARCH).map(|key| _ = view.keys.by_serial.remove(&key.serial))
        }),
        Operation::KEYCTL_CHOWN => change(&|view| give(view, id, third.get(), fourth.get())),
        Operation::KEYCTL_SETPERM => change(&|view| set_permissions(view, id, third.get())),
        Operation::KEYCTL_SET_TIMEOUT => change(&|view| {
            let (key, seconds) = (view.find_or_make(id, SET_ATTRIBUTES)?, third.get::<u32>());
            let end = (seconds != 0).then(|| view.now + i64::from(seconds));
            view.key_mut(key.serial).map(|key| key.end = end)
        }),
        Operation::KEYCTL_DESCRIBE => answer(&|view| describe(view, id)),
        Operation::KEYCTL_READ => answer(&|view| read(view, id, third.0 != 0, fourth.get())),
        // No security module has given it a label.
        Operation::KEYCTL_GET_SECURITY => answer(&|view| view.find(id, VIEW).map(|_| vec![0])),
        Operation::KEYCTL_CLEAR => change(&|view| {
            let keyring = view.find_or_make(id, WRITE)?;
            view.links_mut(keyring.serial).map(Vec::clear)
        }),
        Operation::KEYCTL_LINK => change(&|view| {
            let (keyring, key) =
                (view.find_or_make(third.get(), WRITE)?, view.find_or_make(id, LINK)?);
            view.link(keyring.serial, key.serial)
        }),
        Operation::KEYCTL_UNLINK => change(&|view| {
            let (keyring, key) = (view.find(third.get(), WRITE)?, view.resolve(id, false)?);
            view.unlink(keyring.serial, key.serial)
        }),
        Operation::KEYCTL_MOVE => {
            change(&|view| move_key(view, id, [third.get(), fourth.get()], fifth.get()))
        }
        Operation::KEYCTL_RESTRICT_KEYRING => change(&|view| {
            let keyring = view.find(id, SET_ATTRIBUTES)?;
            restrict(view, keyring.serial, third.get(), fourth.get())
        }),
        Operation::KEYCTL_SEARCH => {
            let (kind, description) =
                (read_type(third.get())?, read_text(fourth.get(), PAGE_ROOM)?);
            number(&|view| {
                let (top, to) = (view.find(id, SEARCH)?, destination(view, fifth.get())?);
                let kind = KeyPayload::of_type(&kind).ok_or(ENOKEY)?.type_name();
                search(view, top, (kind, &description)).and_then(|key| deliver(view, key, to))
            })
        }
        Operation::KEYCTL_SET_REQKEY_KEYRING => number(&|view| choose_for_requests(view, id.0)),
        // No key is ever under construction, so nobody has or can take the authority over one.
        Operation::KEYCTL_ASSUME_AUTHORITY => match id.0 {
            ..0 => Err(EINVAL),
            0 => Ok(0),
            _ => Err(ENOKEY),
        },
        Operation::KEYCTL_INSTANTIATE
        | Operation::KEYCTL_INSTANTIATE_IOV
        | Operation::KEYCTL_NEGATE
        | Operation::KEYCTL_REJECT => Err(EPERM),
        Operation::KEYCTL_CAPABILITIES => report_capabilities(second.get(), third.get()),
        _ if operation.name().is_none() => Err(EOPNOTSUPP),
        _ => Err(unsupported(format_args!("keyctl {operation}"), EOPNOTSUPP)),
    }
}

fn revoke(view: &mut View<'_>, id: KeyId) -> Result<()> {
    let held = view.find(id, WRITE).or_else(|_| view.find(id, SET_ATTRIBUTES))?;
    let now = view.now;
    let key = view.key_mut(held.serial)?;
    (key.is_revoked, key.end) = (true, Some(now));
    key.payload.clear();
    Ok(())
}

/// `u32::MAX` leaves an id as it is.
fn give(view: &mut View<'_>, id: KeyId, uid: u32, gid: u32) -> Result<()> {
    let [uid, gid] = [uid, gid].map(|id| (id != u32::MAX).then_some(id));
    if (uid, gid) == (None, None) {
        return Ok(());
    }
    let serial = view.find_or_make(id, SET_ATTRIBUTES)?.serial;
    let old = view.key(serial)?;
    let is_privileged = uid.is_some_and(|uid| uid != old.uid)
        || gid.is_some_and(|gid| Some(gid) != old.gid && !view.who.is_in_group(gid));
    if is_privileged && !view.who.can(Capability::CAP_SYS_ADMIN) {
        return Err(EACCES);
    }
    view.key_mut(serial).map(|key| (key.uid, key.gid) = (uid.unwrap_or(key.uid), gid.or(key.gid)))
}

fn set_permissions(view: &mut View<'_>, id: KeyId, new: u32) -> Result<()> {
    if new & !u32::from_ne_bytes([ALL as u8; 4]) != 0 {
        return Err(EINVAL);
    }
    let serial = view.find_or_make(id, SET_ATTRIBUTES)?.serial;
    if view.key(serial)?.uid != view.who.uid.filesystem && !view.who.can(Capability::CAP_SYS_ADMIN)
    {
        return Err(EACCES);
    }
    view.key_mut(serial).map(|key| key.permissions = new)
}

fn describe(view: &mut View<'_>, id: KeyId) -> Result<Vec<u8>> {
    let serial = view.find(id, VIEW)?.serial;
    let key = view.key(serial)?;
    let (kind, uid, gid) =
        (key.payload.type_name(), key.uid as i32, key.gid.unwrap_or(OVERFLOW_GID) as i32);
    let fields = format!("{kind};{uid};{gid};{:08x};", key.permissions);
    Ok([fields.as_bytes(), &key.description, b"\0"].concat())
}

/// Whoever possesses a key may read it.
fn read(view: &mut View<'_>, id: KeyId, has_buffer: bool, room: usize) -> Result<Vec<u8>> {
    let held = view.resolve(id, false).or(Err(ENOKEY))?;
    if !held.is_possessed {
        view.check(held, READ)?;
    }
    let payload = &view.key(held.serial)?.payload;
    if matches!(payload, KeyPayload::Logon(_)) {
        return Err(EOPNOTSUPP);
    }
    view.validate(held.serial)?;
    let splits_a_link = matches!(payload, KeyPayload::Keyring(_)) && !room.is_multiple_of(4);
    if has_buffer && splits_a_link { Err(EINVAL) } else { Ok(payload.bytes().to_vec()) }
}

fn move_key(view: &mut View<'_>, id: KeyId, [from, to]: [KeyId; 2], flags: u32) -> Result<()> {
    const KEYCTL_MOVE_EXCL: u32 = 1;
    if flags & !KEYCTL_MOVE_EXCL != 0 {
        return Err(EINVAL);
    }
    let key = view.find_or_make(id, LINK)?.serial;
    let (from, to) = (view.find(from, WRITE)?.serial, view.find_or_make(to, WRITE)?.serial);
    if from == to {
        return Ok(());
    }
    if !view.links_mut(from)?.contains(&key) {
        return Err(ENOENT);
    }
    if flags != 0 && view.linked_as(to, view.key(key)?.name()).is_some() {
        return Err(EEXIST);
    }
    view.link(to, key).and_then(|()| view.unlink(from, key))
}

/// None of the types has restrictions of its own, so a keyring can only be closed altogether.
fn restrict(
    view: &mut View<'_>,
    keyring: i32,
    kind: Option<PathArg>,
    rule: Option<PathArg>,
) -> Result<()> {
    let kind = match (kind, rule) {
        (Some(kind), Some(rule)) => Some((read_type(kind)?, read_text(rule, PAGE_ROOM)?).0),
        (None, None) => None,
        _ => return Err(EINVAL),
    };
    view.links_mut(keyring)?;
    if let Some(kind) = kind {
        return Err(KeyPayload::of_type(&kind).map_or(ENOKEY, |_| ENOENT));
    }
    let was_restricted = core::mem::replace(&mut view.key_mut(keyring)?.is_restricted, true);
    if was_restricted { Err(EEXIST) } else { Ok(()) }
}

/// Returns the earlier choice.
fn choose_for_requests(view: &mut View<'_>, choice: i32) -> Result<i32> {
    const KEY_REQKEY_DEFL_REQUESTOR_KEYRING: i32 = 7;
    match choice {
        libc::KEY_REQKEY_DEFL_NO_CHANGE => return Ok(view.who.keyrings.for_requests),
        libc::KEY_REQKEY_DEFL_THREAD_KEYRING | libc::KEY_REQKEY_DEFL_PROCESS_KEYRING => {
            view.resolve(KeyId(-choice), true)?;
        }
        0..=libc::KEY_REQKEY_DEFL_USER_SESSION_KEYRING | KEY_REQKEY_DEFL_REQUESTOR_KEYRING => {}
        _ => return Err(EINVAL),
    }
    Ok(core::mem::replace(&mut view.who.keyrings.for_requests, choice))
}

/// The rest of the guest's buffer is cleared.
fn report_capabilities(to: GuestAddr, room: usize) -> Result<u64> {
    /// This operation, and those that invalidate, restrict and move.
    const SUPPORTED: [u8; 2] = [0x01 | 0x20 | 0x40 | 0x80, 0];
    const ZEROS: [u8; 256] = [0; _];
    pal::guest::write(to, &SUPPORTED[..room.min(SUPPORTED.len())])?;
    for start in (SUPPORTED.len()..room).step_by(ZEROS.len()) {
        pal::guest::write(to + start, &ZEROS[..ZEROS.len().min(room - start)])?;
    }
    Ok(SUPPORTED.len() as u64)
}
