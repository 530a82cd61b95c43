//! The guest that these tests run, and its manifest.

use crate::{Ran, Scratch};

/// The mounts that a dynamic program needs.
pub const SYSTEM: &str = "{ path = '/usr', uri = 'file:/usr', read_only = true },
    { path = '/lib', uri = 'file:/lib', read_only = true },
    { path = '/lib64', uri = 'file:/lib64', read_only = true },";

impl Scratch {
    /// With the program `probe`, and a sound `probe.manifest`.
    pub fn with_probe() -> Self {
        let scratch = Self::new();
        scratch.write("probe.c", include_str!("guest/probe.c"));
        scratch.run(&["cc", "-g", "-pthread", "-o", "probe", "probe.c"]).expect(0, "");
        scratch.manifest(SYSTEM, "");
        scratch
    }

    pub fn with_probe_as_pid_1() -> Self {
        let scratch = Self::with_probe();
        scratch.manifest(SYSTEM, "sedge.as_pid_1 = true");
        scratch
    }

    /// Writes `probe.manifest` with these mounts besides the program and `/tmp`.
    pub fn manifest(&self, mounts: &str, more: &str) {
        let text = format!(
            "libos.entrypoint = '/probe'\nloader.insecure__use_cmdline_argv = true\n{more}
            fs.root.type = 'tmpfs'
            fs.mounts = [{{ path = '/tmp', type = 'tmpfs' }}, {{ path = '/probe', uri = 'file:probe' }}, {mounts}]"
        );
        self.write("probe.manifest", &text);
    }

    /// `sedge run OPTIONS probe ARGUMENTS`.
    pub fn probe(&self, options: &[&str], arguments: &[&str]) -> Ran {
        self.run(&[&["sedge", "run"], options, &["probe"], arguments].concat())
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn absolute(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}"))
            .1;
    }
}
