//! Writes manifests for tests.

use std::fmt;
use std::path::Path;

/// Builds the text of a manifest. Arguments after the manifest on `sedge run` go to the guest.
#[derive(Clone, Debug)]
pub struct ManifestBuilder {
    keys: Vec<(String, String)>,
    mounts: Vec<String>,
}

impl ManifestBuilder {
    /// A manifest that runs the guest path `entrypoint`. Its root is Sedge's working directory.
    pub fn new(entrypoint: impl AsRef<Path>) -> Self {
        Self { keys: Vec::new(), mounts: Vec::new() }
            .set("libos.entrypoint", quote_path("", entrypoint.as_ref()))
            .set("loader.insecure__use_cmdline_argv", true)
    }

    /// Sets a dotted key to `value`, which is TOML: a number, a boolean or a quoted string.
    pub fn set(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.keys.retain(|(old, _)| old != key);
        self.keys.push((key.to_owned(), value.to_string()));
        self
    }

    /// Sets a dotted key to a string.
    pub fn set_str(self, key: &str, value: &str) -> Self {
        self.set(key, quote(value))
    }

    /// Sets a variable of the guest's environment.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.set_str(&format!("loader.env.{}", quote(name)), value)
    }

    /// Sets the guest's user and group.
    pub fn ids(self, uid: u32, gid: u32) -> Self {
        self.set("loader.uid", uid).set("loader.gid", gid)
    }

    /// Sets the guest's first working directory.
    pub fn start_dir(self, guest: impl AsRef<Path>) -> Self {
        self.set("fs.start_dir", quote_path("", guest.as_ref()))
    }

    /// Makes a host directory the guest's `/`.
    pub fn root(self, host: impl AsRef<Path>) -> Self {
        self.set("fs.root.uri", quote_path("file:", host.as_ref()))
    }

    /// Mounts a host file or directory at `guest`. A later mount covers an earlier one.
    pub fn mount(
        mut self,
        guest: impl AsRef<Path>,
        host: impl AsRef<Path>,
        read_only: bool,
    ) -> Self {
        let (path, uri) = (quote_path("", guest.as_ref()), quote_path("file:", host.as_ref()));
        self.mounts.push(format!("{{ path = {path}, uri = {uri}, read_only = {read_only} }}"));
        self
    }

    /// Mounts a host path at the same guest path, read-only.
    pub fn read_only(self, path: impl AsRef<Path>) -> Self {
        self.mount(&path, &path, true)
    }

    /// Mounts a host path at the same guest path, writable.
    pub fn read_write(self, path: impl AsRef<Path>) -> Self {
        self.mount(&path, &path, false)
    }

    /// Mounts a host path at the same guest path, with the promise that it does not change.
    pub fn immutable(mut self, path: impl AsRef<Path>) -> Self {
        let (guest, uri) = (quote_path("", path.as_ref()), quote_path("file:", path.as_ref()));
        self.mounts.push(format!("{{ path = {guest}, uri = {uri}, immutable = true }}"));
        self
    }

    /// Mounts a view of a host directory that the guest can change.
    pub fn overlay(mut self, guest: impl AsRef<Path>, host: impl AsRef<Path>) -> Self {
        let (path, uri) = (quote_path("", guest.as_ref()), quote_path("file:", host.as_ref()));
        self.mounts.push(format!("{{ type = \"overlay\", path = {path}, uri = {uri} }}"));
        self
    }

    /// Mounts an empty `tmpfs`.
    pub fn tmpfs(mut self, guest: impl AsRef<Path>) -> Self {
        let path = quote_path("", guest.as_ref());
        self.mounts.push(format!("{{ type = \"tmpfs\", path = {path} }}"));
        self
    }

    /// Mounts the host's programs, libraries and `/etc`, read-only.
    pub fn system_dirs(self) -> Self {
        ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"]
            .into_iter()
            .filter(|dir| Path::new(dir).exists())
            .fold(self, Self::read_only)
    }

    /// Writes the manifest to a file.
    pub fn write(&self, path: impl AsRef<Path>) -> std::io::Result<()> {
        std::fs::write(path, self.to_string())
    }
}

impl fmt::Display for ManifestBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in &self.keys {
            writeln!(out, "{key} = {value}")?;
        }
        writeln!(out, "fs.mounts = [")?;
        for mount in &self.mounts {
            writeln!(out, "  {mount},")?;
        }
        writeln!(out, "]")
    }
}

fn quote(text: &str) -> String {
    toml_writer::ToTomlValue::to_toml_value(&toml_writer::TomlStringBuilder::new(text).as_basic())
}

fn quote_path(scheme: &str, path: &Path) -> String {
    quote(&format!("{scheme}{}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_string() {
        let manifest = ManifestBuilder::new("/a\"b").env("X.Y", "1\n\\").to_string();
        assert!(manifest.contains(r#"libos.entrypoint = "/a\"b""#), "{manifest}");
        assert!(manifest.contains(r#"loader.env."X.Y" = "1\n\\""#), "{manifest}");
    }

    #[test]
    fn a_key_set_twice_keeps_the_last_value() {
        let manifest = ManifestBuilder::new("/a").ids(1, 1).ids(2, 2).to_string();
        assert_eq!(manifest.matches("loader.uid").count(), 1);
        assert!(manifest.contains("loader.uid = 2"));
    }
}
