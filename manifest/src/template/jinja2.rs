//! The filters and methods that Jinja2 has from Python, and that MiniJinja lacks or does otherwise.

use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{failure, mutable};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

pub(super) fn add_to(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(method);
    environment.add_filter("int", int);
    environment.add_filter("float", float);
    environment.add_filter("urlencode", urlencode);
}

/// Python reads a number between blanks, and with `_` between its digits.
fn as_number(value: &Value) -> Value {
    let is_grouped = |text: &str| text.split('_').all(|group| !group.is_empty());
    match value.as_str().map(str::trim) {
        Some(text) if is_grouped(text) => text.replace('_', "").into(),
        _ => value.clone(),
    }
}

/// What is no number gives the default, which is 0.
fn int(
    state: &State<'_, '_>,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    named: Kwargs,
) -> Result<Value, Error> {
    let default = default.or(named.get("default")?).unwrap_or(0.into());
    let is_endless = |text: &str| text.trim().parse::<f64>().is_ok_and(|it| !it.is_finite());
    let value = if value.as_str().is_some_and(is_endless) { "".into() } else { as_number(value) };
    filters::int(state, &value, Some(default), base, named)
}

fn float(
    state: &State<'_, '_>,
    value: &Value,
    default: Option<Value>,
    named: Kwargs,
) -> Result<Value, Error> {
    let default = default.or(named.get("default")?).unwrap_or(0.0.into());
    filters::float(state, &as_number(value), Some(default), named)
}

/// Text as the path of a URL, and a dict or a list of pairs as its query.
fn urlencode(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    let encode = |value: &Value, set| match value.is_undefined() {
        true => Err(Error::from(ErrorKind::UndefinedError)),
        false => Ok(utf8_percent_encode(&value.to_string(), set).to_string()),
    };
    if !matches!(value.kind(), ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) {
        return encode(value, ESCAPED_IN_PATH);
    }
    let pairs = mutable::pairs_of(state, value)?.into_iter().map(|(key, value)| {
        let pair = format!("{}={}", encode(&key, ESCAPED)?, encode(&value, ESCAPED)?);
        state.consume_fuel(pair.len() as u64 / 64).map(|()| pair.replace("%20", "+"))
    });
    Ok(pairs.collect::<Result<Vec<_>, Error>>()?.join("&"))
}

fn method(
    state: &mut State<'_, '_>,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let one = || from_args(args).map(|(text,): (&str,)| text);
    let separator = || match one()? {
        "" => Err(failure("the separator is empty".into())),
        separator => Ok(separator),
    };
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from).to_vec()));
    Ok(match (value.as_str(), name) {
        (Some(text), "removeprefix") => text.strip_prefix(one()?).unwrap_or(text).into(),
        (Some(text), "removesuffix") => text.strip_suffix(one()?).unwrap_or(text).into(),
        (Some(text), "partition") => {
            let by = separator()?;
            triple(text.split_once(by).map_or([text, "", ""], |(head, tail)| [head, by, tail]))
        }
        (Some(text), "rpartition") => {
            let by = separator()?;
            triple(text.rsplit_once(by).map_or(["", "", text], |(head, tail)| [head, by, tail]))
        }
        (Some(text), "split" | "rsplit") => split(state, text, name == "rsplit", args)?,
        (Some(text), "zfill") => {
            let (width,): (i64,) = from_args(args)?;
            let zeros = usize::try_from(width).unwrap_or(0).saturating_sub(text.chars().count());
            state.consume_fuel(zeros as u64 / 64)?;
            let (sign, rest) = text.split_at(text.starts_with(['+', '-']).into());
            [sign, &"0".repeat(zeros), rest].concat().into()
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (item,): (&Value,) = from_args(args)?;
            let found = value.try_iter()?.position(|it| it == *item);
            found.ok_or_else(|| failure(format!("the list does not hold {item}")))?.into()
        }
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args),
    })
}

/// `split(sep=None, maxsplit=-1)`, or the same from the end.
fn split(
    state: &State<'_, '_>,
    text: &str,
    from_end: bool,
    args: &[Value],
) -> Result<Value, Error> {
    let (by, most, named): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
    let (by, most) = (by.or(named.get("sep")?), most.or(named.get("maxsplit")?));
    named.assert_all_used()?;
    if by == Some("") {
        return Err(failure("the separator is empty".into()));
    }
    let most = most.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let (mut parts, mut rest) = (Vec::new(), text);
    loop {
        state.consume_fuel(1)?;
        if by.is_none() {
            rest = if from_end { rest.trim_end() } else { rest.trim_start() };
        }
        let cut = match (by, from_end) {
            _ if parts.len() == most => None,
            (Some(by), false) => rest.split_once(by),
            (None, false) => rest.split_once(char::is_whitespace),
            (Some(by), true) => rest.rsplit_once(by).map(|(rest, part)| (part, rest)),
            (None, true) => rest.rsplit_once(char::is_whitespace).map(|(rest, part)| (part, rest)),
        };
        let Some((part, after)) = cut else { break };
        parts.push(part);
        rest = after;
    }
    parts.extend(Some(rest).filter(|rest| by.is_some() || !rest.is_empty()));
    if from_end {
        parts.reverse();
    }
    Ok(parts.into_iter().map(Value::from).collect())
}
