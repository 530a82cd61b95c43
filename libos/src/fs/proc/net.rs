//! `/proc/PID/net`. The interfaces are the host's, and the sockets only the instance's own.

use sedge_pal::system::procfs::{NETWORK_FILES, Source};

use crate::base::prelude::*;
use crate::base::text::Text;
use crate::fs::kernfs::Item;
use crate::objects::socket::tables::{self, Row};
use crate::process::Task;

pub(crate) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let name = match *names {
        [] => return Ok(Item::directory_of(NETWORK_FILES.0)),
        [name] => name,
        _ => return Err(ENOENT),
    };
    let source = Source::Network(name);
    source.stat()?;
    Ok(match name {
        "tcp" | "tcp6" | "udp" | "udp6" => Item::text(move || sockets(task, name, push_internet)),
        "unix" => Item::text(move || sockets(task, name, push_unix)),
        _ => Item::copy_of(source),
    })
}

fn sockets(task: &Task, name: &str, push: fn(&Task, &mut Text, &Row)) -> Result<Text> {
    let ((heading, rows), mut out) = (tables::read(task, name)?, Text::default());
    out.push_line(&heading);
    rows.iter().for_each(|row| push(task, &mut out, row));
    Ok(out)
}

fn push_internet(task: &Task, out: &mut Text, row: &Row) {
    let (user, column) = row.user(task);
    out.push_replacing(&row.line, column, user);
}

fn push_unix(task: &Task, out: &mut Text, row: &Row) {
    let (columns, mut name) = row.split_name(task);
    out.push(columns);
    if name.first().is_some_and(|&first| first != 0) {
        name.pop_if(|last| *last == 0);
    }
    if !name.is_empty() {
        out.push(b" ");
        out.0.extend(name.into_iter().map(|byte| if byte == 0 { b'@' } else { byte }));
    }
    out.push(b"\n");
}
