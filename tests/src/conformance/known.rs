//! The list of cases in which Sedge is known to differ from Linux.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;

use super::case::Mode;

/// Lines of the form `CASE [MODE]: cause`. Without a mode, a line covers them all.
#[derive(Debug, Default)]
pub struct KnownDifferences(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    id: String,
    mode: Option<Mode>,
    cause: String,
}

impl KnownDifferences {
    pub fn read(file: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
        let lines = text.lines().map(str::trim).enumerate();
        let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(
            |(index, line)| {
                parse(line).with_context(|| format!("{}:{}", file.display(), index + 1))
            },
        );
        Ok(Self(entries.collect::<Result<_>>()?))
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.id.as_str())
    }

    pub fn cause(&self, id: &str, mode: Mode) -> Option<&str> {
        let covers = |entry: &&Entry| entry.id == id && entry.mode.is_none_or(|only| only == mode);
        self.0.iter().find(covers).map(|entry| entry.cause.as_str())
    }
}

fn parse(line: &str) -> Result<Entry> {
    let (subject, cause) = line.split_once(':').unwrap_or((line, ""));
    let (id, mode) = match subject.split_whitespace().collect::<Vec<_>>()[..] {
        [id] if !cause.is_empty() => (id, None),
        [id, mode] if !cause.is_empty() => {
            (id, Some(Mode::from_str(mode, false).map_err(|_| anyhow!("unknown mode {mode:?}"))?))
        }
        _ => bail!("expected `CASE [MODE]: cause`"),
    };
    Ok(Entry { id: id.to_owned(), mode, cause: cause.trim().to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_needs_a_cause_and_may_name_a_mode() {
        let known = KnownDifferences(vec![parse("a/b/c no-patch: why: so").unwrap()]);
        assert_eq!(known.cause("a/b/c", Mode::NoPatch), Some("why: so"));
        assert_eq!(known.cause("a/b/c", Mode::Default), None);
        for bad in ["a/b/c", "a/b/c:", "a/b/c fast: why", ": why"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
