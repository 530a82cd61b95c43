//! Pulls from Debian's `docker-registry`, and from servers that misbehave.

use std::fs;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use sedge_runtime::image::Digest;
use sedge_tests::workload::Job;
use serde_json::{Value, json};

use crate::build::{Layout, filter, layer};
use crate::scene::{Scene, finish, has, refuse, succeed};
use crate::server::{Server, reply, serve};

/// `alice` with the password `secret`.
const HTPASSWD: &str = "alice:$2b$04$o.VT0D4WUxI6t.MHHjJm2.jzV99/bf0kAaQnTqLNmVOIWNU.Bof6.";
const BASIC: &str = "Basic YWxpY2U6c2VjcmV0";

/// Gives its port too. All of a scene's registries have the same images.
fn start_registry(scene: &Scene, name: &str, auth: Option<Value>) -> (Job, String) {
    let storage = json!({ "filesystem": { "rootdirectory": scene.path("storage") } });
    let mut config =
        json!({ "version": "0.1", "storage": storage, "http": { "addr": "127.0.0.1:0" } });
    if let Some(auth) = auth {
        config["http"]["tls"] = json!({ "certificate": "cert.pem", "key": "key.pem" });
        config["auth"] = auth;
    }
    let mut command = scene.stage.host_command("docker-registry");
    command.arg("serve").arg(scene.stage.write(name, &config.to_string()).unwrap());
    let job = Job::spawn(command).unwrap();
    let port = || {
        let log = job.stderr();
        Some(log.split_once("listening on 127.0.0.1:")?.1.split_once([',', '"'])?.0.to_owned())
    };
    job.wait_until("it listened", || port().is_some()).unwrap();
    let port = port().unwrap();
    (job, port)
}

/// It gives alice a token to pull `app`, and others one for nothing.
fn start_token_server(scene: &Scene) -> Server {
    let pem = fs::read_to_string(scene.path("cert.pem")).unwrap();
    let certificate = String::from_iter(pem.lines().filter(|line| !line.starts_with('-')));
    let token = |access: Value| {
        let header = json!({ "typ": "JWT", "alg": "RS256", "x5c": [certificate] });
        let claims = json!({ "iss": "tests", "aud": "tests", "exp": 1u64 << 33, "access": access });
        let text = [header, claims].map(|it| URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
        let key = scene.path("key.pem").display().to_string();
        let signature = filter(&["openssl", "dgst", "-sha256", "-sign", &key], text.as_bytes());
        format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature))
    };
    let good = token(json!([{ "type": "repository", "name": "app", "actions": ["pull"] }]));
    let useless = token(json!([]));
    Server::start(move |request, _| {
        let question = format!("{}{}", request.target, request.body);
        let answer = match request.header("authorization") {
            _ if !question.contains("scope=repository%3Aapp%3Apull&service=tests") => json!({}),
            Some(BASIC) => json!({ "token": good }),
            Some(_) => return reply(401, &[], b""),
            None if request.body.contains("refresh_token=a%26b") => json!({ "access_token": good }),
            None => json!({ "token": useless }),
        };
        reply(200, &[], answer.to_string().as_bytes())
    })
}

/// Whatever it is asked for, it connects to this port.
fn start_proxy(port: &str) -> Server {
    let address = format!("127.0.0.1:{port}");
    Server::start(move |_, mut client| {
        let server = &TcpStream::connect(&address).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write));
        };
        std::thread::scope(|scope| (scope.spawn(|| pass(client, server)), pass(server, client)).1);
        Vec::new()
    })
}

fn log_in(scene: &Scene, config: Value) {
    scene.stage.write("config.json", &config.to_string()).unwrap();
}

#[test]
fn docker_registry_serves_indexes_over_http_and_over_tls_with_logins() {
    if !has(&["docker-registry", "skopeo", "openssl"]) {
        return;
    }
    let (scene, mut layout) = (Scene::new(), Layout::default());
    let index = layout.index(&[("arm64", ""), ("amd64", "")]);
    layout.tag("v1", index.clone());
    layout.write(&scene.path("oci"));
    let (_open, port) = start_registry(&scene, "open.yml", None);
    let app = format!("localhost:{port}/app");
    scene.shell(&format!(
        "push() {{ XDG_RUNTIME_DIR=$PWD skopeo --insecure-policy copy --all --dest-tls-verify=false \"$@\"; }}
         push oci:oci:v1 docker://{app}:latest
         push --format v2s2 oci:oci:v1 docker://{app}:docker
         openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -keyout key.pem -out cert.pem \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:0.0.0.0"
    ));
    let trusting = |reference: &str| {
        let mut command = scene.pulling(reference);
        command.env("SSL_CERT_FILE", "cert.pem").env("PATH", scene.stage.dir());
        command
    };
    let check = |command| {
        let id = succeed(command);
        assert_eq!(scene.tree(&id), "for=amd64");
        succeed(scene.sedge(&["image", "remove", &id]));
    };
    let pinned = format!("{app}@{}", index["digest"].as_str().unwrap());
    for reference in [&app, &format!("docker://{app}:docker"), &pinned] {
        check(scene.pulling(reference));
    }
    refuse(scene.pulling(&format!("{app}:none")), "404 Not Found: manifest unknown");

    let tokens = start_token_server(&scene);
    let realm = format!("http://{}/token", tokens.host);
    let auth = json!({ "realm": realm, "service": "tests", "issuer": "tests", "rootcertbundle": "cert.pem" });
    let (_guarded, port) = start_registry(&scene, "token.yml", Some(json!({ "token": auth })));
    let (host, app) = (format!("127.0.0.1:{port}"), &format!("127.0.0.1:{port}/app"));
    refuse(scene.pulling(app), "SSL_CERT_FILE");
    refuse(trusting(app), &format!("`docker login {host}`"));
    log_in(&scene, json!({ "auths": { &host: { "auth": STANDARD.encode("alice:wrong") } } }));
    refuse(trusting(app), "your login from Docker's config.json");
    log_in(&scene, json!({ "auths": { format!("https://{host}/v2/"): { "auth": &BASIC[6..] } } }));
    let before = tokens.requests("").len();
    check(trusting(app));
    assert_eq!(tokens.requests("").len(), before + 1);
    log_in(&scene, json!({ "auths": { &host: { "identitytoken": "a&b" } } }));
    check(trusting(app));
    let helper = format!(
        r#"#!/bin/sh
           read -r host; [ "$1 $host" = "get {host}" ] && echo '{{"Username": "alice", "Secret": "secret"}}'"#
    );
    scene.stage.write("helper", &helper).unwrap();
    scene.shell("install helper docker-credential-own");
    log_in(&scene, json!({ "credsStore": "missing", "credHelpers": { &host: "own" } }));
    check(trusting(app));
    log_in(&scene, json!({ "credsStore": "missing" }));
    refuse(trusting(app), "without a login: cannot run \"docker-credential-missing\"");

    // 0.0.0.0 leads to this machine, but is no loopback address, for which a proxy is left out.
    scene.stage.write("htpasswd", HTPASSWD).unwrap();
    let auth = json!({ "htpasswd": { "realm": "tests", "path": "htpasswd" } });
    let (_basic, port) = start_registry(&scene, "basic.yml", Some(auth));
    let (proxy, host) = (start_proxy(&port), format!("0.0.0.0:{port}"));
    log_in(&scene, json!({ "auths": { &host: { "username": "alice", "password": "secret" } } }));
    for (exempt, is_used) in [("0.0.0.0", false), ("", true)] {
        let mut command = trusting(&format!("{host}/app"));
        command.env("HTTPS_PROXY", format!("http://{}", proxy.host)).env("NO_PROXY", exempt);
        check(command);
        assert_eq!(!proxy.requests(&host).is_empty(), is_used);
    }
}

fn small() -> Layout {
    Layout::of(&[layer().file("a", "1").tar()])
}

#[test]
fn a_redirect_gets_no_login_and_plain_http_is_for_loopback() {
    let storage = Server::start(|request, _| match &*request.target {
        "/v2/nosy/manifests/v1" => reply(401, &["WWW-Authenticate: Basic realm=x"], b""),
        _ => serve(&small(), request),
    });
    let port = storage.host.rsplit(':').next().unwrap().to_owned();
    let registry = Server::start(move |request, _| {
        let target = &request.target;
        let location = match target.split('/').nth(2) {
            Some("loop") => target.clone(),
            Some("plain") => format!("http://0.0.0.0:{port}{target}"),
            _ => format!("http://127.0.0.1:{port}{target}"),
        };
        match request.header("authorization") {
            Some(BASIC) => reply(307, &[&format!("Location: {location}")], b""),
            _ => reply(401, &["WWW-Authenticate: Basic realm=x"], b""),
        }
    });
    let (scene, host) = (Scene::new(), &registry.host);
    let login = json!({ "auth": &BASIC[6..] });
    log_in(&scene, json!({ "auths": { host: login, &storage.host: login } }));
    assert_eq!(scene.tree(&scene.pull(&format!("{host}/app:v1"))), "a=1");
    refuse(scene.pulling(&format!("{host}/nosy:v1")), "asks for a login");
    refuse(scene.pulling(&format!("{host}/loop:v1")), "redirects more than");
    refuse(scene.pulling(&format!("{host}/plain:v1")), "without HTTPS");
    let logins = storage.requests("").into_iter().map(|it| it.header("authorization").is_some());
    assert_eq!(Vec::from_iter(logins), [false; 4]);
}

#[test]
fn a_pull_outlasts_busy_servers_broken_connections_and_short_lived_tokens() {
    let count = AtomicUsize::new(0);
    let registry = Server::start(move |request, stream| {
        let realm = format!(
            "WWW-Authenticate: Bearer realm=\"http://{}/token\"",
            stream.local_addr().unwrap()
        );
        let (now, whole) = (count.load(Relaxed), serve(&small(), request));
        match &request.target {
            target if target.starts_with("/token") => {
                return reply(200, &[], json!({ "token": now.to_string() }).to_string().as_bytes());
            }
            _ if now == 0 => _ = count.fetch_add(1, Relaxed),
            _ if request.header("authorization") != Some(&format!("Bearer {now}")) => {
                return reply(401, &[&realm], b"");
            }
            _ => _ = count.fetch_add(1, Relaxed),
        }
        if whole.len() > 2000 { whole[..1000].to_vec() } else { whole }
    });
    let scene = Scene::new();
    assert_eq!(scene.tree(&scene.pull(&format!("{}/app:v1", registry.host))), "a=1");
    assert!(registry.requests("blobs").last().unwrap().header("range").is_some());

    let busy = Server::start(|_, _| reply(429, &["Retry-After: 0"], b""));
    refuse(scene.pulling(&format!("{}/app:v1", busy.host)), "429 Too Many Requests");
    assert_eq!(busy.requests("manifests").len(), 4);
}

#[test]
fn a_registry_that_lies_is_caught() {
    let registry = Server::start(|request, _| {
        let mut answer = serve(&small(), request);
        match request.target.split('/').collect::<Vec<_>>()[2..] {
            ["manifest", "manifests", _] | ["blob", "blobs", _] => *answer.last_mut().unwrap() ^= 1,
            ["old", ..] => return reply(200, &[], br#"{"schemaVersion": 1}"#),
            _ => {}
        }
        answer
    });
    let (scene, host) = (Scene::new(), &registry.host);
    let pinned = format!("manifest@{}", small().entries[0]["digest"].as_str().unwrap());
    for (name, why) in [
        ("manifest:v1", "sends a wrong manifest"),
        (&pinned, "sends a wrong manifest"),
        ("blob:v1", "its config: its digest is"),
        ("old:v1", "schema version 1"),
        (&format!("app@{}", Digest::of(b"")), "not\\u{1b} here"),
    ] {
        refuse(scene.pulling(&format!("{host}/{name}")), why);
    }
    assert_eq!(scene.count("images"), 0);
    assert_eq!(finish(scene.sedge(&["image", "pull", "-q", &format!("{host}/app:v1")])).stderr, "");
}
