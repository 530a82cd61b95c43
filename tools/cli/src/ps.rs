//! `sedge ps`.

use std::fmt::Write;

use sedge_runtime::{Instance, printable};

use crate::output::{self, Outcome};

/// Prints a row for each guest process of the instances.
pub fn list(only: Option<&str>) -> Outcome<()> {
    let instances = match only {
        Some(name) => vec![Instance::find(name)?],
        None => Instance::all(),
    };
    let width = instances.iter().map(|one| one.name.chars().count()).fold(4, usize::max);
    let mut table = format!("INSTANCE  {:width$}    PID  HOST PID  STATE  PROGRAM\n", "NAME");
    for instance in &instances {
        let (id, name) = (&instance.id, printable(&instance.name));
        for process in instance.processes() {
            let (pid, host, state) = (process.pid, process.host_pid, process.state);
            let program = printable(&process.name);
            let _ = writeln!(table, "{id}  {name:width$}  {pid:5}  {host:8}  {state:5}  {program}");
        }
    }
    output::write(None, table.as_bytes())
}
