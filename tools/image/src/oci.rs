//! The JSON documents of the OCI image format. Docker's differ only in their media types.

use std::collections::BTreeMap;
use std::io;

use sedge_runtime::image::{Config, Digest};
use serde::{Deserialize, Deserializer};

use crate::error::{Context, fail};

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";

/// The annotation that holds a tag in a layout.
pub const TAG: &str = "org.opencontainers.image.ref.name";

/// A name in a layer that starts so removes the rest of that name from the layers below.
pub const WHITEOUT: &[u8] = b".wh.";

/// Go writes `null` for an empty list.
pub fn or_default<'a, D: Deserializer<'a>, T: Default + Deserialize<'a>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// It names a blob.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    /// As text, so that another algorithm does no harm in an entry that is not used.
    digest: String,
    pub size: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub platform: Platform,
    #[serde(default, deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn digest(&self) -> io::Result<Digest> {
        self.digest.parse().map_err(io::Error::other)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Platform {
    pub fn is_given(&self) -> bool {
        !self.architecture.is_empty()
    }

    fn can_run(&self) -> bool {
        matches!(&*self.os, "linux" | "") && matches!(&*self.architecture, "amd64" | "x86_64" | "")
    }

    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
    }
}

/// The entry of an index that every x86-64 processor runs, or else the nearest to that.
pub fn choose_platform(entries: &[Descriptor]) -> io::Result<&Descriptor> {
    let fitting = entries.iter().filter(|it| it.platform.can_run());
    match fitting.min_by_key(|it| (!it.platform.is_given(), &it.platform.variant)) {
        Some(entry) => Ok(entry),
        None if entries.is_empty() => fail!("its index is empty"),
        None => {
            let names = Vec::from_iter(entries.iter().map(|it| it.platform.name()));
            fail!("it has no image for linux/amd64, only for {}", names.join(", "))
        }
    }
}

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    schema_version: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub manifests: Vec<Descriptor>,
    pub config: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_default")]
    pub layers: Vec<Descriptor>,
}

impl Document {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let this: Self = serde_json::from_slice(bytes).context(|| "it is malformed")?;
        if this.schema_version != 2 {
            fail!("it has schema version {}, and Sedge reads version 2", this.schema_version);
        } else if this.config.is_some() && !this.manifests.is_empty() {
            fail!("it is both an index and a manifest");
        }
        Ok(this)
    }
}

/// What Sedge uses of an image's config.
#[derive(Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    platform: Platform,
    pub created: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    config: Execution,
    pub rootfs: Rootfs,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Execution {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
pub struct Rootfs {
    /// The digest of each layer once it is decompressed.
    #[serde(default, deserialize_with = "or_default")]
    pub diff_ids: Vec<Digest>,
}

impl ImageConfig {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let this: Self = serde_json::from_slice(bytes).context(|| "its config is malformed")?;
        if !this.platform.can_run() {
            fail!("it is for {}, and Sedge runs linux/amd64", this.platform.name());
        }
        Ok(this)
    }

    pub fn into_config(self) -> Config {
        let Execution { entrypoint, cmd, env, user, working_dir } = self.config;
        let [entrypoint, cmd, env] = [entrypoint, cmd, env].map(Option::unwrap_or_default);
        let [user, working_directory] = [user, working_dir].map(Option::unwrap_or_default);
        Config { entrypoint, cmd, env, user, working_directory }
    }
}
