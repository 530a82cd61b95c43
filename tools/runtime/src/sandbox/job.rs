//! What to run in a sandbox, and what came of it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use crate::control::Entry;
use crate::ending::Reason;
use crate::error::{Error, Result};

/// How many bytes a command may write, unless [`Job::max_output`] says otherwise.
pub const MAX_OUTPUT: u64 = 1 << 30;

/// A command for [`Sandbox::run`](super::Sandbox::run) or [`spawn`](super::Sandbox::spawn).
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    pub(super) user: Option<String>,
    pub(super) timeout: Option<Duration>,
    pub(super) max_output: u64,
}

/// How a command has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// A program that is missing gives 127, and one that cannot run 126, with a line in `stderr`.
    pub status: ExitStatus,
    /// [`Reason::Exit`], [`Reason::Signal`], or what Sedge has killed it for.
    pub reason: Reason,
    /// What it has written there, but for what [`Running::read`](super::Running::read) has given.
    pub stdout: Vec<u8>,
    /// The same for its stderr.
    pub stderr: Vec<u8>,
}

impl Job {
    /// A program, which is looked up in the guest's `PATH`, and its arguments.
    pub fn new(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let arguments = words.into_iter().map(|word| word.as_ref().into()).collect();
        let (variables, directory, user, timeout) = Default::default();
        Self { arguments, variables, directory, user, timeout, max_output: MAX_OUTPUT }
    }

    /// A script for the guest's `/bin/sh`.
    pub fn shell(script: impl AsRef<OsStr>) -> Self {
        Self::new(["/bin/sh".as_ref(), "-c".as_ref(), script.as_ref()])
    }

    /// Sets a variable, besides those of the sandbox.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts it there. A relative path starts at the sandbox's working directory.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Runs it as `USER[:GROUP]`, by numbers or by the names in the guest's `/etc`.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Kills it after this long, with its children. The sandbox goes on.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Kills it once stdout and stderr together exceed this, so that it cannot fill the caller's memory.
    pub fn max_output(self, max_output: u64) -> Self {
        Self { max_output, ..self }
    }

    pub(super) fn entry(&self, ids: Option<(u32, u32)>) -> Result<Entry> {
        let has = |text: &OsStr, byte| text.as_encoded_bytes().contains(&byte);
        let refuse = |problem| Err(Error::Settings(problem));
        let variables =
            self.variables.iter().map(|(name, value)| [&**name, value].join("=".as_ref()));
        let (variables, directory) = (Vec::from_iter(variables), self.directory.clone());
        let texts = self.arguments.iter().chain(&variables).map(OsString::as_os_str);
        if let Some(text) = texts.chain(directory.iter().map(AsRef::as_ref)).find(|it| has(it, 0)) {
            return refuse(format!("{text:?} holds a NUL"));
        }
        if let Some((name, _)) =
            self.variables.iter().find(|it| it.0.is_empty() || has(&it.0, b'='))
        {
            return refuse(format!("{name:?} is no name for a variable"));
        }
        if self.arguments.is_empty() {
            return refuse("the command is empty; name a program".into());
        }
        Ok(Entry { arguments: self.arguments.clone(), variables, directory, ids, setup: None })
    }
}
