//! The keys as one thread sees them: who may do what, the special keyrings, and links.

use sedge_pal::guest::Sink;
use zerocopy::IntoBytes;

use crate::base::credentials::Credentials;
use crate::base::prelude::*;
use crate::base::schema::{Key, KeyPayload, KeyTable};

constants! {
    /// A serial number, or one of the caller's keyrings.
    KeyId: i32 {
        KEY_SPEC_THREAD_KEYRING, KEY_SPEC_PROCESS_KEYRING, KEY_SPEC_SESSION_KEYRING,
        KEY_SPEC_USER_KEYRING, KEY_SPEC_USER_SESSION_KEYRING, KEY_SPEC_GROUP_KEYRING,
        KEY_SPEC_REQKEY_AUTH_KEY, KEY_SPEC_REQUESTOR_KEYRING,
    }
}

/// The rights, of which a key has one byte each for its possessor, user, group and others.
pub(super) const VIEW: u32 = 1;
pub(super) const READ: u32 = 2;
pub(super) const WRITE: u32 = 4;
pub(super) const SEARCH: u32 = 8;
pub(super) const LINK: u32 = 0x10;
pub(super) const SET_ATTRIBUTES: u32 = 0x20;
pub(super) const ALL: u32 = 0x3f;

pub(super) const fn permissions(possessor: u32, user: u32) -> u32 {
    possessor << 24 | user << 16
}

impl KeyPayload {
    /// An empty one of the type that has this name.
    pub(super) fn of_type(name: &[u8]) -> Option<Self> {
        let all = [Self::Keyring(Vec::new()), Self::User(Vec::new()), Self::Logon(Vec::new())];
        all.into_iter().find(|payload| payload.type_name().as_bytes() == name)
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Keyring(_) => "keyring",
            Self::User(_) => "user",
            Self::Logon(_) => "logon",
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Keyring(links) => links.as_bytes(),
            Self::User(bytes) | Self::Logon(bytes) => bytes,
        }
    }

    pub(super) fn clear(&mut self) {
        match self {
            Self::Keyring(links) => links.clear(),
            Self::User(bytes) | Self::Logon(bytes) => bytes.clear(),
        }
    }
}

impl Key {
    pub(super) fn is_keyring(&self) -> bool {
        matches!(self.payload, KeyPayload::Keyring(_))
    }

    pub(super) fn links(&self) -> &[i32] {
        if let KeyPayload::Keyring(links) = &self.payload { links } else { &[] }
    }

    /// What a search looks for, and what is unique in a keyring.
    pub(super) fn name(&self) -> Name<'_> {
        (self.payload.type_name(), &self.description)
    }
}

/// A key's type and description.
pub(super) type Name<'a> = (&'a str, &'a [u8]);

/// A key, and whether it was reached from the caller's own keyrings.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub serial: i32,
    pub is_possessed: bool,
}

pub(super) struct View<'a> {
    pub keys: &'a mut KeyTable,
    /// A change of its keyrings is committed together with the keys.
    pub who: Credentials,
    pub now: i64,
}

impl View<'_> {
    pub fn key(&self, serial: i32) -> Result<&Key> {
        self.keys.by_serial.get(&serial).ok_or(ENOKEY)
    }

    pub fn key_mut(&mut self, serial: i32) -> Result<&mut Key> {
        self.keys.by_serial.get_mut(&serial).ok_or(ENOKEY)
    }

    pub fn links_mut(&mut self, keyring: i32) -> Result<&mut Vec<i32>> {
        match &mut self.key_mut(keyring)?.payload {
            KeyPayload::Keyring(links) => Ok(links),
            _ => Err(ENOTDIR),
        }
    }

    /// Linux's `key_validate`.
    pub fn validate(&self, serial: i32) -> Result<()> {
        match self.key(serial)? {
            key if key.is_revoked => Err(EKEYREVOKED),
            key if key.end.is_some_and(|end| end <= self.now) => Err(EKEYEXPIRED),
            _ => Ok(()),
        }
    }

    /// Linux's `key_task_permission`. No capability overrides it.
    pub fn check(&self, Held { serial, is_possessed }: Held, right: u32) -> Result<()> {
        let Key { uid, gid, permissions, .. } = *self.key(serial)?;
        let [other, group, user, possessor] = permissions.to_le_bytes().map(u32::from);
        let own = match gid {
            _ if uid == self.who.uid.filesystem => user,
            Some(gid) if group != 0 && self.who.is_in_group(gid) => group,
            _ => other,
        };
        let granted = own | if is_possessed { possessor } else { 0 };
        if granted & right == right { Ok(()) } else { Err(EACCES) }
    }

    pub fn insert(
        &mut self,
        (description, payload): (&[u8], KeyPayload),
        (uid, gid): (u32, Option<u32>),
        permissions: u32,
    ) -> Result<i32> {
        const FIRST_SERIAL: i32 = 3;
        let mut serial = 0;
        while serial < FIRST_SERIAL || self.key(serial).is_ok() {
            pal::system::random(Sink::own(serial.as_mut_bytes()), libc::GRND_INSECURE)?;
        }
        let (description, end, is_revoked, is_restricted) =
            (description.into(), None, false, false);
        let key =
            Key { description, payload, uid, gid, permissions, end, is_revoked, is_restricted };
        self.keys.by_serial.insert(serial, key);
        Ok(serial)
    }

    /// One for the caller's credentials to hold.
    fn new_keyring(&mut self, description: &[u8], for_user: u32) -> Result<i32> {
        let (owners, empty) =
            ((self.who.uid.real, Some(self.who.gid.real)), KeyPayload::Keyring(Vec::new()));
        self.insert((description, empty), owners, permissions(ALL, for_user))
    }

    /// The keyring and the session keyring of the caller's real user, which are made on first use.
    fn user_keyrings(&mut self) -> Result<[i32; 2]> {
        let uid = self.who.uid.real;
        let [own, session] = self.keys.of_users.get(&uid).copied().unwrap_or_default();
        let mut ensure = |serial, prefix: &str, links| match self.key(serial) {
            Ok(_) => Ok(serial),
            Err(_) => self.insert(
                (format!("{prefix}.{uid}").as_bytes(), KeyPayload::Keyring(links)),
                (uid, None),
                permissions(ALL & !SET_ATTRIBUTES, ALL),
            ),
        };
        let own = ensure(own, "_uid", Vec::new())?;
        let both = [own, ensure(session, "_uid_ses", vec![own])?];
        self.keys.of_users.insert(uid, both);
        Ok(both)
    }

    /// `KEYCTL_JOIN_SESSION_KEYRING`. It gives 0 if the caller has joined that keyring already.
    pub fn join(&mut self, name: Option<&[u8]>) -> Result<i32> {
        let is_it = |&(&serial, key): &(&i32, &Key)| {
            Some(key.name()) == name.map(|name| ("keyring", name))
                && !key.is_revoked
                && self.check(Held { serial, is_possessed: false }, SEARCH).is_ok()
        };
        let found = self.keys.by_serial.iter().find(is_it).map(|(&serial, _)| serial);
        self.who.keyrings.session = match (found, name) {
            (Some(serial), _) if serial == self.who.keyrings.session => return Ok(0),
            (Some(serial), _) => serial,
            (None, Some(name)) => self.new_keyring(name, VIEW | READ | LINK)?,
            (None, None) => self.new_keyring(b"_ses", VIEW | READ)?,
        };
        Ok(self.who.keyrings.session)
    }

    /// The key that `id` stands for, whatever its state. `makes` gives the caller a keyring that it lacks.
    pub fn resolve(&mut self, id: KeyId, makes: bool) -> Result<Held> {
        let own = self.who.keyrings;
        let has_users_session = self.keys.of_users.values().any(|&[_, it]| it == own.session);
        let serial = match id {
            KeyId::KEY_SPEC_THREAD_KEYRING if own.thread == 0 && makes => {
                self.new_keyring(b"_tid", VIEW).inspect(|&new| self.who.keyrings.thread = new)?
            }
            KeyId::KEY_SPEC_PROCESS_KEYRING if own.process == 0 && makes => {
                self.new_keyring(b"_pid", VIEW).inspect(|&new| self.who.keyrings.process = new)?
            }
            KeyId::KEY_SPEC_SESSION_KEYRING if (own.session == 0 || has_users_session) && makes => {
                self.join(None)?
            }
            KeyId::KEY_SPEC_SESSION_KEYRING if own.session == 0 => {
                self.user_keyrings().inspect(|&[_, it]| self.who.keyrings.session = it)?[1]
            }
            KeyId::KEY_SPEC_THREAD_KEYRING => own.thread,
            KeyId::KEY_SPEC_PROCESS_KEYRING => own.process,
            KeyId::KEY_SPEC_SESSION_KEYRING => own.session,
            KeyId::KEY_SPEC_USER_KEYRING => self.user_keyrings()?[0],
            KeyId::KEY_SPEC_USER_SESSION_KEYRING => self.user_keyrings()?[1],
            KeyId::KEY_SPEC_REQKEY_AUTH_KEY | KeyId::KEY_SPEC_REQUESTOR_KEYRING => {
                return Err(ENOKEY);
            }
            KeyId(..1) => return Err(EINVAL),
            KeyId(serial) => serial,
        };
        self.key(serial)?;
        Ok(Held { serial, is_possessed: id.0 < 0 || self.possesses(serial) })
    }

    fn usable(&mut self, id: KeyId, makes: bool, right: u32) -> Result<Held> {
        let held = self.resolve(id, makes)?;
        self.validate(held.serial).and_then(|()| self.check(held, right)).map(|()| held)
    }

    /// Linux's `lookup_user_key`.
    pub fn find(&mut self, id: KeyId, right: u32) -> Result<Held> {
        self.usable(id, false, right)
    }

    pub fn find_or_make(&mut self, id: KeyId, right: u32) -> Result<Held> {
        self.usable(id, true, right)
    }

    /// The key of this name that `keyring` itself holds.
    pub fn linked_as(&self, keyring: i32, name: Name<'_>) -> Option<i32> {
        let mut links = self.key(keyring).ok()?.links().iter().copied();
        links.find(|&serial| self.key(serial).is_ok_and(|key| key.name() == name))
    }

    /// The key takes the place of any other of its name.
    pub fn link(&mut self, keyring: i32, serial: i32) -> Result<()> {
        self.links_mut(keyring)?;
        if self.key(keyring)?.is_restricted {
            return Err(EPERM);
        }
        self.check_nesting(keyring, serial)?;
        let displaced = self.linked_as(keyring, self.key(serial)?.name());
        let links = self.links_mut(keyring)?;
        links.retain(|&other| Some(other) != displaced);
        links.push(serial);
        Ok(())
    }

    pub fn unlink(&mut self, keyring: i32, serial: i32) -> Result<()> {
        self.links_mut(keyring)?.extract_if(.., |it| *it == serial).next().map(drop).ok_or(ENOENT)
    }

    /// The keyrings that a search starts from, in its order. One that the caller lacks is 0.
    pub fn own_keyrings(&self) -> [i32; 3] {
        let own = self.who.keyrings;
        let of_user = self.keys.of_users.get(&self.who.uid.real).map_or(0, |&[_, it]| it);
        [own.thread, own.process, if own.session == 0 { of_user } else { own.session }]
    }

    /// The keyrings at and below `top` that `enters` lets a walk into, by their depth. There is one
    /// level more than a search looks at.
    pub fn levels(&self, top: i32, enters: impl Fn(i32) -> bool) -> Vec<Vec<i32>> {
        let mut levels = vec![vec![top]];
        while let Some(last) = levels.last().filter(|_| levels.len() <= Self::LEVELS) {
            let below = last.iter().filter_map(|&it| self.key(it).ok()).flat_map(Key::links);
            let is_entered = |&it: &i32| self.key(it).is_ok_and(Key::is_keyring) && enters(it);
            let mut next: Vec<_> = below.copied().filter(is_entered).collect();
            next.sort_unstable();
            next.dedup();
            levels.push(next);
        }
        levels
    }

    /// How many levels of keyrings a search looks at.
    pub const LEVELS: usize = 7;

    fn check_nesting(&self, keyring: i32, serial: i32) -> Result<()> {
        match &self.levels(serial, |_| true)[..] {
            levels if levels.iter().flatten().any(|&it| it == keyring) => Err(EDEADLK),
            [.., deepest] if !deepest.is_empty() => Err(ELOOP),
            _ => Ok(()),
        }
    }

    /// Whether a search from the caller's keyrings would reach it, were it in order.
    fn possesses(&self, serial: i32) -> bool {
        let may_search = |serial| self.check(Held { serial, is_possessed: true }, SEARCH).is_ok();
        let mut tops = self.own_keyrings().into_iter().filter(|&top| may_search(top));
        may_search(serial) && tops.any(|top| self.reached(top, true).contains(&serial))
    }

    /// The keys that a search from `top` looks at, in its order.
    pub fn reached(&self, top: i32, is_possessed: bool) -> Vec<i32> {
        let enters = |serial| self.check(Held { serial, is_possessed }, SEARCH).is_ok();
        let keyrings = self.levels(top, enters).into_iter().take(Self::LEVELS).flatten();
        let links = keyrings.filter_map(|it| self.key(it).ok()).flat_map(Key::links);
        [top].into_iter().chain(links.copied()).collect()
    }
}
