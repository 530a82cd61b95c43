//! Builds the command that runs a case, natively or under Sedge, in the same surroundings.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Options;
use super::case::{Case, Mode, area};
use super::process::{self, Outcome};
use super::record::TRACE_OPTIONS;
use super::root;
use super::stage::{Slot, Stage, User};
use crate::ManifestBuilder;

/// The wall takes root's capabilities, so root's cases give them up on both sides.
const WITHOUT_CAPABILITIES: [&str; 3] =
    ["/usr/bin/setpriv", "--inh-caps=-all", "--bounding-set=-all"];

pub struct Launcher<'a> {
    options: &'a Options,
    pub stage: &'a Stage,
    sedge: Option<PathBuf>,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a Options, stage: &'a Stage, sedge: Option<&Path>) -> Result<Self> {
        let sedge = sedge.map(|sedge| stage.install(sedge, "sedge")).transpose()?;
        Ok(Self { options, stage, sedge })
    }

    /// Whether the case is root on both sides.
    pub fn is_for_root(&self, case: &Case) -> bool {
        case.needs_root() || self.options.mode == Some(Mode::Root)
    }

    /// Who starts the run on the host.
    fn user(&self, case: &Case, mode: Option<Mode>) -> User {
        if mode.is_none() && self.is_for_root(case) { self.stage.runner } else { self.stage.user }
    }

    /// Runs a case under Sedge, or natively if there is no `mode`.
    pub fn run(&self, case: &Case, slot: &Slot, mode: Option<Mode>) -> Result<Outcome> {
        let timeout = Duration::from_secs(self.options.timeout.into());
        let run = |command| process::run(command, self.user(case, mode), timeout);
        if mode == Some(Mode::Snapshot) {
            let start = || self.prepare(case, slot, mode);
            return super::interrupt::run(
                start,
                run,
                slot,
                ((self.options.seed, &case.id), self.options.no_namespaces),
            );
        }
        run(self.prepare(case, slot, mode)?)
    }

    fn sedge(&self) -> Result<Command> {
        let mut command = Command::new(self.sedge.as_ref().context("there is no sedge")?);
        command.env_clear().args(self.options.without.iter().map(|it| crate::without(&[it])));
        if self.options.no_namespaces {
            crate::forbid_namespaces(&mut command);
        }
        Ok(command)
    }

    /// Whether the wall that the cases get has to refuse Unix datagram sockets.
    pub fn lacks_datagrams(&self) -> Result<bool> {
        if self.sedge.is_none() || self.options.unconfined {
            return Ok(false);
        }
        let (mut doctor, timeout) =
            (self.sedge()?, Duration::from_secs(self.options.timeout.into()));
        doctor.arg("doctor");
        let report = process::run(doctor, self.stage.user, timeout)?.stdout;
        Ok(String::from_utf8_lossy(&report).contains("Unix datagram sockets are refused"))
    }

    /// What `run` would do, as a line for the shell.
    pub fn shell_command(&self, case: &Case, mode: Option<Mode>) -> Result<String> {
        let command = self.prepare(case, &self.stage.slot()?, mode)?;
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        let user = self.user(case, mode);
        let mut words = Vec::<String>::new();
        if user.switched {
            let ids = [format!("--reuid={}", user.uid), format!("--regid={}", user.gid)];
            words.push("setpriv".into());
            words.extend(ids.into_iter().chain(["--clear-groups".into()]));
        }
        words.extend(["env", "-i", "-C"].map(String::from));
        words.extend(command.get_current_dir().map(|dir| text(dir.as_ref())));
        for (name, value) in command.get_envs() {
            words.push(format!("{}={}", text(name), text(value.unwrap_or_default())));
        }
        words.push(text(command.get_program()));
        words.extend(command.get_args().map(text));
        Ok(shlex::try_join(words.iter().map(String::as_str))?)
    }

    fn prepare(&self, case: &Case, slot: &Slot, mode: Option<Mode>) -> Result<Command> {
        let scratch = slot.fresh_scratch(self.user(case, mode))?;
        // Sorted by name, which is the order in which `Command` passes them.
        let environment = [
            ("HOME", scratch.display().to_string()),
            ("LC_ALL", "C".into()),
            ("PATH", format!("/usr/bin:/bin:{}", case.home.display())),
        ];
        let is_powerless = self.stage.user.is_root() && !self.is_for_root(case);
        let wrapper = if is_powerless { &WITHOUT_CAPABILITIES[..] } else { &[] };
        let words: Vec<_> = wrapper.iter().map(Path::new).chain([case.program.as_ref()]).collect();
        let mut command = match mode {
            None => {
                let mut command = Command::new(words[0]);
                command.env_clear();
                if self.is_for_root(case) {
                    root::confine(&mut command);
                }
                command
            }
            Some(mode) => {
                let manifest = self.manifest(case, words[0], &scratch, mode);
                let manifest =
                    environment.iter().fold(manifest, |all, (name, value)| all.env(name, value));
                manifest.write(slot.manifest())?;
                fs::set_permissions(slot.manifest(), Permissions::from_mode(0o644))?;

                let mut command = self.sedge()?;
                if mode == Mode::NoNamespaces {
                    crate::forbid_namespaces(&mut command);
                }
                command.arg("run");
                if self.options.trace {
                    command.args(["--log-level", "trace"]);
                } else if self.options.records(mode) {
                    command.args(TRACE_OPTIONS);
                }
                command.arg(slot.manifest());
                command
            }
        };
        command.args(&words[1..]).args(&case.args).current_dir(scratch).envs(environment);
        if mode == Some(Mode::NoPatch) {
            command.env("SEDGE_NO_PATCH", "1").env("SEDGE_NO_FAST_FORK", "1");
        }
        Ok(command)
    }

    fn manifest(
        &self,
        case: &Case,
        entrypoint: &Path,
        scratch: &Path,
        mode: Mode,
    ) -> ManifestBuilder {
        let User { uid, gid, .. } = self.stage.user;
        let (uid, gid) = if self.is_for_root(case) { (0, 0) } else { (uid, gid) };
        let manifest = ManifestBuilder::new(entrypoint)
            .ids(uid, gid)
            .root(self.stage.guest_root())
            .system_dirs()
            .tmpfs("/tmp")
            .tmpfs("/dev/shm")
            .read_only(&case.home)
            .set("sedge.allow_perf_events", area(&case.id) == "profiling")
            .start_dir(scratch);
        let manifest = match mode {
            Mode::Overlay => manifest.overlay(scratch, scratch),
            _ => manifest.read_write(scratch),
        };
        let manifest = match self.options.unconfined {
            true => manifest.set_str("sedge.confinement", "off"),
            false => manifest,
        };
        match mode {
            Mode::ForkCopy => manifest.set_str("sedge.fork_memory", "copy"),
            _ => manifest,
        }
    }
}
