//! A template value that acts as Python's `pathlib.Path`.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use minijinja::value::{DynObject, Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value};

type Function = fn(&[Value]) -> Result<Value, Error>;

#[derive(Debug)]
pub(super) struct PathValue {
    path: PathBuf,
    /// `gramine.runtimedir` is both a path and a function.
    pub function: Option<Function>,
}

impl PathValue {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let path = if path.as_os_str().is_empty() { ".".into() } else { path };
        Self { path, function: None }
    }

    pub fn value(path: impl Into<PathBuf>) -> Value {
        Value::from_object(Self::new(path))
    }
}

impl Object for PathValue {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let text = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
        let path = &self.path;
        Some(match key.as_str()? {
            "parent" => Self::value(path.parent().unwrap_or(path)),
            "parents" => path.ancestors().skip(1).map(Self::value).collect(),
            "parts" => path.iter().map(|part| text(Some(part))).collect(),
            "name" => text(path.file_name()).into(),
            "stem" => text(path.file_stem()).into(),
            "suffix" => path.extension().map_or("".into(), |e| format!(".{}", e.display()).into()),
            _ => return None,
        })
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        let refusal = || Error::new(ErrorKind::InvalidOperation, "a path cannot be called");
        self.function.ok_or_else(refusal)?(args)
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let path = &self.path;
        Ok(match (method, args) {
            ("exists", []) => path.exists().into(),
            ("is_dir", []) => path.is_dir().into(),
            ("is_file", []) => path.is_file().into(),
            ("is_symlink", []) => path.is_symlink().into(),
            ("is_absolute", []) => path.is_absolute().into(),
            ("as_posix", []) => path.display().to_string().into(),
            ("resolve", []) => {
                let real = path.canonicalize().or_else(|_| std::path::absolute(path));
                Self::value(real.unwrap_or_else(|_| path.clone()))
            }
            ("joinpath", parts) => {
                Self::value(parts.iter().fold(path.clone(), |path, p| path.join(p.to_string())))
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.path.cmp(&other.downcast_ref::<Self>()?.path))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())
    }
}
