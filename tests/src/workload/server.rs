//! An example server, moved to a free port.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Context, Result};

use super::{Job, Runner, Stage};

/// The port that each example's files name.
const PORTS: [(&str, &str); 3] = [("redis", "16379"), ("nginx", "18080"), ("postgres", "15432")];

pub struct Server {
    // Declared first, so that the server ends before its directory goes.
    pub job: Job,
    pub stage: Stage,
    pub port: u16,
}

impl Server {
    /// Starts `examples/NAME` and waits until it accepts connections.
    pub fn start(runner: &Runner, example: &str) -> Result<Self> {
        let usual = PORTS.iter().find(|(name, _)| *name == example).context("not a server")?.1;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let stage = Stage::of(example)?;
        for entry in fs::read_dir(stage.dir())? {
            let path = entry?.path();
            if path.is_file() {
                fs::write(&path, fs::read_to_string(&path)?.replace(usual, &port.to_string()))?;
            }
        }
        let job = Job::spawn(runner.command(&stage, example, &[])?)?;
        job.wait_until("it listened", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
        Ok(Self { job, stage, port })
    }
}
