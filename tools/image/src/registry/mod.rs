//! Reads one repository of a registry, by the OCI distribution specification.

mod credentials;
mod http;
mod login;

use std::io::{self, Read};
use std::sync::{Mutex, OnceLock};

use sedge_runtime::image::{DOCKER_HUB, Digest, Name, Version};
use serde_json::Value;
use ureq::BodyReader;
use ureq::http::Uri;

use self::credentials::Credentials;
use self::http::{Client, PAUSES, Request, Response, header};
use crate::error::{Context, fail};
use crate::hashing::check_digest;
use crate::limits::Limit;
use crate::oci;
use crate::progress::Progress;

const HUB_SERVER: &str = "registry-1.docker.io";

pub struct Registry {
    client: Client,
    name: Name,
    /// The repository's URL.
    base: String,
    /// They are looked for once the registry asks.
    credentials: OnceLock<Option<Credentials>>,
    /// The `Authorization` header.
    login: Mutex<Option<String>>,
    progress: Progress,
}

/// What a registry says of a failure.
fn reason(response: Response) -> String {
    let (status, body) = (response.status(), response.into_body().into_reader().take(1 << 16));
    let body: Value = serde_json::from_reader(io::BufReader::new(body)).unwrap_or_default();
    match body["errors"][0]["message"].as_str() {
        Some(message) => format!("{status}: {message:.300}"),
        None => status.to_string(),
    }
}

impl Registry {
    pub fn connect(name: &Name, progress: &Progress) -> io::Result<Self> {
        let server = if name.registry == DOCKER_HUB { HUB_SERVER } else { &name.registry };
        let plain: Uri = format!("http://{server}/v2/").parse().context(|| server)?;
        let is_local = http::is_loopback(&plain);
        let client = Client::new(is_local, progress)?;
        // A server that wants TLS answers 400, or nothing.
        let is_plain = is_local
            && client.send_once(&plain, &Request::default()).is_ok_and(|it| it.status() != 400);
        let base = format!(
            "{}://{server}/v2/{}",
            if is_plain { "http" } else { "https" },
            name.repository
        );
        let (credentials, login) = Default::default();
        Ok(Self {
            client,
            name: name.clone(),
            base,
            credentials,
            login,
            progress: progress.clone(),
        })
    }

    fn credentials(&self) -> Option<&Credentials> {
        let find = || {
            credentials::find(&self.name.registry).unwrap_or_else(|error| {
                self.progress.warn(format_args!("going on without a login: {error}"));
                None
            })
        };
        self.credentials.get_or_init(find).as_ref()
    }

    /// Logs in if it is asked to, as it is again when a token has run out.
    fn get(&self, path: &str, headers: &[(&str, &str)]) -> io::Result<Response> {
        let url = format!("{}/{path}", self.base);
        let send = |login: Option<&str>| {
            self.client.send(&Request { url: &url, headers, login, form: None })
        };
        let current = || self.login.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let known = current().clone();
        let mut response = send(known.as_deref())?;
        let Name { registry, repository, .. } = &self.name;
        if response.status() == 401
            && let Some(login) =
                login::answer(&self.client, &response, repository, self.credentials())?
        {
            response = send(Some(&login))?;
            *current() = Some(login);
        }
        let advice = match response.status().as_u16() {
            200 | 206 => return Ok(response),
            401 | 403 if self.credentials().is_some() => {
                "; the name is wrong, or your login from Docker's config.json is not good for it"
                    .into()
            }
            401 | 403 => format!("; the name is wrong, or it needs `docker login {registry}`"),
            _ => String::new(),
        };
        fail!("{registry} answers {}{advice}", reason(response))
    }

    /// A manifest or an index: that with this digest, or else the one that the user named.
    pub fn manifest(&self, digest: Option<&Digest>, limit: Limit) -> io::Result<Vec<u8>> {
        let version = digest.map_or(self.name.version.clone(), |it| Version::Digest(it.clone()));
        let kinds = [oci::INDEX, oci::MANIFEST, oci::DOCKER_INDEX, oci::DOCKER_MANIFEST].join(", ");
        let response =
            self.get(&format!("manifests/{}", version.as_str()), &[("accept", &kinds)])?;
        let expected = match version {
            Version::Digest(digest) => Some(digest),
            // The digest of the first schema leaves out its signature. That schema is refused later.
            _ if header(&response, "content-type").is_some_and(|it| it.ends_with("+prettyjws")) => {
                None
            }
            _ => header(&response, "docker-content-digest").and_then(|it| it.parse().ok()),
        };
        let bytes = limit.read_all(response.into_body().into_reader(), "the manifest")?;
        if let Some(expected) = expected {
            check_digest(&Digest::of(&bytes), &expected)
                .context(|| "the registry sends a wrong manifest")?;
        }
        Ok(bytes)
    }

    pub fn blob(&self, digest: &Digest, size: u64) -> io::Result<impl Read + use<'_>> {
        let path = format!("blobs/{digest}");
        let body = self.get(&path, &[])?.into_body().into_reader();
        Ok(Download { registry: self, path, body, size, offset: 0, failures: (0, 0) })
    }
}

/// A blob, which is taken up again where a connection has broken.
struct Download<'a> {
    registry: &'a Registry,
    path: String,
    body: BodyReader<'static>,
    size: u64,
    offset: u64,
    /// The offset at which it last broke, and how often it has there.
    failures: (u64, usize),
}

impl Download<'_> {
    fn resume(&mut self) -> io::Result<()> {
        let response =
            self.registry.get(&self.path, &[("range", &format!("bytes={}-", self.offset))])?;
        let known = if response.status() == 206 { 0 } else { self.offset };
        self.body = response.into_body().into_reader();
        // If this breaks off, so does the next read.
        let _ = io::copy(&mut self.body.by_ref().take(known), &mut io::sink());
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        loop {
            let trouble = match self.body.read(to) {
                Ok(0) if self.offset < self.size => "it ends early".into(),
                Ok(len) => {
                    self.offset += len as u64;
                    return Ok(len);
                }
                Err(_) if self.offset >= self.size => return Ok(0),
                Err(error) => error.to_string(),
            };
            let trouble =
                format!("the download broke at {} of {} bytes: {trouble}", self.offset, self.size);
            let failures = if self.failures.0 == self.offset { self.failures.1 } else { 0 };
            let Some(&pause) = PAUSES.get(failures) else { fail!("{trouble}") };
            self.failures = (self.offset, failures + 1);
            self.registry.client.pause(trouble, pause);
            self.resume()?;
        }
    }
}
