//! The template name `python`: facts about the host's Python, asked for on first use.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use minijinja::value::{Kwargs, Object, ObjectRepr, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use serde_json::Value as Json;

use super::path::PathValue;
use super::{failure, host};
use crate::path::quote;

const PRINT_FACTS: &str = "
import json, sys, sysconfig
version = dict(zip(('major', 'minor', 'micro', 'releaselevel', 'serial'), sys.implementation.version))
print(json.dumps({
    'paths': sysconfig.get_paths(),
    'config': sysconfig.get_config_vars(),
    'implementation': dict(vars(sys.implementation), version=version),
}, default=str))
";

const PRINT_SYS_PATH: &str = r"import sys; sys.stdout.write('\0'.join(sys.path))";

/// Where Debian's packages put their modules.
const DISTLIB: &str = "/usr/lib/python3/dist-packages";

#[derive(Debug, Default)]
pub(super) struct Python(OnceLock<Result<Json, String>>);

impl Python {
    fn facts(&self) -> Result<&Json, Error> {
        let facts = self.0.get_or_init(|| ask().map_err(|e| e.detail().unwrap_or("").to_owned()));
        facts.as_ref().map_err(|detail| failure(detail.clone()))
    }

    fn path(&self, name: &str) -> Result<&str, Error> {
        let path = self.facts()?["paths"][name].as_str();
        path.ok_or_else(|| failure(format!("Python has no path named {}", quote(name))))
    }
}

/// Gramine's tools run on the system's Python, so that comes before the one in `PATH`.
fn ask() -> Result<Json, Error> {
    let system = Path::new("/usr/bin/python3");
    let default = if system.exists() { system.into() } else { "python3".into() };
    let python = std::env::var_os("SEDGE_PYTHON").unwrap_or(default);
    let output = host::output(Command::new(&python).args(["-I", "-c", PRINT_FACTS]))?;
    serde_json::from_str(&host::stdout(&quote(&python), output)?)
        .map_err(|_| failure(format!("{} does not answer as Python 3 does", quote(&python))))
}

fn to_value(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(value) => (*value).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_value).collect(),
        Json::Object(map) => Value::from_pairs(map.iter().map(|(k, v)| (k.as_str(), to_value(v)))),
    }
}

impl Object for Python {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = match key.as_str()? {
            name @ ("stdlib" | "platstdlib" | "purelib") => self.path(name).map(PathValue::value),
            "distlib" => Ok(PathValue::value(DISTLIB)),
            "ext_suffix" => self.facts().map(|facts| to_value(&facts["config"]["EXT_SUFFIX"])),
            "implementation" => self.facts().map(|facts| to_value(&facts["implementation"])),
            _ => return None,
        };
        Some(value.unwrap_or_else(Value::from))
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let name = || from_args(args).map(|(name,): (&str,)| name);
        match method {
            "get_path" => Ok(self.path(name()?)?.into()),
            "get_paths" => from_args(args).and_then(|()| Ok(to_value(&self.facts()?["paths"]))),
            "get_config_var" => Ok(to_value(&self.facts()?["config"][name()?])),
            "get_sys_path" => sys_path(state, args),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

/// `python.get_sys_path(interpreter, include_nonexisting=False)`.
fn sys_path(state: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
    let (python, all, named): (&Value, Option<bool>, Kwargs) = from_args(args)?;
    let all = all.or(named.get("include_nonexisting")?).unwrap_or(false);
    named.assert_all_used()?;
    if python.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let python = python.to_string();
    let output = host::run(state, Command::new(&python).args(["-c", PRINT_SYS_PATH]))?;
    let text = host::stdout(&quote(&python), output)?;
    let paths = text.split('\0').filter(|p| !p.is_empty() && (all || Path::new(p).exists()));
    Ok(paths.map(PathValue::value).collect())
}
