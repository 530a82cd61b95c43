//! The classes of device that `sedge.devices` can name. Each is data, and no code knows one by name.

mod class;
mod nvidia;
mod rdma;

pub use self::class::{Class, FdField, Flow, Node, Requests, Step, Userspace, Version};

pub static CLASSES: [Class; 2] = [nvidia::CLASS, rdma::CLASS];

/// Whether `text` is what a path or a name in a [`Class`] stands for.
pub fn matches(pattern: &str, text: &str) -> bool {
    match (pattern.strip_suffix('*'), pattern.strip_suffix('#')) {
        (Some(start), _) => text.starts_with(start),
        (_, Some(start)) => text
            .strip_prefix(start)
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit())),
        _ => text == pattern,
    }
}

impl Class {
    /// Whether `path` is something that it brings, or a directory of nothing but such things.
    pub fn brings(&self, path: &str) -> bool {
        let nodes = self.nodes.iter().flat_map(|node| node.paths.iter());
        let is_it = |pattern: &str| {
            let is_listed = pattern.strip_suffix("/*") == Some(path);
            is_listed
                || path
                    .match_indices('/')
                    .map(|(end, _)| &path[..end])
                    .chain([path])
                    .any(|it| matches(pattern, it))
        };
        nodes.chain(self.kernel.iter()).any(is_it) && !self.withheld.contains(path)
    }

    /// The index in [`Self::nodes`] of the one at `path`.
    pub fn node_at(&self, path: &str) -> Option<usize> {
        let is_it = |node: &Node| node.paths.iter().any(|pattern| matches(pattern, path));
        self.nodes.iter().position(is_it).filter(|_| !self.withheld.contains(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_its_own_nodes_and_not_those_beside_them() {
        let owner = |path| CLASSES.iter().find(|it| it.node_at(path).is_some()).map(|it| it.name);
        for path in ["/dev/nvidia12", "/dev/nvidia-uvm", "/dev/nvidia-caps/nvidia-cap12"] {
            assert_eq!(owner(path), Some("nvidia"), "{path}");
        }
        assert_eq!(owner("/dev/infiniband/uverbs0"), Some("rdma"));
        for path in ["/dev/nvidia-modeset", "/dev/nvidia-caps/nvidia-cap1", "/dev/infiniband/umad0"]
        {
            assert_eq!(owner(path), None, "{path}");
        }
    }

    #[test]
    fn a_path_that_is_looked_for_names_its_class() {
        let owner = |path| CLASSES.iter().find(|it| it.brings(path)).map(|it| it.name);
        assert_eq!(owner("/sys/class/infiniband_verbs"), Some("rdma"));
        assert_eq!(owner("/proc/driver/nvidia/params"), Some("nvidia"));
        assert_eq!(["/sys/class", "/dev", "/proc/driver/rtc"].map(owner), [None; 3]);
    }

    #[test]
    fn each_request_with_an_fd_is_one_that_its_node_takes() {
        for node in CLASSES.iter().flat_map(|class| class.nodes) {
            for Requests { value, .. } in node.fds.iter().filter_map(|field| field.requests) {
                assert!(node.requests.iter().any(|it| it.contains(value)), "{value:#x}");
            }
        }
    }
}
