//! Python's `list.append` and `dict.update`, and their like. MiniJinja's values cannot change, so in
//! a template that calls such a method, each literal and each value that is `set` becomes one that can.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::{edits, failure};

pub(super) const FUNCTION: &str = "_mutable";

const METHODS: [&str; 10] = [
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "clear",
    "sort",
    "reverse",
    "update",
    "setdefault",
];

/// The words after which a bracket starts a list, and not an index.
const KEYWORDS: [&str; 8] = ["in", "and", "or", "not", "if", "elif", "else", "do"];

/// How many items cost one step.
const ITEMS_PER_STEP: usize = 16;

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

/// In the order of insertion.
#[derive(Debug)]
struct Dict(Mutex<Vec<(Value, Value)>>);

fn lock<T>(items: &Mutex<T>) -> MutexGuard<'_, T> {
    items.lock().unwrap_or_else(PoisonError::into_inner)
}

fn charge(state: &State<'_, '_>, items: usize) -> Result<(), Error> {
    state.consume_fuel((items / ITEMS_PER_STEP) as u64)
}

/// The items of anything iterable, each paid for as a step.
fn items_of(state: &State<'_, '_>, value: &Value) -> Result<Vec<Value>, Error> {
    value.try_iter()?.map(|item| state.consume_fuel(1).map(|()| item)).collect()
}

/// Those of a dict, or of a list of pairs.
pub(super) fn pairs_of(state: &State<'_, '_>, value: &Value) -> Result<Vec<(Value, Value)>, Error> {
    let pair = |item: Value| match value.kind() {
        ValueKind::Map => value.get_item(&item).map(|found| (item, found)),
        _ if item.len() == Some(2) => Ok((item.get_item_by_index(0)?, item.get_item_by_index(1)?)),
        _ => Err(failure(format!("{item} is not a pair of a key and a value"))),
    };
    items_of(state, value)?.into_iter().map(pair).collect()
}

/// A list or dict that can change. Any other value comes back as it is.
pub(super) fn convert(
    state: &State<'_, '_>,
    value: Value,
    is_literal: Option<bool>,
) -> Result<Value, Error> {
    Ok(match value.kind() {
        _ if value.is_tuple() || value.downcast_object_ref::<List>().is_some() => value,
        ValueKind::Seq | ValueKind::Iterable => {
            Value::from_object(List(items_of(state, &value)?.into()))
        }
        // A namespace or a macro is a map too, and must stay what it is.
        ValueKind::Map if is_literal.is_some() => {
            Value::from_object(Dict(pairs_of(state, &value)?.into()))
        }
        _ => value,
    })
}

/// Refuses to put a value into a list or dict that it holds itself, since that has no end.
fn check_not_within<T: 'static>(
    state: &State<'_, '_>,
    value: &Value,
    this: &T,
) -> Result<(), Error> {
    if value.downcast_object_ref::<T>().is_some_and(|it| std::ptr::eq(it, this)) {
        return Err(failure("a list or dict cannot hold itself".into()));
    }
    let mut inner = match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => items_of(state, value)?,
        ValueKind::Map => {
            pairs_of(state, value)?.into_iter().flat_map(<[Value; 2]>::from).collect()
        }
        _ => Vec::new(),
    };
    inner.drain(..).try_for_each(|item| check_not_within(state, &item, this))
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lock(&self.0).get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let len = lock(&self.0).len();
        let place = |index: i64| if index < 0 { index.saturating_add(len as i64) } else { index };
        let (at, added) = match (method, args) {
            ("append", [item]) => (len, vec![item.clone()]),
            ("extend", [items]) => (len, items_of(state, items)?),
            ("insert", [index, item]) => {
                (place(index.clone().try_into()?).clamp(0, len as i64) as usize, vec![item.clone()])
            }
            ("pop", _) => {
                let (index,): (Option<i64>,) = from_args(args)?;
                let at = usize::try_from(place(index.unwrap_or(-1))).ok().filter(|&at| at < len);
                let at = at.ok_or_else(|| failure("the list has no such item to pop".into()))?;
                return charge(state, len - at).map(|()| lock(&self.0).remove(at));
            }
            ("remove" | "clear" | "sort" | "reverse", _) => {
                let new = rearranged(state, method, Value::from(lock(&self.0).clone()), args)?;
                *lock(&self.0) = new;
                return Ok(().into());
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        if added.iter().any(Value::is_undefined) {
            return Err(ErrorKind::UndefinedError.into());
        }
        added.iter().try_for_each(|item| check_not_within(state, item, &**self))?;
        charge(state, len - at)?;
        lock(&self.0).splice(at..at, added);
        Ok(().into())
    }
}

fn rearranged(
    state: &mut State<'_, '_>,
    method: &str,
    list: Value,
    args: &[Value],
) -> Result<Vec<Value>, Error> {
    let mut items = items_of(state, &list)?;
    match (method, args) {
        ("clear", []) => items.clear(),
        ("reverse", []) => items.reverse(),
        ("sort", []) => items.sort(),
        ("remove", [item]) => match items.iter().position(|it| it == item) {
            Some(at) => drop(items.remove(at)),
            None => return Err(failure(format!("the list does not hold {item}"))),
        },
        _ => return Err(failure(format!("list.{method} does not take these arguments"))),
    }
    Ok(items)
}

impl Dict {
    /// No lock is held while keys are compared, since a key may be this very dict.
    fn position(&self, key: &Value) -> Option<usize> {
        let keys = (0..).map_while(|at| Some(lock(&self.0).get(at)?.0.clone()));
        keys.into_iter().position(|known| known == *key)
    }

    fn set(&self, state: &State<'_, '_>, key: Value, value: Value) -> Result<(), Error> {
        charge(state, lock(&self.0).len())?;
        [&key, &value].into_iter().try_for_each(|item| check_not_within(state, item, self))?;
        match self.position(&key) {
            Some(at) => lock(&self.0)[at].1 = value,
            None => lock(&self.0).push((key, value)),
        }
        Ok(())
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.position(key).map(|at| lock(&self.0)[at].1.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).iter().map(|(key, _)| key.clone()).collect())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        match (method, args) {
            ("update", sources) => {
                for source in sources {
                    let mut pairs = pairs_of(state, source)?.into_iter();
                    pairs.try_for_each(|(key, value)| self.set(state, key, value))?;
                }
            }
            ("setdefault", [key, default @ ..]) if default.len() < 2 => {
                let value = self.get_value(key).or(default.first().cloned()).unwrap_or(().into());
                return self.set(state, key.clone(), value.clone()).map(|()| value);
            }
            ("pop", [key, default @ ..]) if default.len() < 2 => {
                let found = self.position(key).map(|at| lock(&self.0).remove(at).1);
                let missing = || failure(format!("the dict has no key {key}"));
                return found.or(default.first().cloned()).ok_or_else(missing);
            }
            ("clear", []) => lock(&self.0).clear(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(().into())
    }
}

/// `template` with `_mutable(..)` around each literal and each value of `set`, if it needs that.
pub(super) fn rewrite(environment: &Environment<'_>, template: &str) -> String {
    let tokens = || tokenize(template, false, environment.syntax().clone()).map_while(Result::ok);
    let (mut found, mut closers, mut is_needed) = (Vec::new(), Vec::new(), false);
    let (mut previous, mut previous_end) = (Token::BlockEnd, 0);
    let (mut is_in_set, mut has_value) = (false, false);
    for (token, span) in tokens() {
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let follows_value = match previous {
            Token::Ident(word) => !KEYWORDS.contains(&word),
            Token::Str(_) | Token::String(_) => true,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => true,
            _ => false,
        };
        match (&previous, &token) {
            (Token::Dot, Token::Ident(name)) => is_needed |= METHODS.contains(name),
            (Token::BlockStart, Token::Ident("set")) => is_in_set = true,
            (_, Token::Assign) if is_in_set && closers.is_empty() => {
                found.push((start, 1, "=_mutable(("));
                has_value = true;
            }
            (_, Token::BlockEnd) => {
                found.extend(has_value.then_some((previous_end, 0, "))")));
                (is_in_set, has_value) = (false, false);
            }
            (_, Token::BracketOpen) if follows_value => closers.push(None),
            (_, Token::ParenOpen) => closers.push(None),
            (_, Token::BracketOpen) => {
                found.push((start, 1, " _mutable(["));
                closers.push(Some("])"));
            }
            (_, Token::BraceOpen) => {
                found.push((start, 1, " _mutable({"));
                closers.push(Some("},true)"));
            }
            (_, Token::ParenClose | Token::BracketClose | Token::BraceClose) => {
                found.extend(closers.pop().flatten().map(|closer| (start, 1, closer)));
            }
            _ => {}
        }
        (previous, previous_end) = (token, end);
    }
    let is_sound = || environment.template_from_str(template).is_ok();
    if is_needed && is_sound() { edits::apply(template, found) } else { template.into() }
}

/// A part of a rewritten template, much as its author wrote it.
pub(super) fn as_written(code: &str) -> String {
    code.replace(" _mutable(", "(").replace("_mutable(", "(").replace("},true)", "})")
}
