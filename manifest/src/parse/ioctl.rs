//! `sys.allowed_ioctls` and the layouts in `sys.ioctl_structs`.

use std::collections::HashSet;

use super::reader::{Node, Table};
use crate::path::quote;

/// The allowed request codes.
pub(super) fn read(sys: &Table<'_>) -> Vec<u32> {
    let layouts = sys.get("ioctl_structs").map(|node| node.entries()).unwrap_or_default();
    let names: HashSet<_> = layouts.iter().map(|&(name, _)| name).collect();
    for (_, layout) in &layouts {
        check_layout(layout, &names);
    }
    let request_code = |entry: &Node<'_>| {
        let table = entry.table();
        if let Some(layout) = table.get("struct").filter(|node| node.value.as_str() != Some("")) {
            check_reference(&layout, &names);
        }
        let fix = "give the ioctl's number, as in request_code = 0x5401";
        table.require("request_code", fix)?.integer(0..=u32::MAX)
    };
    sys.array("allowed_ioctls").iter().filter_map(request_code).collect()
}

fn check_reference(node: &Node<'_>, layouts: &HashSet<&str>) {
    if let Some(name) = node.string().filter(|name| !layouts.contains(name)) {
        let fix = format!("define sys.ioctl_structs.{name}, or correct the name");
        node.error(format!("there is no layout named {}", quote(name)), fix);
    }
}

fn check_layout(layout: &Node<'_>, layouts: &HashSet<&str>) {
    for field in layout.array() {
        let field = field.table();
        for name in ["name", "onlyif"] {
            field.get(name).and_then(|node| node.string());
        }
        // A string here is the name of the field that holds the number.
        for name in ["size", "array_len"] {
            field.get(name).filter(|n| !n.is_string()).and_then(|n| n.integer(0..=i64::MAX));
        }
        for (name, least) in [("unit", 0), ("alignment", 1), ("adjustment", i64::MIN)] {
            field.get(name).and_then(|node| node.integer(least..=i64::MAX));
        }
        field.choice("direction", &["none", "in", "out", "inout"].map(|name| (name, ())));
        match field.get("ptr") {
            Some(target) if target.is_string() => check_reference(&target, layouts),
            Some(target) => check_layout(&target, layouts),
            None => {}
        }
    }
}
