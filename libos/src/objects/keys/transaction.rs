//! Carries out a call on the keys: drops those that are no longer used, keeps the quotas, and commits.

use alloc::collections::{BTreeMap, BTreeSet};
use core::cell::LazyCell;

use super::NOTE;
use super::view::View;
use crate::base::prelude::*;
use crate::base::registry::PID_MAX;
use crate::base::schema::{Key, KeyPayload, KeyTable, Keyrings};
use crate::objects::store::{Stored, Value, retry};
use crate::process::Task;

/// Linux's defaults in `kernel.keys`: how many keys and bytes a user and root may have, and for
/// how many seconds an expired or revoked key stays linked.
const QUOTA: [usize; 2] = [200, 20_000];
const ROOT_QUOTA: [usize; 2] = [1_000_000, 25_000_000];
const GRACE: i64 = 300;

impl Value for KeyTable {}

/// What `work` has changed counts even if it then fails, as with a keyring that a lookup has made.
pub(super) fn transact<T>(task: &Task, work: impl Fn(&mut View<'_>) -> Result<T>) -> Result<T> {
    let hold = |keyrings| {
        task.change_credentials(|own| {
            own.keyrings = keyrings;
            Ok(())
        })
    };
    retry(|| {
        let mut keys = Stored::<KeyTable>::open_or_default(task, NOTE.into())?;
        let (who, others) = (task.credentials().clone(), LazyCell::new(|| held_by_others(task)));
        let (old, now) = (who.keyrings, pal::time::clock::now(libc::CLOCK_REALTIME)?.seconds);
        let mut view = View { keys: &mut keys, who, now };
        collect(&mut view, || others.clone());
        let (before, result) = (usage(view.keys), work(&mut view));
        collect(&mut view, || others.clone());
        check_quotas(&before, &usage(view.keys))?;
        // Whoever sees a new keyring must see that it is held.
        hold(view.who.keyrings)?;
        keys.commit(task).inspect_err(|_| _ = hold(old)).and(result)
    })
}

fn serials(keyrings: Keyrings) -> [i32; 3] {
    [keyrings.thread, keyrings.process, keyrings.session]
}

/// The keyrings of the instance's other threads, and of the processes that are being forked.
fn held_by_others(task: &Task) -> Vec<i32> {
    let registry = task.registry();
    let unborn = registry.born_and_unborn().filter(|member| !member.host.is_some());
    let unborn: Vec<_> = unborn.map(|member| member.record.credentials.get().keyrings).collect();
    let of_thread = |tid| {
        let member = registry.process(tid).ok().filter(|_| tid != task.tid())?;
        let keyrings = task.credentials_of(&member, tid).keyrings;
        (keyrings != Keyrings::default() && !pal::process::remote::has_ended(member.host))
            .then_some(keyrings)
    };
    // A child may be forked while the threads are looked at, and its parent end.
    let of_threads: Vec<_> = (1..PID_MAX).filter_map(of_thread).collect();
    let late = registry.members().filter_map(|member| of_thread(member.pid));
    unborn.into_iter().chain(of_threads).chain(late).flat_map(serials).collect()
}

fn mark(keys: &KeyTable, mut waiting: Vec<i32>, used: &mut BTreeSet<i32>) {
    while let Some(serial) = waiting.pop() {
        if let Some(key) = keys.by_serial.get(&serial)
            && used.insert(serial)
        {
            waiting.extend(key.links());
        }
    }
}

/// Drops the keys that no thread and no user reaches. Other threads are asked only if need be.
fn collect(View { keys, who, now }: &mut View<'_>, held_by_others: impl FnOnce() -> Vec<i32>) {
    let is_kept = |key: &Key| key.end.is_none_or(|end| end.saturating_add(GRACE) > *now);
    let kept = keys.by_serial.iter().filter(|(_, key)| is_kept(key));
    let kept: BTreeSet<_> = kept.map(|(&serial, _)| serial).collect();
    for key in keys.by_serial.values_mut() {
        if let KeyPayload::Keyring(links) = &mut key.payload {
            links.retain(|serial| kept.contains(serial));
        }
    }
    let of_users = keys.of_users.values().flatten().copied().filter(|it| kept.contains(it));
    let mut used = BTreeSet::new();
    mark(keys, of_users.chain(serials(who.keyrings)).collect(), &mut used);
    if used.len() < keys.by_serial.len() {
        mark(keys, held_by_others(), &mut used);
        keys.by_serial.retain(|serial, _| used.contains(serial));
    }
}

/// How many keys and bytes each user has.
fn usage(keys: &KeyTable) -> BTreeMap<u32, [usize; 2]> {
    let mut usage = BTreeMap::<_, [usize; 2]>::new();
    for key in keys.by_serial.values() {
        let [count, bytes] = usage.entry(key.uid).or_default();
        *count += 1;
        *bytes += key.description.len() + 1 + key.payload.bytes().len();
    }
    usage
}

fn check_quotas(
    before: &BTreeMap<u32, [usize; 2]>,
    after: &BTreeMap<u32, [usize; 2]>,
) -> Result<()> {
    let exceeds = |(uid, used): (&u32, &[usize; 2])| {
        let quota = if *uid == 0 { ROOT_QUOTA } else { QUOTA };
        let before = before.get(uid).copied().unwrap_or_default();
        (0..2).any(|at| used[at] > quota[at].max(before[at]))
    };
    if after.iter().any(exceeds) { Err(EDQUOT) } else { Ok(()) }
}
