//! The host's cgroup hierarchies, and where a process lies in each.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// A cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Where the hierarchy is mounted.
    pub mount: PathBuf,
    /// With commas between them. Version 2 has none.
    pub controllers: String,
    pub directory: PathBuf,
}

impl Place {
    pub fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|own| own == controller)
    }
}

/// Whether these are of a host that has only version 2.
pub fn is_unified(places: &[Place]) -> bool {
    matches!(places, [only] if only.controllers.is_empty())
}

/// `process` is a pid, or `self`.
pub fn places_of(process: &str) -> Result<Vec<Place>> {
    let read = |path: &str| fs::read(path).with_context(|| format!("cannot read {path}"));
    let (mounts, own) = (read("/proc/self/mountinfo")?, read(&format!("/proc/{process}/cgroup"))?);
    Ok(parse(&String::from_utf8_lossy(&mounts), &String::from_utf8_lossy(&own)))
}

fn unescape(word: &str) -> PathBuf {
    let mut parts = word.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}

fn parse(mountinfo: &str, cgroups: &str) -> Vec<Place> {
    let place = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        mountinfo.lines().rev().find_map(|line| {
            let [_, _, _, root, mount, .., kind, _, options] = Vec::from_iter(line.split(' '))[..]
            else {
                return None;
            };
            let has = |controller| options.split(',').any(|option| option == controller);
            let is_it = match controllers {
                "" => kind == "cgroup2",
                _ => kind == "cgroup" && controllers.split(',').all(has),
            };
            let mount =
                Some(unescape(mount)).filter(|it| is_it && it.starts_with("/sys/fs/cgroup"))?;
            let directory = mount.join(Path::new(path).strip_prefix(unescape(root)).ok()?);
            Some(Place { mount, controllers: controllers.into(), directory })
        })
    };
    cgroups.lines().filter_map(place).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cgroup_lies_below_the_root_of_its_mount() {
        let mounts = "1 0 0:1 /a\\040b /sys/fs/cgroup/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let places = super::parse(mounts, "2:pids:/\n1:cpu,cpuacct:/a b/c\n0::/x:y\n");
        let found = Vec::from_iter(places.iter().flat_map(|it| it.directory.to_str()));
        assert_eq!(found, ["/sys/fs/cgroup/cpu/c", "/sys/fs/cgroup/unified/x:y"]);
        assert!(places[0].has("cpuacct") && !super::is_unified(&places));
    }
}
