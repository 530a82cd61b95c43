//! Programs: finding and checking one while `execve` can still fail, and then loading it.

pub(crate) mod elf;
mod load;
mod privileges;
mod stack;
mod unreadable;

use sedge_pal::file::path::OpenHow;
use sedge_pal::guest::Sink;

use self::elf::Elf;
use self::privileges::Inode;
use crate::base::abi::Quoted;
use crate::base::abi::signal::{SigSet, plain_info};
use crate::base::path::{base_name, join};
use crate::base::prelude::*;
use crate::base::registry::TraceeFlags;
use crate::process::Task;
use crate::process::checkpoint::Start;
use crate::process::exec::NewProgram;
use crate::process::exit::die_of;
use crate::vfs;
use crate::vfs::copy::MemoryCopy;
use crate::vfs::{Dentry, Executable, File};

/// How much of a `#!` line counts, and how many interpreters may be scripts themselves.
const SCRIPT_LINE: usize = 256;
const SCRIPT_DEPTH: usize = 5;

/// A checked program, ready to load.
#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    program: Elf,
    /// What is mapped in the place of the program, if anything is.
    copy: Option<MemoryCopy>,
    interpreter: Option<(Program, Elf)>,
    /// The path as it was given, for `AT_EXECFN`.
    path: Vec<u8>,
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
    is_secure: bool,
    /// It is needed only while `execve` can fail.
    #[serde(skip)]
    claim: Claim,
}

/// What keeps a running program from being written to. One in a read-only mount needs nothing.
#[derive(Clone, Copy, Default)]
struct Claim {
    identity: Option<(u64, u64)>,
    /// See [`vfs::busy::check_write`] for the files that have none.
    mount: Option<u32>,
}

impl Claim {
    fn of(task: &Task, file: &File, identity: impl FnOnce() -> Option<(u64, u64)>) -> Self {
        if file.origin.spec(task.config()).is_none_or(|mount| mount.read_only) {
            return Self::default();
        }
        let mount = file.origin.mount.filter(|_| file.operations().place().is_none());
        Self { identity: identity(), mount }
    }

    fn publish(self, task: &Task) {
        task.member().record.set_program(self.identity);
        self.mount.inspect(|&mount| task.registry().note_program_in(mount));
    }
}

/// [`Image::claim`] for a process that has come out of a snapshot.
pub(crate) fn claim_restored(task: &Task) {
    if let Some(file) = task.executable() {
        let identity = || Some(Dentry::from(file.clone()).stat(task).ok()?.identity());
        Claim::of(task, file, identity).publish(task);
    }
}

/// What `execve` was asked to run.
pub(crate) struct Request {
    pub program: Program,
    pub path: Vec<u8>,
    /// Whether an interpreter could open `path`, which it cannot if that names a closing fd.
    pub is_path_usable: bool,
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
}

/// How to open a program. Not waiting matters only for a FIFO, which is then refused.
const FOR_EXECUTION: OpenHow =
    OpenHow::new(libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY | vfs::O_EXECUTE);

/// A file that may be executed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    file: Arc<File>,
    /// What is read and mapped in its place.
    copy: Option<MemoryCopy>,
    /// It is needed only while `execve` can fail.
    #[serde(skip)]
    inode: Option<Inode>,
}

impl Program {
    /// Has `open` open a file, and refuses what Linux would not execute.
    pub fn open(task: &Task, open: impl Fn(OpenHow) -> Result<File>) -> Result<Self> {
        let open = |how| task.block(|| open(how));
        let file = Arc::new(match open(FOR_EXECUTION) {
            Err(EACCES) => unreadable::open(task, open),
            Err(ENXIO) => Err(EACCES),
            file => file,
        }?);
        let dentry = Dentry::from(file.clone());
        let stat = dentry.stat(task)?;
        if stat.file_type() != libc::S_IFREG {
            return Err(EACCES.because("it is not a regular file"));
        }
        dentry.permission(task, libc::X_OK as u32)?;
        let (file, copy) = match file.operations().executable(task, &file)? {
            Executable::Itself => (file, None),
            Executable::Copy(copy) => (file, Some(copy)),
            Executable::Replaced(file) => (Arc::new(file), None),
        };
        Ok(Self { file, copy, inode: Some(Inode::new(dentry, &stat)) })
    }
}

fn open(task: &Task, path: &[u8]) -> Result<Program> {
    // Linux takes an empty path for the working directory.
    let path = if path.is_empty() { b"." } else { path };
    Program::open(task, |how| vfs::open(task, Fd::AT_FDCWD, path, how))
        .inspect(|_| tracing::debug!(event = "interpreter", path = %Quoted(path), "interpreter {}", Quoted(path)))
}

/// The start of a file, which as a rule holds all that is needed of it.
struct Head<'a>(&'a HostFd, Vec<u8>);

impl<'a> Head<'a> {
    fn read(Program { file, copy, .. }: &'a Program) -> Result<Self> {
        let file = copy.as_ref().map_or(&file.host, |copy| &copy.host);
        let mut bytes = vec![0; 1024];
        let len = file.read_at(Sink::own(&mut bytes), 0)?;
        bytes.truncate(len);
        Ok(Self(file, bytes))
    }

    fn parse(&self) -> Result<Elf> {
        Elf::parse(|offset, len| {
            if let Some(bytes) = self.1.get(offset as usize..).and_then(|rest| rest.get(..len)) {
                return Ok(bytes.to_vec());
            }
            let mut bytes = vec![0; len];
            if self.0.read_at(Sink::own(&mut bytes), offset as i64)? < len {
                Err(EIO)
            } else {
                Ok(bytes)
            }
        })
    }
}

/// The interpreter of a `#!` line, and its one optional argument.
fn parse_script(head: &[u8]) -> Result<Vec<Vec<u8>>> {
    fn trim_start(text: &[u8]) -> &[u8] {
        &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
    }
    fn is_blank(byte: &u8) -> bool {
        matches!(byte, b' ' | b'\t')
    }
    let text = &head[2..head.len().min(SCRIPT_LINE)];
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let is_cut = end.is_none() && head.len() >= SCRIPT_LINE;
    let line = trim_start(&text[..end.unwrap_or(text.len() - usize::from(is_cut))]);
    let (name, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    if name.is_empty() || is_cut && rest.is_empty() {
        return Err(ENOEXEC);
    }
    let rest = trim_start(rest);
    let argument =
        &rest[..rest.len() - rest.iter().rev().take_while(|byte| is_blank(byte)).count()];
    Ok([name, argument].into_iter().filter(|part| !part.is_empty()).map(<[u8]>::to_vec).collect())
}

/// Opens an ELF interpreter as written. If that is missing, or the file policy refuses it, this does
/// as Gramine does, and looks for its name in the library path.
fn open_interpreter(task: &Task, path: &[u8], environment: &[Vec<u8>]) -> Result<(Program, Elf)> {
    let search = || {
        let name = base_name(path);
        let given = environment.iter().find_map(|entry| entry.strip_prefix(b"LD_LIBRARY_PATH="));
        let mut directories = given.unwrap_or(b"/lib:/lib64").split(|&byte| byte == b':');
        directories.find_map(|directory| open(task, &join(directory, name)).ok())
    };
    let is_unlisted = |error| error == EACCES && task.config().has_file_policy();
    let file = open(task, path).or_else(|error| {
        if error == ENOENT || is_unlisted(error) { search().ok_or(error) } else { Err(error) }
    });
    let file = file.inspect_err(|&error| report_interpreter(task, path, error))?;
    let head = Head::read(&file)?;
    let elf = head.parse().map_err(|_| if head.1.len() < 64 { EIO } else { ELIBBAD })?;
    Ok((file, elf))
}

/// `execve` gives the same error for a program and for its interpreter, which misleads everyone.
fn report_interpreter(task: &Task, path: &[u8], error: Errno) {
    let (path, errno) = (Quoted(path), error.name());
    if task.executable().is_none() {
        tracing::error!(%path, errno, "cannot open the entrypoint's interpreter {path}: {error}");
    } else {
        tracing::warn!(%path, errno, "cannot open the program's interpreter {path}: {error}");
    }
}

/// The room for arguments and the environment, with their pointers.
pub(crate) fn argument_room() -> Result<usize> {
    let stack = pal::process::limit(libc::RLIMIT_STACK)?.soft;
    Ok((stack / 4).clamp(128 << 10, 6 << 20) as usize)
}

impl Start for Image {
    const NAME: &str = "program";

    fn run(self, task: &Task) {
        task.subsystems().for_each(|subsystem| subsystem.program_started(task));
        task.signals_changed(SigSet(0));
        pal::thread::set_name(&task.thread().name());
        let program = task.executable().ok_or(ENOEXEC);
        if let Err(error) = program.and_then(|program| load::load(task, &self, program)) {
            tracing::error!("cannot load the program: {error}");
            die_of(task, &plain_info(libc::SIGSEGV, libc::SI_KERNEL));
        }
        pal::process::debugger::code_mapped();
    }
}

impl Image {
    /// Keeps writers from the program. It comes before the closing of fds, by which others learn
    /// that `execve` has succeeded.
    pub fn claim(&self, task: &Task) {
        self.claim.publish(task);
    }

    /// Follows `#!` lines to an ELF file, which alone decides as whom the program runs.
    pub fn prepare(task: &Task, request: Request) -> Result<(Self, NewProgram)> {
        let Request { program: mut file, path, is_path_usable, mut arguments, environment } =
            request;
        if arguments.is_empty() {
            arguments.push(Vec::new());
        }
        let mut script = path.clone();
        for _ in 0..=SCRIPT_DEPTH {
            let head = Head::read(&file)?;
            if !head.1.starts_with(b"#!") {
                let program = match head.parse() {
                    // Linux finds this out too late to return, and so ends the process.
                    Err(EINVAL) if task.executable().is_some() => Elf::default(),
                    program => program?,
                };
                let interpreter = program
                    .interpreter
                    .as_ref()
                    .map(|path| open_interpreter(task, path, &environment));
                let interpreter = interpreter.transpose()?;
                let Program { file, copy, inode } = file;
                let inode = inode.ok_or(ENOEXEC)?;
                let grant = inode.grant(task)?;
                let tracee = task.registry().tracee(task.tid());
                let is_watched =
                    tracee.is_some_and(|it| !it.flags().contains(TraceeFlags::CAPABLE));
                let executed = task.credentials().executed(grant, is_watched)?;
                let is_secure = executed.is_secure;
                let claim = Claim::of(task, &file, || Some(inode.identity));
                return Ok((
                    Self {
                        program,
                        copy,
                        interpreter,
                        path,
                        arguments,
                        environment,
                        is_secure,
                        claim,
                    },
                    NewProgram { file, executed, is_readable: inode.is_readable(task) },
                ));
            }
            let mut line = parse_script(&head.1)?;
            if !is_path_usable {
                return Err(ENOENT);
            }
            file = open(task, &line[0])
                .inspect_err(|&error| report_interpreter(task, &line[0], error))?;
            let interpreter = line[0].clone();
            line.push(core::mem::replace(&mut script, interpreter));
            arguments.splice(..1, line);
        }
        Err(ELOOP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_line_has_at_most_one_argument() {
        assert_eq!(
            parse_script(b"#! /bin/sh  -e -x \t\nrest"),
            Ok(vec![b"/bin/sh".to_vec(), b"-e -x".to_vec()])
        );
        assert_eq!(parse_script(b"#!/bin/sh"), Ok(vec![b"/bin/sh".to_vec()]));
        assert_eq!(parse_script(b"#!  \n"), Err(ENOEXEC));
        assert_eq!(parse_script(&[&b"#!"[..], &[b'x'; 300]].concat()), Err(ENOEXEC));
    }
}
