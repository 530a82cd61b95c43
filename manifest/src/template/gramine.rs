//! The template names `gramine` and `ldd`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, Rest, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::path::PathValue;
use super::{failure, host};
use crate::path::quote;
use crate::runtime;

#[derive(Debug)]
pub(super) struct Gramine;

impl Object for Gramine {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let directory = || runtime::directory().map_err(failure);
        let value = match key.as_str()? {
            "pkglibdir" => directory().map(PathValue::value),
            "libos" => directory().map(|path| PathValue::value(path.join(runtime::LIBOS))),
            "runtimedir" => libc_directory("glibc").map(|path| {
                let mut path = PathValue::new(path);
                path.function = Some(runtimedir);
                Value::from_object(path)
            }),
            _ => return None,
        };
        Some(value.unwrap_or_else(Value::from))
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        if method == "runtimedir" { runtimedir(args) } else { Err(ErrorKind::UnknownMethod.into()) }
    }
}

/// `gramine.runtimedir(libc='glibc')`.
fn runtimedir(args: &[Value]) -> Result<Value, Error> {
    let (libc, named): (Option<&str>, Kwargs) = from_args(args)?;
    let libc = libc.or(named.get("libc")?).unwrap_or("glibc");
    named.assert_all_used()?;
    libc_directory(libc).map(PathValue::value)
}

fn libc_directory(libc: &str) -> Result<PathBuf, Error> {
    if !["glibc", "musl"].contains(&libc) {
        return Err(failure(format!("the C library is glibc or musl, not {}", quote(libc))));
    }
    let directory = runtime::directory().map_err(failure)?.join("runtime").join(libc);
    if !directory.is_dir() {
        return Err(failure(format!("{libc} is not installed on this host")));
    }
    Ok(directory)
}

/// The libraries that the host's loader finds for these programs, sorted.
pub(super) fn ldd(state: &mut State<'_, '_>, programs: Rest<String>) -> Result<Value, Error> {
    let mut libraries = BTreeSet::new();
    for program in programs.iter() {
        let mut command = Command::new("ldd");
        let output = host::run(state, command.env("LC_ALL", "C").args(["--", program]))?;
        if String::from_utf8_lossy(&output.stderr).contains("not a dynamic executable") {
            continue;
        }
        for line in host::stdout("ldd", output)?.lines() {
            let path = line.split_once(" => ").and_then(|(_, rest)| rest.rsplit_once(" (0x"));
            libraries.extend(path.map(|(path, _)| path.to_owned()).filter(|p| p.starts_with('/')));
        }
    }
    Ok(libraries.into_iter().collect())
}
