//! The kinds of work, and how to take one sample of each.

use anyhow::{Context, Result, ensure};
use sedge_tests::workload::{ClusterJob, Job, Runner, Server, Stage, build_scale, watch_scale};
use toml::{Table, Value};

#[derive(Clone, Copy)]
pub enum Work {
    /// `micro.c` with these arguments.
    Micro(&'static str, Mounts),
    /// A whole command, start-up included, in a copy of the named example, or else beside a Rust toolchain.
    Program(&'static str, Program),
    /// The same while it is traced to a file: by Sedge, or natively by `strace -f`.
    Traced(&'static str, Program),
    /// The start and end of a program that does nothing, with this key under `sedge.`.
    Start(&'static str),
    /// The same with no network, where the native one starts under `bwrap --unshare-all`.
    StartOrBubblewrap,
    Server(Load),
    Training,
    /// A kernel on the GPU.
    Launch,
    /// `warm.py` with these arguments, from a snapshot.
    Restore(&'static str),
    /// The memory that this many restored copies take together.
    Copies(usize),
    Cluster(ClusterJob),
    /// A program that does nothing, in an instance that runs already.
    Enter,
    Traffic(crate::operate::Traffic),
    /// The resident memory that one more of `scale.c`'s processes or threads takes.
    Memory(&'static str),
}

#[derive(Clone, Copy)]
pub enum Mounts {
    Plain,
    Immutable,
    Extra(u32),
    /// At `secret`.
    Encrypted,
    /// This directory is an image, of the same files.
    Image(&'static str),
}

#[derive(Clone, Copy)]
pub struct Program {
    /// A script for the host, run once.
    pub setup: &'static str,
    pub argv: &'static [&'static str],
    /// How many runs one sample averages.
    pub runs: u32,
    /// How its output must end.
    pub prints: &'static str,
    pub mounts: Mounts,
}

/// Scripts for the host, which find the server's port in `$port`.
#[derive(Clone, Copy)]
pub struct Load {
    pub example: &'static str,
    pub setup: &'static str,
    /// Prints the number of requests that succeeded.
    pub requests: &'static str,
}

#[derive(Default)]
pub struct Sample {
    /// Seconds, or KiB for memory.
    pub value: f64,
    /// A server's CPU seconds per request.
    pub server_cpu: Option<f64>,
    /// Must equal the native one.
    pub result: String,
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

pub const NOTHING: Program =
    Program { setup: "", argv: &["/bin/true"], runs: 40, prints: "", mounts: Mounts::Plain };

const MICRO_FILES: &str = "mkdir -p deep/b/c/d secret; printf 'x%.0s' {1..4096} >deep/b/c/d/file
    ln -s file deep/b/c/d/link";

impl Work {
    /// Whether this work needs something that only Sedge has, so that peers sit it out.
    pub fn excludes_peers(&self) -> bool {
        matches!(
            self,
            Self::Traced(..)
                | Self::Start(_)
                | Self::Restore(_)
                | Self::Copies(_)
                | Self::Cluster(_)
                | Self::Enter
                | Self::Launch
                | Self::Traffic(_)
                | Self::Micro(
                    _,
                    Mounts::Immutable | Mounts::Extra(_) | Mounts::Encrypted | Mounts::Image(_)
                )
                | Self::Program(_, Program { mounts: Mounts::Image(_), .. })
                | Self::StartOrBubblewrap
        )
    }

    /// Makes the directory that all samples share.
    pub fn prepare(&self) -> Result<Stage> {
        match self {
            Self::Micro(_, mounts) => {
                let stage = Stage::empty()?;
                stage.compile("micro", include_str!("micro.c"))?;
                stage.shell(MICRO_FILES)?;
                write_manifest(&stage, "./micro", *mounts)?;
                Ok(stage)
            }
            Self::Program(example, program) | Self::Traced(example, program) => {
                let stage =
                    if example.is_empty() { with_toolchain()? } else { Stage::of(example)? };
                stage.shell(program.setup)?;
                write_manifest(&stage, program.argv[0], program.mounts)?;
                Ok(stage)
            }
            Self::Start(key) => {
                let stage = Stage::empty()?;
                write_manifest(&stage, NOTHING.argv[0], Mounts::Plain)?;
                with_key(stage, key)
            }
            Self::StartOrBubblewrap => Self::Start("net = 'none'").prepare(),
            Self::Launch => {
                let stage = Stage::empty()?;
                stage.compile("cuda", include_str!("../programs/cuda.c"))?;
                write_manifest(&stage, "./cuda", Mounts::Plain)?;
                with_key(stage, "devices = ['nvidia']")
            }
            Self::Server(_) | Self::Enter | Self::Traffic(_) => Stage::empty(),
            Self::Restore(_) | Self::Copies(_) => crate::warm::prepare(),
            Self::Training => Stage::of("pytorch"),
            Self::Cluster(job) => job.prepare(),
            Self::Memory(_) => {
                let stage = Stage::empty()?;
                build_scale(&stage)?;
                Ok(stage)
            }
        }
    }

    pub fn sample(&self, runner: &Runner, stage: &Stage) -> Result<Sample> {
        match self {
            Self::Micro(args, _) => self_timed(runner, stage, args),
            Self::Launch => self_timed(runner, stage, "launch"),
            Self::Program(_, program) => time(runner, stage, program),
            Self::Traced(_, program) => traced(runner, stage, program),
            Self::StartOrBubblewrap if *runner == Runner::Native => {
                time(&crate::peers::bubblewrap_like_the_manifest(), stage, &NOTHING)
            }
            Self::Start(_) | Self::StartOrBubblewrap => time(runner, stage, &NOTHING),
            Self::Server(load) => serve(runner, load),
            Self::Restore(load) => crate::warm::time(runner, stage, load),
            Self::Copies(count) => crate::warm::memory(runner, stage, *count),
            Self::Enter => crate::operate::enter(runner, stage),
            Self::Traffic(traffic) => traffic.sample(runner, stage),
            Self::Training => train(runner, stage),
            Self::Cluster(job) => crate::clusters::sample(job, runner, stage),
            Self::Memory(kind) => {
                const COUNTS: [u32; 2] = [20, 220];
                let [few, many] = watch_scale(runner, stage, kind, COUNTS)?
                    .map(|all| all.iter().map(|usage| usage.proportional_kib as f64).sum::<f64>());
                Ok(((many - few) / f64::from(COUNTS[1] - COUNTS[0])).into())
            }
        }
    }
}

/// Writes `bench.manifest`: the manifest of the `make` example, with another entrypoint.
fn write_manifest(stage: &Stage, entrypoint: &str, mounts: Mounts) -> Result<()> {
    let mut manifest: Table = include_str!("../../examples/make/make.manifest").parse()?;
    manifest["libos"]["entrypoint"] = entrypoint.into();
    let list = manifest["fs"]["mounts"].as_array_mut().context("fs.mounts is not an array")?;
    let mut mount = |path: String, flag: Option<&str>| {
        let mut mount = toml::toml! { path = path  uri = "file:deep"  read_only = true };
        mount.extend(flag.map(|flag| (flag.to_owned(), Value::from(true))));
        list.push(mount.into());
    };
    match mounts {
        Mounts::Plain => {}
        Mounts::Immutable => mount("/app/deep".to_owned(), Some("immutable")),
        Mounts::Extra(count) => (0..count).for_each(|n| mount(format!("/extra{n}"), None)),
        Mounts::Encrypted => {
            list.push(
                toml::toml! { type = "encrypted"  path = "/app/secret"  uri = "file:secret" }
                    .into(),
            );
            let keys = toml::toml! { default = "000102030405060708090a0b0c0d0e0f" };
            manifest["fs"]
                .as_table_mut()
                .context("fs is no table")?
                .insert("insecure__keys".into(), keys.into());
        }
        Mounts::Image(directory) => {
            stage.shell(&format!(
                "umoci init --layout image; umoci new --image image:it
                umoci insert --rootless --image image:it {directory} /"
            ))?;
            let path = format!("/app/{directory}");
            list.push(toml::toml! { type = "image"  path = path  uri = "oci:image:it" }.into());
        }
    }
    stage.write("bench.manifest", &manifest.to_string()).map(drop)
}

/// A stage with a copy of the Rust toolchain that is in use, whose own place its user may not reach.
fn with_toolchain() -> Result<Stage> {
    let (stage, mut copy) = (Stage::empty()?, std::process::Command::new("sh"));
    copy.args([
        "-ec",
        r#"from=$(rustc --print sysroot); mkdir "$0"; cp -r "$from/bin" "$from/lib" "$0""#,
    ]);
    ensure!(
        copy.arg(stage.dir().join("toolchain")).status()?.success(),
        "cannot copy the toolchain"
    );
    Ok(stage)
}

/// Adds a key under `sedge.` to `bench.manifest`.
fn with_key(stage: Stage, key: &str) -> Result<Stage> {
    let rest = stage.manifest("bench")?;
    stage.write("bench.manifest", &format!("sedge.{key}\n{rest}")).map(|_| stage)
}

/// For a program that prints nanoseconds.
fn self_timed(runner: &Runner, stage: &Stage, args: &str) -> Result<Sample> {
    let run = Job::run(runner.command(stage, "bench", &Vec::from_iter(args.split(' ')))?)?;
    Ok((number(&run.stdout)? * 1e-9).into())
}

fn number(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number| *number > 0.0);
    number.with_context(|| format!("expected a positive number, found {text:?}"))
}

fn time(runner: &Runner, stage: &Stage, program: &Program) -> Result<Sample> {
    let mut sample = Sample::default();
    for _ in 0..program.runs {
        let run = Job::run(runner.command(stage, "bench", &program.argv[1..])?)?;
        ensure!(run.stdout.ends_with(program.prints), "wrong output: {:?}", run.stdout);
        sample.value += run.elapsed.as_secs_f64() / f64::from(program.runs);
        sample.result = run.stdout;
    }
    Ok(sample)
}

fn traced(runner: &Runner, stage: &Stage, program: &Program) -> Result<Sample> {
    let strace = ["/usr/bin/strace", "-f", "-o", "trace"].map(str::to_owned);
    let runner = runner
        .with_options(&["--log-level", "trace", "--log-file", "trace"])
        .unwrap_or(Runner::Behind(strace.into()));
    let sample = time(&runner, stage, &Program { runs: 1, ..*program })?;
    let trace = stage.dir().join("trace");
    let lines = std::fs::read(&trace)?.split(|&byte| byte == b'\n').count();
    std::fs::remove_file(trace)?;
    ensure!(lines > 3000, "the trace has only {lines} lines");
    Ok(sample)
}

fn serve(runner: &Runner, load: &Load) -> Result<Sample> {
    let server = Server::start(runner, load.example)?;
    let client = |script| server.stage.shell(&format!("port={}\n{script}", server.port));
    client(load.setup)?;
    let cpu_before = server.job.cpu_seconds();
    let run = client(load.requests)?;
    let cpu = server.job.cpu_seconds() - cpu_before;
    let requests = number(&run.stdout)?;
    let per_request = run.elapsed.as_secs_f64() / requests;
    Ok(Sample { server_cpu: Some(cpu / requests), ..per_request.into() })
}

fn train(runner: &Runner, stage: &Stage) -> Result<Sample> {
    let args = ["parameter_server.py", "--epochs", "8"];
    let run = Job::run(runner.command(stage, "pytorch", &args)?)?;
    let step = run.stderr.lines().find_map(|line| line.strip_prefix("seconds per step:"));
    Ok(Sample { result: run.stdout, ..number(step.context("no time per step")?)?.into() })
}
