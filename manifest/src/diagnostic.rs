//! What is wrong with a manifest, where, and how to fix it.

use std::fmt::{self, Write as _};
use std::sync::Arc;

/// A place in a manifest. Prints as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Location {
    /// The file's name, as the user gave it.
    pub file: Arc<str>,
    /// The line, from 1. It is 0 for the file as a whole, and for a default.
    pub line: u32,
}

impl Location {
    /// A whole file.
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), line: 0 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", OneLine(&self.file))?;
        if self.line == 0 { Ok(()) } else { write!(f, ":{}", self.line) }
    }
}

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Located<T> {
    pub value: T,
    pub location: Location,
}

/// How bad a [`Diagnostic`] is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Severity {
    /// An older spelling, which still works.
    Note,
    /// Probably a mistake, but the manifest can run.
    Warning,
    /// The manifest cannot run.
    Error,
}

/// One finding. Prints as `file:line: error: key: message`, and a second line with the fix.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub location: Location,
    /// The dotted key, or empty if the finding is about no key.
    pub key: String,
    pub message: String,
    pub fix: String,
}

impl Diagnostic {
    /// A finding that stops the run.
    pub fn error(
        location: &Location,
        key: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Error,
            location: location.clone(),
            key: key.into(),
            message: message.into(),
            fix: fix.into(),
        }
    }

    /// The same finding at another severity.
    #[must_use]
    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{}: {severity}: ", self.location)?;
        if !self.key.is_empty() {
            write!(f, "{}: ", OneLine(&self.key))?;
        }
        write!(f, "{}\n  fix: {}", OneLine(&self.message), OneLine(&self.fix))
    }
}

impl std::error::Error for Diagnostic {}

/// Prints text that may come from a user so that it can neither forge a line nor flood the screen.
struct OneLine<'a>(&'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 1000;
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
        }
        if chars.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    if word.len() > 100 {
        return None;
    }
    let word = word.to_lowercase().replace('-', "_");
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase().replace('-', "_");
        let edits = strsim::damerau_levenshtein(&word, &candidate);
        let allowed = word.len().max(3) / 3;
        // A missing prefix, as in `use_host_env`, costs many edits but leaves no doubt.
        let is_part = word.len() >= 4 && candidate.contains(&word);
        (edits <= allowed || is_part).then_some(edits)
    };
    let close = candidates.into_iter().filter_map(|c| Some((distance(c)?, c)));
    close.min_by_key(|&(edits, _)| edits).map(|(_, candidate)| candidate)
}
