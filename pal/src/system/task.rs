//! What the host's `/proc/PID/stat` and `/proc/PID/status` say of a process or thread.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::str::FromStr;

use super::procfs::{HostTask, Source, read_record};
use crate::errno::{EIO, Result};
use crate::pid::HostPid;

fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A task's state, by the letter that `ps` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(pub char);

impl State {
    fn parse(text: &[u8]) -> Option<Self> {
        text.first().map(|&letter| Self(letter.into()))
    }

    /// By a signal or a debugger.
    pub fn is_stopped(self) -> bool {
        matches!(self.0, 'T' | 't')
    }

    /// Of a process, this says only that its first thread has ended.
    pub fn is_zombie(self) -> bool {
        self.0 == 'Z'
    }

    /// It has been reaped, and is about to vanish.
    pub fn is_dead(self) -> bool {
        self.0 == 'X'
    }
}

/// `/proc/PID/stat`. See proc_pid_stat(5).
#[derive(Debug)]
pub struct TaskStat {
    pub state: State,
    pub parent: HostPid,
    /// The device number of the controlling terminal, or 0.
    pub terminal: u64,
    /// The foreground group of that terminal.
    pub foreground_group: Option<HostPid>,
    /// The kernel's `PF_*` flags.
    pub flags: u32,
    pub threads: u32,
    pub resident_pages: u64,
    /// What the parent is sent when it ends. A thread has none.
    pub exit_signal: Option<u8>,
    /// As `wait` will report it.
    pub exit_status: i32,
    line: Vec<u8>,
    name: Range<usize>,
}

impl TaskStat {
    pub fn read(task: HostTask) -> Result<Self> {
        Self::parse(read_record(&Source::Task(task, "stat").open(libc::O_RDONLY)?)?).ok_or(EIO)
    }

    pub fn parse(line: Vec<u8>) -> Option<Self> {
        // The name may hold anything, parentheses and line ends included.
        let start = line.iter().position(|&byte| byte == b'(')? + 1;
        let end = line.iter().rposition(|&byte| byte == b')').filter(|&end| end >= start)?;
        let mut fields = [None; 53];
        for (number, field) in fields_after(&line, end).take(50) {
            fields[number] = Some(field);
        }
        let field = |number: usize| fields[number];
        let int = |at| number::<i32>(field(at)?);
        Some(Self {
            state: State::parse(field(3)?)?,
            parent: HostPid::from_raw(int(4)?),
            terminal: (int(7)? as u32).into(),
            foreground_group: Some(int(8)?).filter(|&group| group >= 0).map(HostPid::from_raw),
            flags: number(field(9)?)?,
            threads: number(field(20)?)?,
            resident_pages: number(field(24)?)?,
            exit_signal: int(38)?.try_into().ok(),
            exit_status: int(52)?,
            name: start..end,
            line,
        })
    }

    pub fn name(&self) -> &[u8] {
        &self.line[self.name.clone()]
    }

    /// The text of each field after the name, with its number in the manual, to be passed on.
    pub fn fields(&self) -> impl Iterator<Item = (usize, &[u8])> {
        fields_after(&self.line, self.name.end)
    }
}

fn fields_after(line: &[u8], name_end: usize) -> impl Iterator<Item = (usize, &[u8])> {
    (3..).zip(line[name_end + 1..].trim_ascii().split(|&byte| byte == b' '))
}

/// `/proc/PID/status`. See proc_pid_status(5).
#[derive(Debug)]
pub struct TaskStatus {
    pub name: String,
    pub state: State,
    /// The process that a thread belongs to.
    pub process: HostPid,
    pub parent: HostPid,
    /// Its id in its own pid namespace.
    pub inner_id: HostPid,
    /// A zombie has none.
    pub umask: Option<u32>,
}

impl TaskStatus {
    pub fn read(task: HostTask) -> Result<Self> {
        Self::parse(&String::from_utf8_lossy(&Source::Task(task, "status").read()?)).ok_or(EIO)
    }

    fn parse(text: &str) -> Option<Self> {
        let field = |key| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"));
        let id = |key| field(key)?.rsplit('\t').next()?.parse::<HostPid>().ok();
        Some(Self {
            name: field("Name")?.into(),
            state: State::parse(field("State")?.as_bytes())?,
            process: id("Tgid")?,
            parent: id("PPid")?,
            inner_id: id("NSpid").or_else(|| id("Pid"))?,
            umask: field("Umask").and_then(|mask| u32::from_str_radix(mask, 8).ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    /// Each field from the fourth on holds its own number.
    fn line(name: &str, state: char, last: usize) -> Vec<u8> {
        let numbers: String = (4..=last).map(|number| format!(" {number}")).collect();
        format!("1 ({name}) {state}{numbers}\n").into()
    }

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = TaskStat::parse(line("a) Z 9\n(b", 't', 52)).unwrap();
        assert_eq!((stat.name(), stat.state), (&b"a) Z 9\n(b"[..], State('t')));
        assert_eq!((stat.parent.raw(), stat.terminal, stat.flags), (4, 7, 9));
        assert_eq!(stat.foreground_group, Some(HostPid::from_raw(8)));
        assert_eq!((stat.threads, stat.resident_pages), (20, 24));
        assert_eq!((stat.exit_signal, stat.exit_status), (Some(38), 52));
        assert_eq!(stat.fields().last(), Some((52, &b"52"[..])));
    }

    #[test]
    fn a_line_that_is_cut_short_is_refused() {
        for line in [line("a", 'S', 51), b") (".into(), b"1 (a)".into(), Vec::new()] {
            assert!(TaskStat::parse(line).is_none());
        }
    }

    #[test]
    fn the_innermost_id_comes_last() {
        let text = "Name:\tsh\nState:\tZ (zombie)\nTgid:\t70\nPid:\t71\nPPid:\t6\nNSpid:\t71\t3\n";
        let status = TaskStatus::parse(text).unwrap();
        assert_eq!((&*status.name, status.state, status.umask), ("sh", State('Z'), None));
        assert_eq!([status.process, status.parent, status.inner_id].map(HostPid::raw), [70, 6, 3]);
    }

    #[test]
    fn both_files_of_this_process_are_understood() {
        let this = HostTask::process(HostPid::CURRENT);
        let (stat, status) = (TaskStat::read(this).unwrap(), TaskStatus::read(this).unwrap());
        assert_eq!((stat.name(), stat.parent), (status.name.as_bytes(), status.parent));
    }
}
