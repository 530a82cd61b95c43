//! Requests to a registry and to where it sends us: TLS, proxies, redirects and retries.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{self, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Error, Proxy};

use crate::error::{Context, fail};
use crate::progress::Progress;

pub type Response = http::Response<Body>;

const MAX_REDIRECTS: usize = 10;
/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause before each further attempt, unless the server asks for one of up to [`PATIENCE`].
pub const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(4)];

#[derive(Default)]
pub struct Request<'a> {
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    /// The `Authorization` header.
    pub login: Option<&'a str>,
    /// It makes the request a POST. It is as secret as the login.
    pub form: Option<&'a str>,
}

pub struct Client {
    direct: Agent,
    proxied: Option<Agent>,
    /// Whether the user has named a registry on this machine.
    is_local: bool,
    progress: Progress,
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// The host and the port, without what else in a URL may be secret.
fn server(url: &Uri) -> &str {
    url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

fn check_place(url: &Uri, is_local: bool) -> io::Result<()> {
    match url.scheme_str() {
        _ if is_loopback(url) && !is_local => {
            fail!("the registry sends us to {}, which is on this machine", server(url))
        }
        Some("https") => Ok(()),
        Some("http") if is_loopback(url) => Ok(()),
        _ => fail!("the registry sends us to {:?} without HTTPS", server(url)),
    }
}

fn follow(from: &Uri, location: &str) -> io::Result<Uri> {
    let (scheme, server) = (from.scheme_str().unwrap_or_default(), server(from));
    let directory = from.path().rsplit_once('/').unwrap_or_default().0;
    let url = match location.split(['/', '?']).next() {
        Some(start) if start.ends_with(':') => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{server}{location}"),
        _ if location.starts_with('?') => format!("{scheme}://{server}{}{location}", from.path()),
        _ => format!("{scheme}://{server}{directory}/{location}"),
    };
    url.parse().context(|| format!("{server} redirects to a bad URL"))
}

fn may_pass(error: &Error) -> bool {
    use ErrorKind::*;
    match error {
        Error::Io(error) => matches!(
            error.kind(),
            ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof | TimedOut
        ),
        error => matches!(error, Error::Timeout(_)),
    }
}

fn agent(proxy: Option<Proxy>) -> Agent {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder().tls_config(tls.build()).proxy(proxy);
    let config = config.timeout_connect(Some(PATIENCE)).timeout_per_read(Some(PATIENCE));
    let config = config.user_agent(concat!("sedge/", env!("CARGO_PKG_VERSION")));
    config.http_status_as_error(false).max_redirects(0).build().into()
}

impl Client {
    pub fn new(is_local: bool, progress: &Progress) -> io::Result<Self> {
        let variable = |name| Some((name, std::env::var(name).ok().filter(|it| !it.is_empty())?));
        let proxy = ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(variable);
        let proxy = proxy.map(|(name, url)| match Proxy::new(&url) {
            Ok(proxy) if !url.starts_with("socks") => Ok(agent(Some(proxy))),
            _ => fail!("{name} is not the URL of an HTTP proxy"),
        });
        let (direct, progress) = (agent(None), progress.clone());
        Ok(Self { direct, proxied: proxy.transpose()?, is_local, progress })
    }

    /// One attempt, with no redirect.
    pub fn send_once(&self, url: &Uri, request: &Request<'_>) -> Result<Response, Error> {
        let is_exempt =
            is_loopback(url) || Proxy::try_from_env().is_some_and(|it| it.is_no_proxy(url));
        let agent = self.proxied.as_ref().filter(|_| !is_exempt).unwrap_or(&self.direct);
        let login = request.login.map(|login| ("authorization", login));
        let headers = request.headers.iter().copied().chain(login);
        let built = headers.fold(http::Request::get(url), |all, (name, it)| all.header(name, it));
        match request.form {
            None => agent.run(built.body(())?),
            Some(form) => {
                let built = built.header("content-type", "application/x-www-form-urlencoded");
                agent.run(built.method("POST").body(form)?)
            }
        }
    }

    pub fn pause(&self, trouble: impl std::fmt::Display, pause: Duration) {
        self.progress.say(format_args!("{trouble}; trying again"));
        std::thread::sleep(pause);
    }

    fn send_patiently(&self, url: &Uri, request: &Request<'_>) -> io::Result<Response> {
        let (server, mut pauses) = (server(url), PAUSES.into_iter());
        loop {
            match (self.send_once(url, request), pauses.next()) {
                (Err(error), Some(pause)) if may_pass(&error) => {
                    self.pause(format_args!("{server}: {error}"), pause);
                }
                (Ok(response), Some(pause))
                    if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) =>
                {
                    let asked = header(&response, "retry-after").and_then(|it| it.parse().ok());
                    let pause = asked.map_or(pause, Duration::from_secs);
                    if pause > PATIENCE {
                        return Ok(response);
                    }
                    self.pause(format_args!("{server} answers {}", response.status()), pause);
                }
                (Ok(response), _) => return Ok(response),
                (Err(error), _) => {
                    let cause = error.into_io().to_string();
                    let advice = "; SSL_CERT_FILE can name the certificates to trust";
                    let advice = if cause.contains("certificate") { advice } else { "" };
                    fail!("cannot reach {server}: {cause}{advice}");
                }
            }
        }
    }

    /// Follows redirects. The login goes only to the server that it was meant for, and only that
    /// server can ask for one.
    pub fn send(&self, request: &Request<'_>) -> io::Result<Response> {
        let first: Uri = request.url.parse().context(|| "the registry gives a bad URL")?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            check_place(&url, self.is_local)?;
            let is_same = (url.scheme(), url.authority()) == (first.scheme(), first.authority());
            let public = Request { login: None, form: None, ..*request };
            let response = self.send_patiently(&url, if is_same { request } else { &public })?;
            match (response.status().as_u16(), header(&response, "location")) {
                (301..=303 | 307 | 308, Some(location)) => url = follow(&url, location)?,
                (401, _) if !is_same => {
                    fail!("{}, where the registry sends us, asks for a login", server(&url))
                }
                _ => return Ok(response),
            }
        }
        fail!("{} redirects more than {MAX_REDIRECTS} times", server(&first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_and_loopback_for_a_local_registry() {
        let allowed =
            |url: &str| [true, false].map(|it| check_place(&url.parse().unwrap(), it).is_ok());
        assert_eq!(allowed("https://a.test/"), [true, true]);
        for url in ["http://localhost/", "http://127.0.0.2:1/", "https://[::1]:1/"] {
            assert_eq!(allowed(url), [true, false], "{url}");
        }
        for url in ["http://a.test/", "http://localhost.test/", "http://localhost@a.test/", "/a"] {
            assert_eq!(allowed(url), [false, false], "{url}");
        }
    }

    #[test]
    fn a_location_can_be_relative() {
        let from = "https://a.test/b/c?d".parse().unwrap();
        for (location, url) in [
            ("http://e.test/f", "http://e.test/f"),
            ("//e.test/f", "https://e.test/f"),
            ("/f?g=https://h", "https://a.test/f?g=https://h"),
            ("?f", "https://a.test/b/c?f"),
            ("f", "https://a.test/b/f"),
        ] {
            assert_eq!(follow(&from, location).unwrap(), url);
        }
    }
}
