//! Reads a configuration, and accounts for each key that the types have no place for.

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::log;

/// A configuration, or what a command takes of one in a file of its own.
pub trait Part: DeserializeOwned {
    /// What its keys begin with in a whole configuration.
    const PREFIX: &str;
}

impl Part for super::Spec {
    const PREFIX: &str = "";
}

impl Part for super::Process {
    const PREFIX: &str = "process.";
}

impl Part for super::Resources {
    const PREFIX: &str = "linux.resources.";
}

const NO_LABELS: &str = "Sedge sets no SELinux label; give --security-opt label=disable";
const NO_SCHEDULING: &str = "let the program set it, as by chrt, ionice or taskset";
const NO_LISTENER: &str = "a guest's notifications cannot leave its instance";
const NO_ID_MAPS: &str = "Sedge makes no ID-mapped mount";
const NO_LEAF_WEIGHT: &str = "Linux has had no such weight since 5.0";
const ONLY_LINUX: &str = "Sedge runs only Linux's programs, on Linux";

/// The specification's keys that Sedge cannot honour, without the indexes of lists, and why.
const REFUSED: &[(&str, &str)] = &[
    (
        "process.apparmorProfile",
        "Sedge applies no AppArmor profile; give --security-opt apparmor=unconfined",
    ),
    ("process.selinuxLabel", NO_LABELS),
    ("process.scheduler", NO_SCHEDULING),
    ("process.ioPriority", NO_SCHEDULING),
    ("process.execCPUAffinity", NO_SCHEDULING),
    ("process.commandLine", ONLY_LINUX),
    ("mounts.uidMappings", NO_ID_MAPS),
    ("mounts.gidMappings", NO_ID_MAPS),
    ("linux.mountLabel", NO_LABELS),
    ("linux.intelRdt", "Sedge does not use resctrl"),
    ("linux.memoryPolicy", "let the program set it, as by numactl"),
    ("linux.netDevices", "let the engine move the interface into the network namespace"),
    ("linux.personality", "a guest is a 64-bit program"),
    ("linux.timeOffsets", "a guest has the host's clocks"),
    ("linux.seccomp.listenerPath", NO_LISTENER),
    ("linux.seccomp.listenerMetadata", NO_LISTENER),
    ("linux.resources.memory.kernel", "Linux has ignored that limit since 5.16"),
    ("linux.resources.memory.checkBeforeUpdate", "Sedge leaves it to the kernel to refuse a limit"),
    ("linux.resources.blockIO.leafWeight", NO_LEAF_WEIGHT),
    ("linux.resources.blockIO.weightDevice.leafWeight", NO_LEAF_WEIGHT),
    ("freebsd", ONLY_LINUX),
    ("solaris", ONLY_LINUX),
    ("vm", ONLY_LINUX),
    ("windows", ONLY_LINUX),
    ("zos", ONLY_LINUX),
];

/// Whether a key asks for nothing that does not hold anyway.
fn is_idle(key: &str, value: &Value) -> bool {
    match (key, value) {
        ("process.apparmorProfile", _) if value == "unconfined" => true,
        ("linux.personality", _) => value["domain"] == "LINUX" && is_idle("", &value["flags"]),
        ("linux.resources.memory.kernel", _) if value == -1 => true,
        // Linux knows no other way.
        ("linux.resources.memory.useHierarchy", _) => true,
        // It is for Windows, and engines write it beside the ids.
        ("process.user.username", _) => true,
        (_, Value::Array(all)) => all.is_empty(),
        (_, Value::Object(all)) => all.values().all(|value| is_idle("", value)),
        _ => value.is_null() || value == false || value == 0 || value == "",
    }
}

/// Go writes `null` for an empty list. No string may hold a NUL, since each may become a C string.
fn tidy(value: &mut Value) -> Result<()> {
    match value {
        Value::Object(all) => {
            all.retain(|_, value| !value.is_null());
            all.values_mut().try_for_each(tidy)
        }
        Value::Array(all) => all.iter_mut().try_for_each(tidy),
        Value::String(text) if text.contains('\0') => bail!("{text:?} holds a NUL"),
        _ => Ok(()),
    }
}

fn names(path: &serde_ignored::Path<'_>) -> Vec<String> {
    use serde_ignored::Path::{Map, NewtypeStruct, NewtypeVariant, Root, Seq, Some};
    match path {
        Root => Vec::new(),
        Seq { parent, index } => [names(parent), vec![index.to_string()]].concat(),
        Map { parent, key } => [names(parent), vec![key.clone()]].concat(),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => names(parent),
    }
}

/// Refuses what Sedge cannot honour. The specification has an unknown key ignored, so that gets a
/// warning if the text `is_new`.
pub fn read<T: Part>(text: &[u8], is_new: bool) -> Result<T> {
    let mut whole: Value = serde_json::from_slice(text).context("it is not JSON")?;
    tidy(&mut whole)?;
    let mut others = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| others.push(names(&path));
    let part =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&whole, &mut note))
            .map_err(|error| anyhow!("{}{}: {}", T::PREFIX, error.path(), error.inner()))?;
    for names in others {
        let value = names.iter().fold(&whole, |above, name| match name.parse::<usize>() {
            Ok(index) if above.is_array() => &above[index],
            _ => &above[name],
        });
        let words = names.iter().map(String::as_str).filter(|it| it.parse::<usize>().is_err());
        let key = format!("{}{}", T::PREFIX, Vec::from_iter(words).join("."));
        match REFUSED.iter().find(|refused| refused.0 == key) {
            _ if is_idle(&key, value) => {}
            Some((_, why)) => bail!("{key} cannot be honoured: {why}"),
            None if is_new => log::warn(format_args!("the key {key:?} is unknown, and is ignored")),
            None => {}
        }
    }
    Ok(part)
}
