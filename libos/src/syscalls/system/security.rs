//! The calls about security modules. A guest meets only the one that checks capabilities, which has
//! no attributes.

use crate::base::prelude::*;
use crate::process::Task;

syscalls! { System:
    lsm_list_modules(ids: GuestAddr, size: InOut<u32>, flags: u32);
    lsm_get_self_attr(attribute: Attribute, contexts: Option<In<Context>>, size: Option<InOut<u32>>, flags: Flags);
    lsm_set_self_attr(attribute: Attribute, context: In<Context>, size: u32, flags: u32);
}

constants! {
    Attribute: u32 {
        LSM_ATTR_UNDEF = 0, LSM_ATTR_CURRENT = 100, LSM_ATTR_EXEC = 101, LSM_ATTR_FSCREATE = 102,
        LSM_ATTR_KEYCREATE = 103, LSM_ATTR_PREV = 104, LSM_ATTR_SOCKCREATE = 105,
    }
}
flags! { Flags: u32 { LSM_FLAG_SINGLE = 1 } }

abi_struct! {
    /// Linux's `struct lsm_ctx`, which `ctx_len` bytes follow.
    Context { id: u64, flags: u64, len: u64, ctx_len: u64 }
}

const LSM_ID_CAPABILITY: u64 = 100;

fn lsm_list_modules(_: &Task, to: GuestAddr, size: InOut<u32>, flags: u32) -> Result<usize> {
    const MODULES: [u64; 1] = [LSM_ID_CAPABILITY];
    let (room, needed) =
        (if flags == 0 { size.read()? } else { return Err(EINVAL) }, size_of_val(&MODULES) as u32);
    size.write(&needed)?;
    if room < needed { Err(E2BIG) } else { Out::new(to).write(&MODULES).map(|()| MODULES.len()) }
}

fn lsm_get_self_attr(
    _: &Task,
    attribute: Attribute,
    contexts: Option<In<Context>>,
    size: Option<InOut<u32>>,
    flags: Flags,
) -> Result<()> {
    let size = size.filter(|_| attribute != Attribute::LSM_ATTR_UNDEF).ok_or(EINVAL)?;
    size.read()?;
    if !flags.known()?.is_empty() && contexts.ok_or(EINVAL)?.read()?.id == 0 {
        return Err(EINVAL);
    }
    size.write(&0).and(Err(EOPNOTSUPP))
}

fn lsm_set_self_attr(
    _: &Task,
    _: Attribute,
    context: In<Context>,
    size: u32,
    flags: u32,
) -> Result<()> {
    const HEAD: u64 = size_of::<Context>() as u64;
    if flags != 0 || u64::from(size) < HEAD {
        return Err(EINVAL);
    } else if u64::from(size) > pal::memory::PAGE {
        return Err(E2BIG);
    }
    pal::guest::read(context.0, &mut vec![0; size as usize])?;
    let Context { len, ctx_len, .. } = context.read()?;
    let is_whole = len <= size.into() && ctx_len.checked_add(HEAD).is_some_and(|it| it <= len);
    Err(if is_whole { EOPNOTSUPP } else { EINVAL })
}
