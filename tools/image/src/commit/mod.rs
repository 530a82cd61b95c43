//! Writes the root of a store as an image: the layers of its base, and one more.

mod layer;
mod layout;

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::write::GzEncoder;
use sedge_manifest::path::quote;
use sedge_runtime::changes::{Base, Store, View};
use sedge_runtime::image::cache::{Cache, Layer};
use sedge_runtime::image::{Digest, Image, Reference};
use serde_json::{Value, json};

use self::layer::Contents;
use self::layout::Layout;
use crate::compression::Compression;
use crate::error::{Context, fail};
use crate::hashing::{CHUNK, Hashing, open_regular};
use crate::limits::Limits;
use crate::oci;
use crate::progress::Progress;
use crate::work::BLOBS;

/// By the grammar of the OCI annotation that holds it.
fn is_tag(tag: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    let is_separator = |text: &str| ["", "-", ".", "_", ":", "@", "+", "--", "/"].contains(&text);
    tag.starts_with(is_plain) && tag.ends_with(is_plain) && tag.split(is_plain).all(is_separator)
}

/// As RFC 3339 spells so many seconds after 1970.
fn date(seconds: u64) -> String {
    let (mut days, mut year, mut month) = (seconds / 86400, 1970, 0);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let len = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if days < len {
            break;
        }
        (days, year, month) = (days - len, year + month / 11, (month + 1) % 12);
    }
    let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    format!("{year}-{:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", month + 1, days + 1)
}

fn descriptor(media_type: &str, (digest, size): (Digest, u64)) -> Value {
    json!({ "mediaType": media_type, "digest": digest, "size": size })
}

/// Copies an image's layers. Gives their descriptors, and its config with all that Sedge does not know.
fn copy_base(
    image: &Image,
    layout: &Layout,
    progress: &Progress,
) -> io::Result<(Vec<Value>, Value)> {
    let id: Digest = image.id().parse().map_err(io::Error::other)?;
    let blobs = Cache::find().map_err(io::Error::other)?.image_path(&id).join(BLOBS);
    let mut layers = Vec::new();
    for Layer { media_type, digest, size } in &image.record().layers {
        let path = blobs.join(digest.hex());
        if !layout.has(digest, *size) {
            let bar = progress.bar(format!("copying layer {}", layers.len() + 1), *size);
            let file = open_regular(&path).cannot("read", &path)?;
            let copy = |to: &mut dyn Write| io::copy(&mut bar.wrap_read(file), to).map(drop);
            layout.add(Some(digest), copy).cannot("copy", &path)?;
        }
        layers.push(descriptor(media_type, (digest.clone(), *size)));
    }
    let path = blobs.join(id.hex());
    let config = fs::read(&path).cannot("read", &path)?;
    crate::hashing::check_digest(&Digest::of(&config), &id).cannot("read", &path)?;
    Ok((layers, serde_json::from_slice(&config)?))
}

/// Says in a config that a layer has been put on top.
fn extend_config(config: &mut Value, diff_id: Digest) -> io::Result<()> {
    if !config["rootfs"].is_object() {
        fail!("the config of its image is malformed");
    }
    let now = date(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (mut diff_ids, mut history) =
        (list(&config["rootfs"]["diff_ids"]), list(&config["history"]));
    // A history must have a step for each layer.
    let steps = history.iter().filter(|step| step["empty_layer"] != true).count();
    history.extend((steps..diff_ids.len()).map(|_| json!({ "created": now })));
    history.push(json!({ "created": now, "created_by": "sedge commit" }));
    diff_ids.push(json!(diff_id));
    config["rootfs"]["diff_ids"] = diff_ids.into();
    (config["history"], config["created"]) = (history.into(), now.into());
    Ok(())
}

/// Gives the layer's descriptor, and its digest before compression.
fn write_layer(
    contents: &Contents<'_>,
    layout: &Layout,
    progress: &Progress,
) -> io::Result<(Value, Digest)> {
    let (bar, mut diff_id) = (progress.bar("writing the new layer".into(), contents.size()), None);
    let blob = layout.add(None, |to| {
        let packer = Hashing::new(GzEncoder::new(to, flate2::Compression::default()));
        let output = contents.write(BufWriter::with_capacity(CHUNK, packer), &bar)?;
        let (digest, _, packer) = output.into_inner().map_err(|it| it.into_error())?.finish();
        diff_id = Some(digest);
        packer.finish().map(drop)
    })?;
    Ok((
        descriptor(Compression::Gzip.media_type(), blob),
        diff_id.expect("the layer has been written"),
    ))
}

/// Gives the new image's id.
pub fn commit(store: &Path, output: &Reference, progress: &Progress) -> io::Result<Digest> {
    let Reference::Layout(directory, tag) = output else {
        fail!("the output must be oci:DIR[:TAG]; `skopeo copy` can take the image on from there");
    };
    let tag = tag.as_deref().unwrap_or("latest");
    if !is_tag(tag) {
        fail!(
            "{tag:?} is no tag, which has letters and digits with one of - . _ : @ + / between them"
        );
    }
    let (limits, store) =
        (Limits::from_environment()?, Store::open(store).map_err(io::Error::other)?);
    let root = store.overlays().iter().find(|overlay| overlay.path == Path::new("/"));
    let is_system = |base: &Base| !matches!(base, Base::Directory { is_roots: false, .. });
    let Some(root) = root.filter(|root| is_system(&root.base)) else {
        fail!(
            "it is not from a run with --image or --root; `sedge apply` makes its changes on the host"
        );
    };
    for other in store.overlays().iter().filter(|overlay| overlay.path != root.path) {
        progress
            .warn(format_args!("the overlay at {} is no part of the image", quote(&other.path)));
    }
    let view = &View::open(root).map_err(io::Error::other)?;
    let (contents, base) = match &root.base {
        Base::Image { reference, id } => {
            let image = Image::open(reference, Some(id)).map_err(io::Error::other)?;
            (Contents::changes(view)?, Some(image))
        }
        Base::Directory { path, .. } => {
            let own = [store.path().to_owned(), directory.canonicalize().unwrap_or_default()];
            let inside = own.iter().filter_map(|it| it.strip_prefix(path).ok());
            let left_out = Vec::from_iter(inside.map(|it| it.as_os_str().as_bytes()));
            (Contents::whole(view, &left_out)?, None)
        }
    };
    limits.size.check(contents.size(), "the new layer")?;

    let layout = &Layout::open(directory, limits.document)?;
    let (mut layers, mut config) = match &base {
        Some(image) => copy_base(image, layout, progress)?,
        None => {
            let rootfs = json!({ "type": "layers" });
            (
                Vec::new(),
                json!({ "architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs }),
            )
        }
    };
    let (layer, diff_id) = write_layer(&contents, layout, progress)?;
    layers.push(layer);
    extend_config(&mut config, diff_id)?;
    let add = |value: &Value| layout.add(None, |to| Ok(serde_json::to_writer(to, value)?));
    let (id, size) = add(&config)?;
    let config = descriptor(oci::CONFIG, (id.clone(), size));
    let manifest = json!({ "schemaVersion": 2, "mediaType": oci::MANIFEST, "config": config, "layers": layers });
    layout.set_tag(tag, descriptor(oci::MANIFEST, add(&manifest)?)).map(|()| id)
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_know_leap_years() {
        let dates = [0, 951_868_799, 1_767_225_599, 4_107_542_400].map(super::date);
        let expected = [
            "1970-01-01T00:00:00Z",
            "2000-02-29T23:59:59Z",
            "2025-12-31T23:59:59Z",
            "2100-03-01T00:00:00Z",
        ];
        assert_eq!(dates, expected);
    }
}
