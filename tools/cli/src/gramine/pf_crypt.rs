//! `gramine-sgx-pf-crypt`: makes keys, and converts files to and from the encrypted format.

use std::error::Error;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clap::Parser;
use rustix::rand::{GetRandomFlags, getrandom};
use sedge_libos::encrypted_format::{
    BATCH, Contents, Instance, Key, NODE, Node, RECOVERY_SUFFIX, Storage,
};
use sedge_manifest::path::{clean, quote, with_ending};
use sedge_pal::Errno;

use crate::output::{self, Outcome, cannot};

const NAME: &str = "gramine-sgx-pf-crypt";
const FAILURE: i32 = 255;

/// Make a key, or convert files to and from Gramine's encrypted format
#[derive(Parser)]
#[command(name = NAME, args_override_self = true)]
struct Args {
    /// gen-key, encrypt or decrypt
    #[arg(value_parser = Mode::parse)]
    mode: Mode,
    /// The file that holds the key, as 16 raw bytes
    #[arg(short, long, value_name = "KEYFILE")]
    wrap_key: PathBuf,
    /// A file, or a directory to convert with all that is in it
    #[arg(short, long, value_name = "IN")]
    input: Option<PathBuf>,
    /// Where the result goes. An encrypted file opens only under this path
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Decrypt a file only if it is at the path that it was encrypted for
    #[arg(short = 'V', long)]
    verify: bool,
    /// Name each file
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    MakeKey,
    Encrypt,
    Decrypt,
}

impl Mode {
    /// Gramine looks at the first letter only.
    fn parse(word: &str) -> Result<Self, &'static str> {
        match word.bytes().next() {
            Some(b'g') => Ok(Self::MakeKey),
            Some(b'e') => Ok(Self::Encrypt),
            Some(b'd') => Ok(Self::Decrypt),
            _ => Err("the mode is gen-key, encrypt or decrypt"),
        }
    }
}

pub(super) fn main(args: &[OsString]) -> i32 {
    match Args::try_parse_from(args) {
        Ok(args) => run(&args).map_or_else(|failed| failed.report(NAME, FAILURE), |()| 0),
        Err(error) => output::usage(&error, FAILURE),
    }
}

fn run(args: &Args) -> Outcome<()> {
    let path = &args.wrap_key;
    match (args.mode, &args.input, &args.output) {
        (Mode::MakeKey, ..) => {
            make_key(path).map_err(|error| cannot("write the key", path, &error))
        }
        (_, Some(input), Some(output)) => {
            let key = read_key(path).map_err(|error| cannot("use the key", path, &error))?;
            convert(args, &key, input, output)
        }
        _ => Err(String::from("give both --input and --output").into()),
    }
}

fn fill_randomly(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let len = getrandom(&mut *bytes, GetRandomFlags::empty())?;
        bytes = &mut bytes[len..];
    }
    Ok(())
}

fn make_key(path: &Path) -> io::Result<()> {
    let mut key = Key::default();
    fill_randomly(&mut key)?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(&key)
}

fn read_key(path: &Path) -> io::Result<Key> {
    let mut bytes = Vec::new();
    File::open(path)?.take(size_of::<Key>() as u64 + 1).read_to_end(&mut bytes)?;
    bytes.try_into().map_err(|_| io::Error::other("a key is exactly 16 raw bytes"))
}

fn convert(args: &Args, key: &Key, input: &Path, output: &Path) -> Outcome<()> {
    if input.is_dir() {
        return convert_directory(args, key, input, output);
    }
    let verb = if args.mode == Mode::Encrypt { "encrypt" } else { "decrypt" };
    let job = format!("{verb} {} to {}", quote(input), quote(output));
    if args.verbose {
        output::write(None, format!("{job}\n").as_bytes())?;
    }
    Ok(convert_file(args, key, input, output).map_err(|error| format!("cannot {job}: {error}"))?)
}

fn convert_directory(args: &Args, key: &Key, input: &Path, output: &Path) -> Outcome<()> {
    let entries = fs::read_dir(input).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| cannot("list", input, &error))?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    fs::create_dir_all(output).map_err(|error| cannot("make", output, &error))?;
    let top = args.output.as_ref().and_then(|top| top.canonicalize().ok());
    for entry in entries {
        let (from, name) = (entry.path(), entry.file_name());
        let is_recovery = name.as_bytes().ends_with(RECOVERY_SUFFIX.as_bytes());
        if args.mode == Mode::Decrypt && is_recovery
            || from.is_dir() && from.canonicalize().ok() == top
        {
            continue;
        }
        if from.is_file() || entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            convert(args, key, &from, &output.join(name))?;
        } else {
            output::tell(format_args!(
                "{NAME}: warning: {} is left out: it is no file",
                quote(from)
            ));
        }
    }
    Ok(())
}

/// `output` is replaced only by a whole result, so it may even be `input`.
fn convert_file(args: &Args, key: &Key, input: &Path, output: &Path) -> Result<(), Box<dyn Error>> {
    let (mut source, mut instance) = (File::open(input)?, Instance::default());
    fill_randomly(&mut instance)?;
    // A link is replaced through its target, which a failure must leave whole too.
    let target = &output.canonicalize().unwrap_or_else(|_| output.into());
    if args.mode == Mode::Encrypt {
        return output::replace_with(target, |file| {
            let storage = OnHost { file, path: output, instance };
            let mut contents =
                Contents::create(&storage, key, clean(output).as_os_str().as_bytes())?;
            loop {
                let mut batch = Vec::with_capacity(BATCH);
                if (&mut source).take(BATCH as u64).read_to_end(&mut batch)? == 0 {
                    return Ok(contents.checkpoint()?);
                }
                contents.write(contents.size(), &batch)?;
            }
        });
    }
    let storage = OnHost { file: &source, path: input, instance };
    let mut contents = Contents::open(&storage, key, clean(input).as_os_str().as_bytes())?;
    let bound = PathBuf::from(std::ffi::OsStr::from_bytes(contents.path()));
    if args.verify && bound != clean(input) {
        return Err(format!("it is bound to the path {}", quote(bound)).into());
    }
    output::replace_with(target, |mut file| {
        let mut batch = vec![0; BATCH];
        for offset in (0..contents.size()).step_by(BATCH) {
            let len = contents.read(offset, &mut batch)?;
            file.write_all(&batch[..len])?;
        }
        Ok(())
    })
}

/// It is either only read, or a draft that gets its name when it is whole. So it need not wait for the disk.
struct OnHost<'a> {
    file: &'a File,
    path: &'a Path,
    instance: Instance,
}

fn errno(error: io::Error) -> Errno {
    let register = error.raw_os_error().map_or(0, |number| (number as u64).wrapping_neg());
    Errno::check(register).err().unwrap_or(sedge_pal::errno::EIO)
}

impl Storage for OnHost<'_> {
    fn read(&self, number: u64, node: &mut Node) -> sedge_pal::Result<bool> {
        match self.file.read_exact_at(node, number * NODE as u64) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true).map_err(errno),
        }
    }

    fn write(&self, number: u64, node: &Node) -> sedge_pal::Result<()> {
        self.file.write_all_at(node, number * NODE as u64).map_err(errno)
    }

    fn keep(&self, count: u64) -> sedge_pal::Result<()> {
        self.file.set_len(count * NODE as u64).map_err(errno)
    }

    fn random(&self, bytes: &mut [u8]) -> sedge_pal::Result<()> {
        fill_randomly(bytes).map_err(errno)
    }

    fn count(&self) -> sedge_pal::Result<u64> {
        Ok(self.file.metadata().map_err(errno)?.len() / NODE as u64)
    }

    fn sync(&self) -> sedge_pal::Result<()> {
        Ok(())
    }

    fn sync_name(&self) -> sedge_pal::Result<()> {
        Ok(())
    }

    fn read_recovery(&self) -> sedge_pal::Result<Vec<u8>> {
        fs::read(with_ending(self.path, RECOVERY_SUFFIX)).map_err(errno)
    }

    fn remove_recovery(&self) {}

    fn instance(&self) -> Instance {
        self.instance
    }
}
