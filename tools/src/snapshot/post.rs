//! What a supervisor does for snapshots.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use sedge_libos::config::Config;
use sedge_libos::snapshot::wire::{self, InheritedFd};
use sedge_manifest::Manifest;

use super::Restored;
use super::draft::Destination;
use super::launch::{self, Brief, Launch, Source};
use super::recorder::{Recorder, refused};
use super::sentry::Sentry;
use crate::launch::failed_to;
use crate::output::{Failed, Outcome};

/// What the command line says about snapshots.
#[derive(Default)]
pub struct Options {
    /// Where those go that the guest asks for.
    pub destination: Option<PathBuf>,
    /// What to start from, in place of the entrypoint.
    pub restored: Option<Restored>,
}

pub struct Post<'a> {
    manifest: &'a Manifest,
    sources: Vec<Source>,
    inherited_fds: Vec<InheritedFd>,
    shared: PathBuf,
    standing: Option<Box<(UnixListener, Recorder)>>,
    sentry: Option<Sentry>,
}

impl<'a> Post<'a> {
    /// Call it before the guest starts, while the `inherited` fds are open.
    pub fn new(
        (manifest, config): (&'a Manifest, &Config),
        inherited: &[i32],
        shared: PathBuf,
        options: &Options,
    ) -> Outcome<Self> {
        let (sources, inherited_fds) = (launch::sources(config), launch::inherited_fds(inherited));
        let mut sentry = None;
        if let Some(restored) = &options.restored {
            launch::compare(&restored.sources, &sources)?;
            let file = restored.file.try_clone().map_err(failed_to("watch the snapshot"))?;
            sentry = Some(Sentry::new(file.into()));
        }
        let mut this = Self { manifest, sources, inherited_fds, shared, standing: None, sentry };
        this.standing = options.destination.as_deref().map(|path| this.stand(path)).transpose()?;
        Ok(this)
    }

    fn stand(&self, path: &Path) -> Outcome<Box<(UnixListener, Recorder)>> {
        let recorder = Recorder::new(self.brief().map_err(refused)?, Destination::open(path)?)?;
        recorder.reserve()?;
        Ok(Box::new((recorder.listen(wire::STANDING_RECORDER)?, recorder)))
    }

    fn brief(&self) -> Result<Brief, String> {
        let launch = Launch::new(self.manifest, &self.sources)?;
        Ok(Brief { launch, inherited_fds: self.inherited_fds.clone(), shared: self.shared.clone() })
    }

    /// Call it once the first process is forked.
    pub fn open(&mut self) {
        self.sentry.iter().for_each(Sentry::stand);
        let Some((listener, recorder)) = self.standing.take().map(|standing| *standing) else {
            return;
        };
        // Without the thread the listener is closed, and the guest's read fails.
        let _ = std::thread::Builder::new().spawn(move || {
            for mut guest in listener.incoming().map_while(Result::ok) {
                if let Err(Failed::Other(reason)) = recorder.serve(&mut guest) {
                    // The supervisor may fork meanwhile, so this thread takes no lock on stderr.
                    let line = format!("sedge: error: {reason}\n");
                    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
                }
            }
        });
    }

    /// Answers a signal from `sedge snapshot` or about the restored file, and ignores any other.
    pub fn heed(&self, signal: &libc::signalfd_siginfo) {
        if let Some(file) = launch::request(signal) {
            launch::answer(file, &self.brief());
        } else if signal.ssi_signo as i32 == libc::SIGIO {
            self.sentry.iter().for_each(Sentry::heed);
        }
    }
}
