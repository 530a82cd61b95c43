//! Turns `AREA/TOPIC.c` into programs, through a cache, and asks them for their cases.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::case::{Case, Filters, Standard};
use super::judge::Verdict;
use super::report::Report;
use super::stage::{Stage, entries, file_name};
use super::{Options, in_parallel, process};

/// An optimiser assumes that libc calls such as `raise` cannot reach the statics of a handler.
const FLAGS: &[&str] = &["-std=gnu11", "-O0", "-g", "-Wall", "-U_FORTIFY_SOURCE", "-pthread"];

/// One source file in one link mode.
struct Program {
    /// `AREA/TOPIC`, with `@LINK` unless the mode is the default.
    id: String,
    source: PathBuf,
    flags: Vec<String>,
}

/// Builds the programs that `filters` may select. One that does not build fails in `report`.
pub fn cases(
    suite: &Path,
    filters: &Filters,
    options: &Options,
    stage: &Stage,
    report: &mut Report,
) -> Result<Vec<Case>> {
    let suite = &suite.canonicalize().with_context(|| format!("cannot find {suite:?}"))?;
    let mut programs = find_programs(suite)?;
    programs.retain(|program| filters.selects(&program.id));
    let compiler = Compiler::new(suite)?;
    let harness = compiler.build(
        "harness",
        &suite.join("harness.c"),
        &["-c".into(), "-fPIE".into()],
        None,
    )?;
    let built = in_parallel(&programs, options.jobs, |program| {
        process::check_interrupt()?;
        Ok(compiler.build(&program.id, &program.source, &program.flags, Some(&harness)))
    })?;

    let mut cases = Vec::new();
    for (program, binary) in programs.iter().zip(built) {
        match binary.and_then(|binary| list_cases(&program.id, &binary, stage)) {
            Ok(listed) => cases.extend(listed),
            Err(error) => report.add(&program.id, Verdict::Failed(format!("{error:#}"))),
        }
    }
    Ok(cases)
}

fn list_cases(id: &str, binary: &Path, stage: &Stage) -> Result<Vec<Case>> {
    let program = stage.install(binary, &id.replace('/', "-"))?;
    let output = Command::new(&program).arg("--list").output().context("cannot list its cases")?;
    ensure!(output.status.success() && !output.stdout.is_empty(), "it lists no cases");
    let case = |name: &str| Case {
        id: format!("{id}/{name}"),
        program: program.clone(),
        args: vec![name.to_owned()],
        home: stage.bin(),
        standard: Standard::Transcript,
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().map(case).collect())
}

fn files_with_extension(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = entries(dir)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}

fn find_programs(suite: &Path) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for area in entries(suite)?.into_iter().filter(|path| path.is_dir()) {
        for source in files_with_extension(&area, "c")? {
            let text =
                fs::read_to_string(&source).with_context(|| format!("cannot read {source:?}"))?;
            let topic = format!("{}/{}", file_name(&area), file_name(&source.with_extension("")));
            let (links, extra) = directives(text.lines().next().unwrap_or_default());
            for link in links {
                let link_flags = link_flags(link).with_context(|| format!("in {source:?}"))?;
                programs.push(Program {
                    id: if link == "pie" { topic.clone() } else { format!("{topic}@{link}") },
                    source: source.clone(),
                    flags: link_flags.iter().chain(&extra).map(|flag| flag.to_string()).collect(),
                });
            }
        }
    }
    Ok(programs)
}

/// The link modes and flags of a first line such as `// link: pie static flags: -O2`.
fn directives(line: &str) -> (Vec<&str>, Vec<&str>) {
    let comment = line.trim_start_matches(['/', '*', ' ']).trim_end_matches(['/', '*', ' ']);
    let (mut links, mut flags) = (Vec::new(), Vec::new());
    let mut list = None;
    for word in comment.split_whitespace() {
        match (word, &mut list) {
            ("link:", _) => list = Some(&mut links),
            ("flags:", _) => list = Some(&mut flags),
            (_, Some(list)) => list.push(word),
            (_, None) => break,
        }
    }
    if links.is_empty() {
        links.push("pie");
    }
    (links, flags)
}

fn link_flags(link: &str) -> Result<&'static [&'static str]> {
    Ok(match link {
        "pie" => &["-fPIE", "-pie"],
        "no-pie" => &["-fno-PIE", "-no-pie"],
        "static" => &["-fno-PIE", "-no-pie", "-static"],
        "static-pie" => &["-fPIE", "-static-pie"],
        _ => bail!("unknown link mode {link:?}: use pie, no-pie, static or static-pie"),
    })
}

struct Compiler<'a> {
    command: String,
    version: Vec<u8>,
    suite: &'a Path,
    cache: PathBuf,
}

impl<'a> Compiler<'a> {
    fn new(suite: &'a Path) -> Result<Self> {
        let command = std::env::var("CC").unwrap_or_else(|_| "cc".into());
        let version = Command::new(&command).arg("--version").output();
        let version = version.with_context(|| format!("cannot run the C compiler {command:?}"))?;
        let mut hasher = DefaultHasher::new();
        suite.hash(&mut hasher);
        let cache =
            crate::binary::profile_dir()?.join(format!("conformance/{:x}", hasher.finish()));
        Ok(Self { command, version: version.stdout, suite, cache })
    }

    /// The result is named by a hash of its inputs, so that runs can share the cache without locks.
    fn build(
        &self,
        id: &str,
        source: &Path,
        flags: &[String],
        object: Option<&Path>,
    ) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        (&self.version, FLAGS, flags, object, fs::read(source)?).hash(&mut hasher);
        for dir in [self.suite, source.parent().unwrap_or(self.suite)] {
            for header in files_with_extension(dir, "h")? {
                fs::read(header)?.hash(&mut hasher);
            }
        }
        let dir = self.cache.join(id);
        let result = dir.join(format!("{:x}.out", hasher.finish()));
        if result.exists() {
            return Ok(result);
        }

        fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
        for stale in files_with_extension(&dir, "out")?.iter().filter(|file| **file != result) {
            // Another run may have removed it first.
            let _ = fs::remove_file(stale);
        }
        // The user in tests/vm is another one, and reads this cache.
        let readable = fs::Permissions::from_mode(0o644);
        let partial = tempfile::Builder::new().permissions(readable).tempfile_in(&dir)?;
        let partial = partial.into_temp_path();
        // A relative source path keeps `__FILE__` short.
        let output = Command::new(&self.command)
            .current_dir(self.suite)
            .args(FLAGS)
            .args(["-I.", "-o"])
            .arg(&partial)
            .arg(source.strip_prefix(self.suite)?)
            .args(object)
            .args(flags)
            .arg("-lm")
            .output()?;
        let messages = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{id} does not compile:\n{messages}");
        eprint!("{messages}");
        partial.persist(&result)?;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::directives;

    #[test]
    fn the_first_line_chooses_link_modes_and_flags() {
        assert_eq!(
            directives("// link: static pie flags: -O2"),
            (vec!["static", "pie"], vec!["-O2"])
        );
        assert_eq!(directives("/* flags: -z now */"), (vec!["pie"], vec!["-z", "now"]));
        assert_eq!(directives("// Open flags: all of them."), (vec!["pie"], vec![]));
    }
}
