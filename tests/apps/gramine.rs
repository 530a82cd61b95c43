//! `examples/gramine`: templates with no key of Sedge's, through `make` and Gramine's commands.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use sedge_tests::workload::{Job, Runner, Stage};

struct Project {
    stage: Stage,
    is_patched: bool,
    /// A free one, which has replaced nginx's.
    port: u16,
}

impl Project {
    /// Makes `APP.manifest`.
    fn make(sedge: &Runner, app: &str) -> Result<Self> {
        let Runner::Sedge { binary, patch, .. } = sedge else { bail!("not Sedge") };
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let project = Self { stage: Stage::of("gramine")?, is_patched: *patch, port };
        let mut links = project.stage.host_command(binary);
        links.args(["gramine-links", "commands"]);
        Job::run(links)?;
        project.expect(&format!("sed -i s/18080/$PORT/ nginx.conf; make -s {app}.manifest"), "")?;
        Ok(project)
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.stage.host_command("bash");
        command.args(["-euo", "pipefail", "-c", &format!("PATH=$PWD/commands:$PATH; {script}")]);
        command.env("PORT", self.port.to_string());
        command.envs((!self.is_patched).then_some(("SEDGE_NO_PATCH", "1")));
        command
    }

    /// The script must succeed, print `expected`, and write nothing to stderr.
    fn expect(&self, script: &str, expected: &str) -> Result<()> {
        let run = Job::run(self.command(script))?;
        let said = [&run.stdout, &run.stderr];
        let is_right = said == [expected, ""];
        ensure!(is_right, "expected:\n{expected}\nfrom {script}:\n{}{}", run.stdout, run.stderr);
        Ok(())
    }

    /// Runs `client` against a server, which SIGTERM must then end cleanly.
    fn serve(&self, server: &str, client: &str, expected: &str) -> Result<()> {
        let mut job = Job::spawn(self.command(&format!("exec gramine-direct {server}")))?;
        job.wait_until("it listened", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok()
        })?;
        self.expect(client, expected)?;
        job.terminate()?;
        job.succeed().map(drop)
    }
}

pub fn bash(sedge: &Runner) -> Result<()> {
    let script = "gramine-direct bash -c 'seq 5 | sort -r >/tmp/f; head -n 2 /tmp/f; ls /bin; cat Makefile || :' 2>&1";
    let expected = "5\n4\nbash\ncat\nhead\nls\nrm\nseq\nsort\ncat: Makefile: Permission denied\n";
    Project::make(sedge, "bash")?.expect(script, expected)
}

pub fn python(sedge: &Runner) -> Result<()> {
    let expected = "squares: [0, 1, 4, 9, 16]\nchild: 42\nMakefile: refused\n";
    Project::make(sedge, "python")?.expect("gramine-direct python report.py", expected)
}

pub fn redis(sedge: &Runner) -> Result<()> {
    const SERVER: &str = "redis --bind 127.0.0.1 --port $PORT --dir run";
    let project = Project::make(sedge, "redis")?;
    project.serve(SERVER, "redis-cli -h 127.0.0.1 -p $PORT set greeting hello", "OK\n")?;
    project.serve(SERVER, "redis-cli -h 127.0.0.1 -p $PORT get greeting", "hello\n")
}

pub fn nginx(sedge: &Runner) -> Result<()> {
    let client =
        "get() { curl -s --noproxy '*' -o page -w '%{http_code}\n' http://127.0.0.1:$PORT/$1; }
        get index.html; cmp page site/index.html
        echo more >>site/index.html; get index.html
        echo new >site/new.html; get new.html";
    Project::make(sedge, "nginx")?.serve("nginx", client, "200\n500\n403\n")
}

pub fn sqlite(sedge: &Runner) -> Result<()> {
    let script = "gramine-direct sqlite; gramine-direct sqlite
        grep -c confidential db/ledger.db || :
        gramine-sgx-pf-crypt decrypt -V -w key -i db/ledger.db -o ledger.db
        sqlite3 ledger.db 'SELECT count(*), min(note) FROM ledger'";
    let expected = "wal\n2000|2001000\nok\nwal\n4000|4002000\nok\n0\n4000|confidential\n";
    Project::make(sedge, "sqlite")?.expect(script, expected)
}
