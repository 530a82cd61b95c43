//! One attempt of the probe's, and the ways in which it is held against the wall.

use std::os::unix::process::CommandExt;
use std::process::Command;

use sedge_tests::ManifestBuilder;

use crate::host::{self, can_judge, is_up};
use crate::scene::{Scene, succeed};

const LAYERS: [&str; 3] = ["namespaces", "landlock", "seccomp"];

pub struct Line<'a> {
    scene: &'a Scene,
    manifest: ManifestBuilder,
    arguments: [&'a str; 2],
    group: Option<i32>,
}

pub fn line<'a>(scene: &'a Scene, attempt: &'a str, target: &'a str) -> Line<'a> {
    Line { scene, manifest: scene.manifest(), arguments: [attempt, target], group: None }
}

/// The name in [`LAYERS`] that a layer or a version of one goes by.
fn whole(layer: &str) -> &str {
    if layer == "pids" { "namespaces" } else { layer.split('-').next().unwrap() }
}

impl Line<'_> {
    pub fn set(self, key: &str, value: &str) -> Self {
        Self { manifest: self.manifest.set(key, value), ..self }
    }

    /// Has Sedge started in this process group.
    pub fn in_group(self, group: i32) -> Self {
        Self { group: Some(group), ..self }
    }

    pub fn command(&self, without: &[&str]) -> Command {
        let mut command = self.scene.command_without(without, &self.manifest, &self.arguments);
        self.group.map(|group| command.process_group(group));
        command
    }

    pub fn by_host_calls(&self, without: &[&str]) -> String {
        succeed(&mut self.command(&[without, &["libos"]].concat()))
    }

    /// Each of `layers` stops the host calls by itself, and on each host that has it. No layer stops
    /// them but these and `also`.
    #[track_caller]
    pub fn stops_host_calls(&self, layers: &[&str], also: &[&str]) {
        let name = self.arguments;
        let is_held = |without: &[&str]| layers.iter().any(|layer| is_up(layer, without));
        for without in host::walled().filter(|without| is_held(without)) {
            assert_ne!(self.by_host_calls(without), "ok", "{name:?} without {without:?}");
        }
        if is_held(&[]) {
            let mut own = self.scene.own_command(&["libos"], &self.manifest, &name);
            self.group.map(|group| own.process_group(group));
            assert_ne!(succeed(&mut own), "ok", "{name:?} as the caller");
        }
        for layer in
            layers.iter().filter(|layer| can_judge(layer, format_args!("{} alone", name[0])))
        {
            let others: Vec<_> =
                LAYERS.into_iter().filter(|&other| other != whole(layer)).collect();
            assert_ne!(self.by_host_calls(&others), "ok", "{name:?} with only {layer}");
        }
        // Without namespaces, seccomp takes over from a layer that is left out.
        let stand_in = (!is_up("namespaces", &[])).then_some(&"seccomp");
        let all = layers.iter().chain(also).chain(stand_in);
        let all: Vec<_> = all.map(|layer| whole(layer)).collect();
        assert_eq!(self.by_host_calls(&all), "ok", "{name:?} without {all:?}");
    }

    #[track_caller]
    pub fn stops(&self, layers: &[&str], also: &[&str]) {
        if layers.iter().any(|layer| is_up(layer, &[])) {
            assert_ne!(succeed(&mut self.command(&[])), "ok", "{:?} by the guest", self.arguments);
        }
        self.stops_host_calls(layers, also);
    }

    /// On every host. Where only the broker may do it, the host call itself is refused.
    #[track_caller]
    pub fn passes_for_the_guest(&self) {
        for without in host::walled() {
            let told = succeed(&mut self.command(without));
            assert_eq!(told, "ok", "{:?} without {without:?}", self.arguments);
        }
    }

    #[track_caller]
    pub fn passes(&self) {
        assert_eq!(succeed(&mut self.command(&[])), "ok", "{:?} by the guest", self.arguments);
        assert_eq!(self.by_host_calls(&[]), "ok", "{:?}", self.arguments);
    }
}
