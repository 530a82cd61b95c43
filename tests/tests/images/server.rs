//! A small HTTP server on loopback, which can play a registry, a token server or a proxy.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::build::Layout;

#[derive(Clone)]
pub struct Request {
    pub target: String,
    headers: Vec<String>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let pairs = self.headers.iter().filter_map(|line| line.split_once(": "));
        pairs.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

/// It answers one request on each connection, for as long as the tests run.
pub struct Server {
    /// With its port.
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut input = BufReader::new(stream);
    let lines = input.by_ref().lines().map_while(Result::ok);
    let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = headers.first()?.split(' ').nth(1)?.to_owned();
    let mut request = Request { target, headers, body: String::new() };
    let len = request.header("content-length").map_or(0, |len| len.parse().unwrap());
    input.take(len).read_to_string(&mut request.body).ok().map(|_| request)
}

impl Server {
    /// `answer` gives the bytes to send last.
    pub fn start(answer: impl Fn(&Request, &TcpStream) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this =
            Self { host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), this.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                let answer = answer.clone();
                std::thread::spawn(move || stream.write_all(&answer(&request, &stream)));
            }
        });
        this
    }

    /// The requests so far whose target has `part`.
    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.target.contains(part))
            .cloned()
            .collect()
    }
}

pub fn reply(status: u16, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let headers = String::from_iter(headers.iter().map(|line| format!("{line}\r\n")));
    let len = body.len();
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len}\r\n{headers}\r\n"
    );
    [head.as_bytes(), body].concat()
}

/// What a registry answers that has this layout's first image under the tag `v1`.
pub fn serve(layout: &Layout, request: &Request) -> Vec<u8> {
    let digest = match request.target.rsplit('/').next().unwrap() {
        "v1" => layout.entries[0]["digest"].as_str().unwrap(),
        digest => digest,
    };
    let range = request.header("range").map(|it| it["bytes=".len()..it.len() - 1].parse().unwrap());
    match (layout.blobs.get(digest), range) {
        (Some(blob), Some(start)) => reply(206, &[], &blob[start..]),
        (Some(blob), None) => reply(200, &[&format!("Docker-Content-Digest: {digest}")], blob),
        (None, _) => reply(404, &[], br#"{"errors": [{"message": "not\u001b here"}]}"#),
    }
}
