//! The template name `python`: facts about the host's Python, asked for on first use.

use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, OnceLock};

use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use serde_json::{Value as Json, json};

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

const CALL_SYSCONFIG: &str = "
import json, sys, sysconfig
name, args, named = json.loads(sys.argv[1])
print(json.dumps(getattr(sysconfig, name)(*args, **named)))
";

const PRINT_SYS_PATH: &str = r"import sys; sys.stdout.write('\0'.join(sys.path))";

/// Where Debian's packages put their modules.
const DISTLIB: &str = "/usr/lib/python3/dist-packages";

#[derive(Debug, Default)]
pub(super) struct Python(OnceLock<Result<Json, String>>);

impl Python {
    fn facts(&self) -> Result<&Json, Error> {
        let ask = || ask(&[PRINT_FACTS], host::output);
        let facts = self.0.get_or_init(|| ask().map_err(|e| e.detail().unwrap_or("").to_owned()));
        facts.as_ref().map_err(|detail| failure(detail.clone()))
    }

    fn path(&self, name: &str) -> Result<&str, Error> {
        let path = self.facts()?["paths"][name].as_str();
        path.ok_or_else(|| failure(format!("Python has no path named {}", quote(name))))
    }
}

/// Gramine's tools run on the system's Python, so that comes before the one in `PATH`.
fn ask(
    script: &[&str],
    run: impl FnOnce(&mut Command) -> Result<Output, Error>,
) -> Result<Json, Error> {
    let system = Path::new("/usr/bin/python3");
    let default = if system.exists() { system.into() } else { "python3".into() };
    let python = std::env::var_os("SEDGE_PYTHON").unwrap_or(default);
    let output = run(Command::new(&python).args(["-I", "-c"]).args(script))?;
    serde_json::from_str(&host::stdout(&quote(&python), output)?)
        .map_err(|_| failure(format!("{} does not answer as Python 3 does", quote(&python))))
}

/// Leaves a call with a scheme, `vars` or `expand` to Python itself.
fn call_sysconfig(state: &mut State<'_, '_>, name: &str, args: &[Value]) -> Result<Value, Error> {
    let (named, plain): (Vec<_>, Vec<_>) = args.iter().partition(|value| value.is_kwargs());
    let plain = plain.into_iter().map(|value| to_json(value, 1)).collect::<Result<Json, _>>()?;
    let named = named.first().map_or(Ok(json!({})), |named| to_json(named, 2))?;
    let call = json!([name, plain, named]).to_string();
    Ok(to_value(&ask(&[CALL_SYSCONFIG, &call], |command| host::run(state, command))?))
}

/// A path becomes its text, and so does a dict that lies in more than `depth` others.
fn to_json(value: &Value, depth: u8) -> Result<Json, Error> {
    Ok(match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Json::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Map if depth > 0 => {
            let pair =
                |key: Value| Ok((key.to_string(), to_json(&value.get_item(&key)?, depth - 1)?));
            Json::Object(value.try_iter()?.map(pair).collect::<Result<_, Error>>()?)
        }
        _ => value.to_string().into(),
    })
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
            "get_path" if args.len() == 1 && !args[0].is_kwargs() => Ok(self.path(name()?)?.into()),
            "get_paths" if args.is_empty() => Ok(to_value(&self.facts()?["paths"])),
            "get_path" | "get_paths" => call_sysconfig(state, method, args),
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
