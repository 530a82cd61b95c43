//! What `docker login` has stored: in `config.json`, or with a credential helper.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sedge_manifest::path::quote;
use sedge_runtime::image::DOCKER_HUB;
use serde::Deserialize;

use crate::error::{Context, fail, if_there};
use crate::oci::or_default;

/// Docker Hub, as logins name it.
const HUB_KEY: &str = "https://index.docker.io/v1/";

pub enum Credentials {
    /// The whole `Authorization` header for a name and a password.
    Basic(String),
    /// An OAuth refresh token, for the token server.
    Identity(String),
    /// A token for the registry itself.
    Token(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConfigFile {
    #[serde(default, deserialize_with = "or_default")]
    auths: BTreeMap<String, Stored>,
    #[serde(default, deserialize_with = "or_default")]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

fn basic(user: &str, password: &str) -> Credentials {
    Credentials::Basic(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

/// A key may be a URL.
fn registry_of(key: &str) -> &str {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
    match rest.split('/').next().unwrap_or(rest) {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        host => host,
    }
}

fn entry_for<'a, T>(all: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let fits = |(key, _): &(&String, &T)| registry_of(key).eq_ignore_ascii_case(registry);
    all.get(registry).or_else(|| Some(all.iter().find(fits)?.1))
}

fn ask_helper(name: &str, registry: &str) -> io::Result<Option<Credentials>> {
    let program = format!("docker-credential-{name}");
    if name.contains('/') {
        fail!("{name:?} is not the name of a credential helper");
    }
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut helper = command.spawn().cannot("run", program.as_ref())?;
    let key = if registry == DOCKER_HUB { HUB_KEY } else { registry };
    // If it has not waited for the question, its answer or its status says why.
    let _ = helper.stdin.take().map(|mut stdin| stdin.write_all(key.as_bytes()));
    let output = helper.wait_with_output()?;
    if !output.status.success() {
        return match String::from_utf8_lossy(&output.stdout).trim() {
            text if text.contains("credentials not found") => Ok(None),
            text => fail!("{program} failed ({}): {text:.200}", output.status),
        };
    }
    let Ok(HelperAnswer { username, secret }) = serde_json::from_slice(&output.stdout) else {
        fail!("the answer of {program} is malformed");
    };
    Ok(match &*username {
        _ if secret.is_empty() => None,
        "<token>" => Some(Credentials::Identity(secret)),
        _ => Some(basic(&username, &secret)),
    })
}

/// No error shows a secret.
pub fn find(registry: &str) -> io::Result<Option<Credentials>> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let directory = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    let Some(path) = directory.map(|it| it.join("config.json")) else { return Ok(None) };
    let bytes = if_there(std::fs::read(&path)).cannot("read", &path)?.unwrap_or_default();
    let file: ConfigFile = match serde_json::from_slice(&bytes) {
        Ok(file) => file,
        Err(_) if bytes.trim_ascii().is_empty() => return Ok(None),
        Err(error) => fail!("{} is malformed in line {}", quote(&path), error.line()),
    };
    let helper = entry_for(&file.cred_helpers, registry).or(file.creds_store.as_ref());
    if let Some(helper) = helper.filter(|name| !name.is_empty())
        && let Some(credentials) = ask_helper(helper, registry)?
    {
        return Ok(Some(credentials));
    }
    let Some(stored) = entry_for(&file.auths, registry) else { return Ok(None) };
    let given = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    Ok((given(&stored.registrytoken).map(Credentials::Token))
        .or_else(|| given(&stored.identitytoken).map(Credentials::Identity))
        .or_else(|| given(&stored.auth).map(|auth| Credentials::Basic(format!("Basic {auth}"))))
        .or_else(|| given(&stored.username).map(|user| basic(&user, &stored.password))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_for_one_host_and_port() {
        let all = BTreeMap::from([(HUB_KEY.into(), 1), ("https://a.test:5000/v2/".into(), 2)]);
        let found =
            [DOCKER_HUB, "a.test:5000", "a.test", "docker.io.test"].map(|it| entry_for(&all, it));
        assert_eq!(found, [Some(&1), Some(&2), None, None]);
    }
}
