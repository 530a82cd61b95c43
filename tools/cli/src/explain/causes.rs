//! Gathers what may have gone wrong.

use std::collections::HashMap;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sedge_libos::Support;
use sedge_manifest::path::quote;
use sedge_runtime::devices::{self, CLASSES, Class, Lack};

use super::fixes::Setup;
use super::mounts::Mounts;
use super::processes::{Process, Processes, brief};
use super::refusals::{Connections, refusal};
use super::suspects::{Suspect, rank, weight};
use crate::trace::{Call, Event, Level, Record};

const MOST_SUSPECTS: usize = 2048;
const SHOWN: usize = 4;

/// What loaders and C libraries look for and do without.
const PROBES: [&str; 11] = [
    "/etc/ld.so.",
    "/etc/ld-musl-",
    "/glibc-hwcaps",
    "/usr/lib/locale",
    "/usr/share/locale",
    "/gconv",
    "/etc/localtime",
    "/usr/share/zoneinfo",
    "/nscd/",
    "/etc/selinux",
    "/etc/gai.conf",
];

/// Errors that are part of how calls work.
const ROUTINE: [&str; 9] = [
    "EAGAIN",
    "EINTR",
    "ENOTTY",
    "ESPIPE",
    "ECHILD",
    "EINPROGRESS",
    "ETIMEDOUT",
    "EEXIST",
    "ENODATA",
];

#[derive(Default)]
pub(super) struct Causes {
    setup: Setup,
    /// Whether the guest, which started in `/` for lack of its directory, has tried to write there.
    writes_in_start: bool,
    /// Whether the gateway has said what it refused, which is more than the calls show.
    has_refusals: bool,
    mounts: Mounts,
    processes: Processes,
    connections: Connections,
    /// By what each is called in the report.
    suspects: HashMap<String, Suspect>,
    line: u64,
    calls: u64,
}

/// Interpreters write these where they can, and do without them.
pub fn is_bytecode_cache(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

fn is_probe(path: &Path) -> bool {
    let text = path.to_string_lossy();
    PROBES.iter().any(|probe| text.contains(probe)) || is_bytecode_cache(path)
}

fn base_name(path: &Path) -> Vec<u8> {
    path.file_name().unwrap_or_default().as_bytes().to_vec()
}

impl Causes {
    pub fn new(setup: Setup) -> Self {
        Self { setup, ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        self.line += 1;
        if self.processes.first_pid == 0 {
            self.processes.first_pid = record.pid;
        }
        match &record.event {
            Event::Call(call) => {
                self.calls += 1;
                self.processes.add_call(record, call, self.line);
                if let Some((what, fix)) = self.connections.add(&self.setup, record.pid, call) {
                    let (fix, weight) = (Some(fix), weight::REFUSAL);
                    self.suspect(record, what, Suspect { fix, weight, ..Suspect::default() });
                }
                match &call.error {
                    Some(error) => self.add_failure(record, call, error),
                    None if ["open", "mkdir"].iter().any(|it| call.name.starts_with(it)) => {
                        self.acquit(record, call)
                    }
                    None => {}
                }
            }
            Event::Exit(ending) => {
                self.processes.end(record.pid, &record.program, ending.clone(), self.line)
            }
            Event::Mount { path, source, read_only, is_overlay } => {
                self.mounts.add(path, source.as_deref(), *read_only, *is_overlay)
            }
            Event::Refusal(exit) => self.add_refusal(record, exit),
            Event::Unsupported(what) => self.add_unsupported(record, what),
            _ if matches!(record.level, Level::Error | Level::Warning) => {
                self.add_complaint(record)
            }
            _ => {}
        }
    }

    fn suspect(&mut self, record: &Record, what: String, suspect: Suspect) {
        if self.suspects.len() >= MOST_SUSPECTS {
            let mut ranks: Vec<_> =
                self.suspects.values().map(|old| (old.weight, old.line)).collect();
            let median = *ranks.select_nth_unstable(MOST_SUSPECTS / 2).1;
            self.suspects.retain(|_, old| (old.weight, old.line) > median);
        }
        let weight = self.suspects.get(&what).map_or(0, |old| old.weight).max(suspect.weight);
        self.suspects.insert(what, Suspect { pid: record.pid, line: self.line, weight, ..suspect });
    }

    /// A search that ends well, or a directory that is made, clears the places that were tried first.
    fn acquit(&mut self, record: &Record, call: &Call) {
        if !self.suspects.is_empty()
            && let Some((_, path)) = call.paths().first()
        {
            let name = Some(base_name(path));
            self.suspects.retain(|_, old| old.pid != record.pid || old.sought != name);
        }
    }

    fn add_unsupported(&mut self, record: &Record, what: &str) {
        let name = what.strip_prefix("system call ");
        let row = sedge_libos::syscalls().find(|row| Some(row.name) == name);
        let reason = match row.and_then(|row| row.class_and_support) {
            Some((_, Support::Refused(error, reason))) => format!(" ({error}: {reason})"),
            _ => String::new(),
        };
        let mention = name.unwrap_or_default().into();
        let suspect = Suspect { weight: weight::UNSUPPORTED, mention, ..Suspect::default() };
        self.suspect(record, format!("Sedge does not support {}{reason}", brief(what)), suspect);
    }

    fn add_refusal(&mut self, record: &Record, exit: &str) {
        let what = brief(record.message.split(';').next().unwrap_or_default());
        let (word, text) = (crate::advice::shell_word(brief(exit)), quote(brief(exit)));
        let mut fix = self
            .setup
            .choose(&format!("add {text} to sedge.allow"), &format!("add --allow {word}"));
        if !what.contains("connection") {
            fix.push_str(", or the port that it uses there");
        }
        self.has_refusals = true;
        self.suspect(
            record,
            format!("Sedge {what}"),
            Suspect { fix: Some(fix), weight: weight::START, ..Suspect::default() },
        );
    }

    fn add_complaint(&mut self, record: &Record) {
        let weight = if record.level == Level::Error { weight::ERROR } else { weight::REFUSAL };
        let is_unmounted = matches!(&record.event, Event::Missing(path)
            if path.is_absolute() && self.add_unmounted(record, path, weight + 100, true));
        if !is_unmounted {
            self.suspect(record, brief(&record.message), Suspect { weight, ..Suspect::default() });
        }
    }

    fn add_failure(&mut self, record: &Record, call: &Call, error: &str) {
        let paths = call.paths();
        let is_search = |(_, path): &(_, PathBuf)| {
            is_probe(path) || error == "ENOENT" && path.to_string_lossy().contains(".so")
        };
        let is_routine = ROUTINE.contains(&error)
            || error.starts_with("ERESTART")
            || call.name.starts_with("readlink") && error == "EINVAL";
        if !is_routine && !paths.iter().any(is_search) {
            self.processes.add_failure(record);
        }
        match (error, paths.last()) {
            ("ENOENT" | "EROFS", Some((_, path)))
                if self.add_lost_directory(record, call, path) => {}
            ("ENOENT", Some((_, path))) if self.add_missing_class(record, path) => {}
            ("ENOENT", Some((given, path))) => self.add_missing(record, call, given, path),
            ("EROFS", Some((_, path))) => self.add_read_only(record, call, path),
            _ => {
                if let Some((what, fix)) = refusal(
                    &self.setup,
                    call,
                    error,
                    paths.last().map(|(_, path)| &**path).filter(|path| !is_probe(path)),
                ) {
                    let mention = paths.last().map(|(_, path)| base_name(path)).unwrap_or_default();
                    let (fix, error) = (Some(fix), error.into());
                    let suspect = Suspect {
                        fix,
                        weight: weight::REFUSAL,
                        mention,
                        error,
                        ..Suspect::default()
                    };
                    self.suspect(record, what, suspect);
                }
            }
        }
    }

    /// Returns whether the call failed because the guest started in `/` and not where its caller is.
    fn add_lost_directory(&mut self, record: &Record, call: &Call, path: &Path) -> bool {
        let Some((directory, name)) = self.setup.lost_directory().zip(path.strip_prefix("/").ok())
        else {
            return false;
        };
        let writes = call.changes_entry() && name.iter().count() == 1;
        if path.exists() || !writes && !directory.join(name).exists() {
            return false;
        }
        self.writes_in_start |= writes;
        let what = format!("the guest started in \"/\", since {} is not mounted", quote(directory));
        let or = if self.writes_in_start { "" } else { " (or --rw, if it is to write there)" };
        let fix = Some(self.setup.mount(directory, !self.writes_in_start) + or);
        let (weight, mention, error) = (weight::START, base_name(path), call.error.clone());
        let suspect = Suspect {
            fix,
            weight,
            mention,
            error: error.unwrap_or_default(),
            ..Suspect::default()
        };
        self.suspect(record, what, suspect);
        true
    }

    /// Returns whether a class of device would have given the guest `path`.
    fn add_missing_class(&mut self, record: &Record, path: &Path) -> bool {
        let brings = |class: &&Class| path.to_str().is_some_and(|path| class.brings(path));
        let Some(class) = CLASSES.iter().find(brings) else { return false };
        let name = class.name;
        let (what, fix, weight) = match devices::nodes(class) {
            Ok(_) if !path.exists() => return true,
            Ok(_) => {
                let fix = self.setup.choose(
                    &format!("add {name:?} to sedge.devices"),
                    &format!("add --device {name}"),
                );
                (
                    format!(
                        "the guest looked for {name} devices, and has not been given the host's"
                    ),
                    fix,
                    weight::START,
                )
            }
            // Many programs look, and do without.
            Err(Lack { problem, fix }) => (
                format!("the guest looked for {name} devices, but {problem}"),
                fix.into(),
                weight::GLANCE,
            ),
        };
        self.suspect(record, what, Suspect { fix: Some(fix), weight, ..Suspect::default() });
        true
    }

    fn add_missing(&mut self, record: &Record, call: &Call, given: &Path, path: &Path) {
        let writes = call.changes_entry() || call.changes_file();
        let weight = match &*call.name {
            _ if is_probe(path) => weight::PROBE,
            "execve" | "execveat" => weight::PROGRAM,
            "open" | "openat" | "openat2" | "chdir" | "connect" => weight::FILE,
            _ if writes => weight::FILE,
            _ => weight::GLANCE,
        };
        let directory = path.parent().filter(|_| call.changes_entry());
        if directory.is_some_and(|directory| self.add_unmounted(record, directory, weight, false))
            || self.add_unmounted(record, path, weight, !writes)
        {
            return;
        }
        if given.is_relative()
            && call.has("AT_FDCWD")
            && given.is_file()
            && !self.mounts.shows(path)
        {
            let what = format!(
                "{} is in the current directory, but the guest looked for it at {}",
                quote(given),
                quote(path)
            );
            let fix = self.setup.start_here(path, given, !writes);
            let (fix, mention, error) = (Some(fix), base_name(given), "ENOENT".into());
            self.suspect(
                record,
                what,
                Suspect { fix, weight, mention, error, ..Suspect::default() },
            );
        }
    }

    /// Returns whether a mount would have given the guest `path`.
    fn add_unmounted(
        &mut self,
        record: &Record,
        path: &Path,
        weight: u32,
        read_only: bool,
    ) -> bool {
        let Some(missing) = self.mounts.unmounted(path) else { return false };
        let mut what = format!("{} exists on the host but is not mounted", quote(&missing));
        if missing != sedge_manifest::path::clean(path) {
            let _ = write!(what, ", and {} links to it", quote(path));
        }
        let fix = self.setup.mount(&missing, read_only);
        let (mention, error) = (base_name(path), "ENOENT".into());
        let sought = Some(mention.clone());
        self.suspect(
            record,
            what,
            Suspect { fix: Some(fix), weight, mention, error, sought, ..Suspect::default() },
        );
        true
    }

    fn add_read_only(&mut self, record: &Record, call: &Call, path: &Path) {
        let mount = self.mounts.mount_of(path);
        let directory = if call.changes_entry() { path.parent().unwrap_or(path) } else { path };
        // A new name in `/` needs a mount of its own.
        let directory =
            if directory.parent().is_none() && self.setup.is_exec() { path } else { directory };
        let (what, fix) = if mount.read_only {
            let what = format!("the mount of {} is read-only", quote(&mount.path));
            (what, self.setup.unlock(mount, directory))
        } else {
            ("it lies on a read-only file system".into(), self.setup.make_writable(directory))
        };
        let weight = match is_bytecode_cache(path) {
            true => weight::PROBE,
            false if call.name.contains("access") => weight::GLANCE,
            false => weight::REFUSAL,
        };
        let suspect = Suspect {
            fix: Some(fix),
            weight,
            mention: base_name(path),
            error: "EROFS".into(),
            ..Suspect::default()
        };
        self.suspect(record, format!("{} cannot be written: {what}", quote(path)), suspect);
    }

    pub fn report(mut self, status: Option<i32>) -> String {
        let (first, first_pid) = (self.processes.first.take(), self.processes.first_pid);
        let went_well =
            status.map_or(first.as_ref().is_some_and(Process::has_succeeded), |status| status == 0);
        self.suspects.retain(|_, suspect| !self.has_refusals || suspect.error != "ENETUNREACH");
        let culprit = self.processes.culprit.take();
        let unfinished = self.processes.unfinished();
        let witnesses: Vec<_> = [&culprit, &first, &unfinished].into_iter().flatten().collect();
        let ranked = rank(&self.suspects, &witnesses, culprit.as_ref());

        let mut text = String::new();
        if went_well {
            text.push_str("The first process exited with status 0.\n");
        }
        for (index, (what, suspect)) in ranked.iter().take(SHOWN).enumerate() {
            let label = if index == 0 && !went_well { "likely cause" } else { "may matter" };
            let _ = writeln!(text, "{label}: {what}");
            text.extend(suspect.fix.iter().map(|fix| format!("  fix: {fix}\n")));
        }
        if let Some(culprit @ Process { ending: Some(ending), .. }) = &culprit {
            let others = if culprit.pid == first_pid { "" } else { " first" };
            let program = if culprit.program.is_empty() {
                String::new()
            } else {
                format!(" ({})", culprit.program)
            };
            let _ = writeln!(text, "process {}{program} died{others}: it {ending}", culprit.pid);
            describe(&mut text, culprit);
        }
        match &first {
            Some(Process { program, ending: Some(ending), .. })
                if !went_well
                    && culprit.as_ref().is_some_and(|culprit| culprit.pid != first_pid) =>
            {
                let _ = writeln!(text, "then process {first_pid} ({program}) {ending}");
            }
            None if self.calls > 0 => {
                let _ = writeln!(
                    text,
                    "the trace does not show process {first_pid} end: it was killed, or still runs"
                );
                unfinished.iter().for_each(|process| describe(&mut text, process));
            }
            _ => {}
        }
        if self.calls == 0 && ranked.is_empty() {
            text.push_str("the log shows no syscall; record it with --log-level trace\n");
        }
        text
    }
}

fn describe(text: &mut String, process: &Process) {
    text.extend(process.last_words().map(|words| format!("  its last words: {words}\n")));
    if !process.failures.is_empty() {
        text.push_str("  its last failed calls:\n");
        text.extend(process.failures.iter().map(|call| format!("    {call}\n")));
    }
}
