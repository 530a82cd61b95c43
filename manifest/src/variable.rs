//! The argument of `--env` and `-D`.

use std::str::FromStr;

use crate::Env;

/// A variable from the command line: `NAME=VALUE`, or a bare `NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub value: Option<String>,
}

impl FromStr for Variable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))) {
            ("", _) => Err("write NAME or NAME=VALUE"),
            (name, value) => Ok(Self { name: name.into(), value: value.map(String::from) }),
        }
    }
}

impl Env {
    /// Adds a variable, in place of an earlier one of its name. A bare name has the host's value.
    pub fn add(&mut self, Variable { name, value }: Variable) {
        self.values.retain(|(known, _)| *known != name);
        self.passthrough.retain(|known| *known != name);
        match value {
            Some(value) => self.values.push((name, value)),
            None => self.passthrough.push(name),
        }
    }
}
