//! Builds layers and layouts, well-formed or not.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use sedge_runtime::image::Digest;
use serde_json::{Value, json};
use tar::{EntryType, Header};

pub const TAG: &str = "org.opencontainers.image.ref.name";

/// A tar archive, in which any name can stand.
#[derive(Default)]
pub struct Layer(Vec<u8>);

impl Layer {
    pub fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        data: &[u8],
        edit: impl Fn(&mut Header),
    ) -> Self {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_mtime(1000);
        header.set_size(data.len() as u64);
        edit(&mut header);
        header.set_cksum();
        self.0.extend([header.as_bytes(), data].concat());
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.entry(EntryType::Regular, path, text.as_bytes(), |_| {})
    }

    pub fn directory(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, b"", |_| {})
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, b"", |it| it.set_link_name_literal(target).unwrap())
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, b"", |it| it.set_link_name_literal(target).unwrap())
    }

    /// An extended header for the next entry.
    pub fn pax(self, records: &[(&str, &str)]) -> Self {
        let record = |(key, value): &(&str, &str)| {
            let mut texts =
                (0..).map(|more| (key.len() + value.len() + more, format!(" {key}={value}\n")));
            texts.find_map(|(len, rest)| Some(format!("{len}{rest}")).filter(|it| it.len() == len))
        };
        let text = String::from_iter(records.iter().flat_map(record));
        self.entry(EntryType::XHeader, "pax", text.as_bytes(), |_| {})
    }

    pub fn tar(self) -> Vec<u8> {
        [self.0, vec![0; 1024]].concat()
    }
}

pub fn layer() -> Layer {
    Layer::default()
}

/// What a host program makes of `input`.
pub fn filter(words: &[&str], input: &[u8]) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let output = Command::new(words[0]).args(&words[1..]).stdin(file).output().unwrap();
    assert!(output.status.success(), "{words:?}: {output:?}");
    output.stdout
}

/// The content of an OCI layout.
#[derive(Clone, Default)]
pub struct Layout {
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub entries: Vec<Value>,
}

pub fn config_for(tars: &[Vec<u8>]) -> Value {
    let diff_ids = Vec::from_iter(tars.iter().map(|tar| Digest::of(tar)));
    let config = json!({ "Env": ["PATH=/usr/bin"], "Cmd": null, "Labels": { "kept": "yes" } });
    let rootfs = json!({ "type": "layers", "diff_ids": diff_ids });
    json!({ "architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs })
}

impl Layout {
    /// It has one image, whose tag is `v1`, and whose layers are not compressed.
    pub fn of(tars: &[Vec<u8>]) -> Self {
        Self::with(&config_for(tars), tars)
    }

    pub fn with(config: &Value, blobs: &[Vec<u8>]) -> Self {
        let mut this = Self::default();
        let image = this.image(config, blobs);
        this.tag("v1", image);
        this
    }

    /// Gives its descriptor.
    pub fn blob(&mut self, kind: &str, bytes: &[u8]) -> Value {
        let digest = Digest::of(bytes);
        self.blobs.insert(digest.to_string(), bytes.to_vec());
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({ "mediaType": kind, "digest": digest, "size": bytes.len() })
    }

    fn document(&mut self, kind: &str, mut value: Value) -> Value {
        value["schemaVersion"] = 2.into();
        value["mediaType"] = format!("application/vnd.oci.image.{kind}").into();
        self.blob(kind, value.to_string().as_bytes())
    }

    pub fn image(&mut self, config: &Value, blobs: &[Vec<u8>]) -> Value {
        let kind = |blob: &[u8]| match blob {
            [0x1f, 0x8b, ..] => "layer.v1.tar+gzip",
            [0x28, 0xb5, ..] => "layer.v1.tar+zstd",
            _ => "layer.v1.tar",
        };
        let layers = Vec::from_iter(blobs.iter().map(|blob| self.blob(kind(blob), blob)));
        let config = self.blob("config.v1+json", config.to_string().as_bytes());
        self.document("manifest.v1+json", json!({ "config": config, "layers": layers }))
    }

    /// An index of images, each of which has the name of its architecture in the file `for`.
    pub fn index(&mut self, platforms: &[(&str, &str)]) -> Value {
        let entry = |&(architecture, variant): &(&str, &str)| {
            let tar = layer().file("for", &format!("{architecture}{variant}")).tar();
            let mut config = config_for(std::slice::from_ref(&tar));
            config["architecture"] = architecture.into();
            let mut entry = self.image(&config, &[filter(&["gzip"], &tar)]);
            entry["platform"] =
                json!({ "os": "linux", "architecture": architecture, "variant": variant });
            entry
        };
        let manifests = Vec::from_iter(platforms.iter().map(entry));
        self.document("index.v1+json", json!({ "manifests": manifests }))
    }

    pub fn tag(&mut self, tag: &str, mut descriptor: Value) {
        descriptor["annotations"] = json!({ TAG: tag });
        self.entries.push(descriptor);
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let path = |digest: &str| format!("blobs/{}", digest.replace(':', "/"));
        let index = json!({ "schemaVersion": 2, "manifests": self.entries });
        let own = [("index.json", index), ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" }))];
        let own = own.map(|(name, value)| (name.to_owned(), value.to_string().into()));
        self.blobs.iter().map(|(digest, bytes)| (path(digest), bytes.clone())).chain(own).collect()
    }

    pub fn write(&self, directory: &Path) {
        fs::create_dir_all(directory.join("blobs/sha256")).unwrap();
        for (name, bytes) in self.files() {
            fs::write(directory.join(name), bytes).unwrap();
        }
    }
}
