//! How two of the runtime's processes take turns. Each message is a value, or the error of its sender.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Error, Result};
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host;

pub struct Channel(pub UnixStream);

impl Channel {
    /// Runs `child` in a new process, with the other end.
    pub fn fork(child: impl FnOnce(&Self) -> Result<()>) -> Result<(Pid, Self)> {
        let (own, other) = UnixStream::pair().context("cannot make a socket")?;
        let (mut own, other) = (Some(Self(own)), Self(other));
        let pid = host::fork(|| {
            own = None;
            child(&other).inspect_err(|error| other.fail(error)).is_err().into()
        })?;
        Ok((pid, own.context("the socket is lost")?))
    }

    /// Leaves this end to a new process, and sends its pid. That must receive before it sends.
    pub fn pass_on(&self, child: impl FnOnce(Self) -> i32) -> Result<()> {
        let copy = Self(self.0.try_clone()?);
        let pid = host::fork(|| {
            // The caller's frames never end in the child.
            host::release([self.0.as_raw_fd()]);
            child(copy)
        })?;
        self.send(pid.as_raw_pid());
        Ok(())
    }

    pub fn receive_pid(&self) -> Result<Pid> {
        Pid::from_raw(self.receive()?).context("no process was started")
    }

    /// If the other has gone, the next [`Self::receive`] says so.
    fn write<T: Serialize>(&self, message: Result<T, String>) {
        let _ = (&self.0).write_all(&serde_json::to_vec(&message).unwrap_or_default());
    }

    pub fn send(&self, value: impl Serialize) {
        self.write(Ok(value));
    }

    pub fn fail(&self, error: &Error) {
        self.write::<()>(Err(format!("{error:#}")));
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let message =
            Result::<T, String>::deserialize(&mut serde_json::Deserializer::from_reader(&self.0));
        message
            .ok()
            .context("the container's process was killed, perhaps for a limit of its cgroup")?
            .map_err(Error::msg)
    }
}
