//! Makes cases from a directory of test programs that know nothing of the harness.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::Options;
use super::case::{Case, Standard};
use super::stage::{Stage, entries, file_name};

pub fn cases(dir: &Path, options: &Options, stage: &Stage) -> Result<Vec<Case>> {
    let dir = dir.canonicalize().with_context(|| format!("cannot find {dir:?}"))?;
    let home = stage.make_reachable(&dir)?;
    let case = |name: &str, program: &str, args: Vec<String>| Case {
        id: format!("{}/{name}", file_name(&dir)),
        program: home.join(program),
        args,
        home: home.clone(),
        standard: if options.status_only { Standard::Status } else { Standard::StatusAndOutput },
    };

    let Some(file) = &options.commands else {
        let programs = entries(&dir)?.into_iter().filter(|path| is_executable(path));
        return Ok(programs
            .map(|path| file_name(&path))
            .map(|name| case(&name, &name, vec![]))
            .collect());
    };
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    let mut cases = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let at = || format!("{}:{}: expected NAME PROGRAM [ARG...]", file.display(), index + 1);
        match shlex::split(line).with_context(at)?.as_slice() {
            [] => {}
            [name, program, args @ ..] => cases.push(case(name, program, args.to_vec())),
            [_] => anyhow::bail!(at()),
        }
    }
    Ok(cases)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
