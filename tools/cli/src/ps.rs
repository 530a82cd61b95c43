//! `sedge ps`.

use std::fmt::Write;

use sedge_runtime::{Error, Instance, Process, Record, printable};
use serde_json::{Value, json};

use crate::output::{self, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with the memory and processor time of each instance and process
    #[arg(long)]
    json: bool,
    /// List the detached instances that have ended too
    #[arg(short, long)]
    all: bool,
    /// Only this one, by its name or the start of its id
    instance: Option<String>,
}

pub fn list(args: &Args) -> Outcome<()> {
    let (running, mut ended) =
        match args.instance.as_deref().map(|name| (name, Instance::find(name))) {
            None => (Instance::all(), if args.all { Record::all() } else { Vec::new() }),
            Some((name, Err(Error::NoSuchInstance(_)))) if args.all => {
                (Vec::new(), vec![Record::find(name)?])
            }
            Some((_, found)) => (vec![found?], Vec::new()),
        };
    ended.retain(|record| running.iter().all(|instance| instance.id != record.id));
    let text = if args.json { as_json(&running, &ended) } else { as_table(&running, &ended) };
    output::write(None, text.as_bytes())
}

/// A row for each guest process, and for each instance that has ended.
fn as_table(running: &[Instance], ended: &[Record]) -> String {
    let names = running.iter().map(|one| &one.name).chain(ended.iter().map(|one| &one.name));
    let width = names.map(|name| name.chars().count()).fold(4, usize::max);
    let mut table = format!("INSTANCE  {:width$}    PID  HOST PID  STATE  PROGRAM\n", "NAME");
    for ending in ended.iter().filter_map(Record::ending) {
        let (id, name, reason) =
            (printable(&ending.id), printable(&ending.name), json!(ending.reason));
        let _ = writeln!(
            table,
            "{id}  {name:width$}      -         -  ended  (status {}, {})",
            ending.status,
            reason.as_str().unwrap_or_default()
        );
    }
    for instance in running {
        let (id, name) = (&instance.id, printable(&instance.name));
        for process in instance.processes() {
            let (pid, host, state) = (process.pid, process.host_pid, process.state);
            let program = printable(&process.name);
            let _ = writeln!(table, "{id}  {name:width$}  {pid:5}  {host:8}  {state:5}  {program}");
        }
    }
    table
}

fn as_json(running: &[Instance], ended: &[Record]) -> String {
    let describe = |instance: &Instance| {
        let (processes, usage) = (instance.processes(), instance.usage());
        let (total, each) = match usage {
            Err(Error::Ended(_)) => return None,
            usage => usage.ok().unzip(),
        };
        let process = |Process { pid, host_pid, state, name }| {
            let usage = each.as_ref().and_then(|each| each.get(&host_pid));
            json!({
                "pid": pid, "host_pid": host_pid, "state": state, "name": name,
                "memory_bytes": usage.map(|it| it.memory_bytes), "cpu_seconds": usage.map(|it| it.cpu_seconds),
            })
        };
        Some(json!({
            "id": instance.id, "name": instance.name, "state": "running",
            "memory_bytes": total.map(|it| it.memory_bytes), "cpu_seconds": total.map(|it| it.cpu_seconds),
            "processes": Vec::from_iter(processes.into_iter().map(process)),
        }))
    };
    let ended = ended.iter().filter_map(Record::ending);
    let ended =
        ended.map(|it| json!({ "id": it.id, "name": it.name, "state": "ended", "report": it }));
    format!("{:#}\n", Value::from_iter(ended.chain(running.iter().filter_map(describe))))
}
