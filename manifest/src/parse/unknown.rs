//! Finds the key that the user meant by an unknown one.

use toml_spanner::Item;

use crate::diagnostic::nearest;
use crate::{Diagnostic, Location};

/// Every key that the parser asked for, outside arrays.
#[derive(Default)]
pub(super) struct KnownKeys(Vec<(String, Vec<&'static str>)>);

impl KnownKeys {
    pub fn add(&mut self, table: String, names: Vec<&'static str>) {
        if !table.is_empty() && !table.contains('[') {
            self.0.push((table, names));
        }
    }

    fn dotted(&self) -> Vec<String> {
        let keys = self.0.iter().map(|(t, names)| names.iter().map(move |n| format!("{t}.{n}")));
        keys.flatten().collect()
    }
}

pub(super) struct UnknownKey {
    /// The table that holds it, with a final dot unless it is the top level.
    prefix: String,
    name: String,
    /// The rest of the dotted key, down to the first value.
    rest: String,
    siblings: Vec<&'static str>,
    location: Location,
}

impl UnknownKey {
    pub fn new(
        table: &str,
        name: &str,
        mut value: &Item<'_>,
        siblings: &[&'static str],
        location: Location,
    ) -> Self {
        let mut rest = String::new();
        while let Some((key, inner)) = value.as_table().and_then(|table| table.iter().next()) {
            rest.extend([".", key.name]);
            value = inner;
        }
        let prefix = if table.is_empty() { String::new() } else { format!("{table}.") };
        Self { prefix, name: name.into(), rest, siblings: siblings.into(), location }
    }

    pub fn diagnose(&self, known: &KnownKeys) -> Diagnostic {
        let key = [&*self.prefix, &self.name, &self.rest].concat();
        let fix = self.fix(&key, &known.dotted());
        Diagnostic::error(&self.location, key, "unknown key", fix)
    }

    fn fix(&self, key: &str, known: &[String]) -> String {
        let known = || known.iter().map(String::as_str);
        let written = &key[self.prefix.len()..];
        let starts = |k: &&str| written.strip_prefix(k).is_some_and(|rest| rest.starts_with('.'));
        if !self.prefix.is_empty() && known().any(|k| k == written || starts(&k)) {
            return format!("move {written} above the [table] header that it follows");
        }
        if let Some(name) = nearest(&self.name, self.siblings.iter().copied()) {
            let meant = [&*self.prefix, name, &self.rest].concat();
            let exact = known().find(|k| *k == meant);
            let close =
                || nearest(key, known()).filter(|k| k.replace('.', "_") == key.replace('.', "_"));
            return format!("did you mean {}?", exact.or_else(close).unwrap_or(&meant));
        }
        let leaf = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
        let elsewhere = || {
            let leaves: Vec<_> = known().map(leaf).collect();
            let meant = nearest(&leaf(key), leaves.iter().map(String::as_str))?;
            known().find(|k| leaf(k) == meant)
        };
        let in_array = self.prefix.contains('[');
        match nearest(key, known()).or_else(elsewhere).filter(|_| !in_array) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("remove it; the keys here are {}", self.siblings.join(", ")),
        }
    }
}
