//! A directory with Sedge, manifests and programs, in which scripts run.

use std::fs;

use anyhow::Result;
use sedge_tests::ManifestBuilder;
use sedge_tests::workload::{SedgeCopy, Stage};

/// `start MANIFEST ARGS...` runs the instance `$name`, and waits for a line in the file `output`.
/// Fd 7 is its input.
const PRELUDE: &str = r#"name=test$$
start() {
    cp $1.manifest $name.manifest; rm -f input output; mkfifo input
    $sedge run $name.manifest "${@:2}" <input >output & exec 7>input
    until [ -s output ]; do kill -0 $!; sleep 0.02; done
}"#;

pub struct Scene {
    pub stage: Stage,
    sedge: SedgeCopy,
}

impl Scene {
    /// It has `bash.manifest`.
    pub fn new() -> Result<Self> {
        let this = Self { stage: Stage::empty()?, sedge: SedgeCopy::new()? };
        this.add("bash", this.manifest("/bin/bash")).map(|()| this)
    }

    /// The guest can read the scene, and write its directory `data`.
    pub fn manifest(&self, program: &str) -> ManifestBuilder {
        let dir = self.stage.dir();
        ManifestBuilder::new(dir.join(program))
            .set_str("fs.root.type", "tmpfs")
            .system_dirs()
            .tmpfs("/tmp")
            .read_only(dir)
            .read_write(dir.join("data"))
            .start_dir(dir)
            .env("PATH", "/usr/bin:/bin")
    }

    pub fn add(&self, name: &str, manifest: ManifestBuilder) -> Result<()> {
        self.stage.write(&format!("{name}.manifest"), &manifest.to_string())?;
        self.shell("mkdir -p data").map(drop)
    }

    /// Makes the program `name` and its manifest.
    pub fn compile(&self, name: &str, source: &str) -> Result<()> {
        self.stage.write("check.h", include_str!("check.h"))?;
        self.stage.compile(name, source)?;
        self.add(name, self.manifest(name))
    }

    /// Gives what the script prints.
    pub fn shell(&self, script: &str) -> Result<String> {
        let sedge = self.sedge.path();
        Ok(self.stage.shell(&format!("sedge={}\n{PRELUDE}\n{script}", sedge.display()))?.stdout)
    }

    /// What a command of Sedge's says as it fails with status 125.
    pub fn refusal(&self, arguments: &str) -> Result<String> {
        self.shell(&format!("$sedge {arguments} 2>&1 && exit 1; [ $? = 125 ]"))
    }

    /// Makes the snapshot `saved` of a shell that runs `before`, and in a copy also `after`.
    pub fn save_shell(&self, before: &str, after: &str) -> Result<Vec<u8>> {
        let script = format!(
            "{before}\nread -r line </dev/sedge/snapshot; [ $line = restored ] || exit 0\n{after}"
        );
        self.stage.write("script", &script)?;
        self.shell("$sedge run --snapshot-to saved bash.manifest script")?;
        Ok(fs::read(self.stage.dir().join("saved"))?)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(fs::write(self.stage.write(name, "")?, bytes)?)
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
