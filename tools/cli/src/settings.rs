//! The options that stand for keys of the manifest, and that `run`, `exec` and `restore` share.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use clap::builder::PossibleValuesParser;
use sedge_manifest::{Exit, Limits, Published, cpus, instance_name, length_of_time, nonzero_size};
use sedge_runtime::Options;

#[derive(clap::Args)]
pub struct Settings {
    /// Run in the background, keep the output for `sedge logs`, and print the instance's id
    #[arg(short, long, help_heading = "Control")]
    detach: bool,
    /// Call the instance NAME, which no other running one may be
    #[arg(long, value_parser = instance_name, help_heading = "Control")]
    name: Option<String>,
    /// At the end, write the status, its cause, what was used and what was refused to FILE as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Control")]
    report: Option<PathBuf>,
    /// Kill the instance when its processes and tmpfs mounts hold more, as in 512M
    #[arg(short, long, value_name = "SIZE", value_parser = nonzero_size, help_heading = "Limits")]
    memory: Option<u64>,
    /// Give it the time of so many processors, as in 2 or 0.5
    #[arg(long, value_name = "COUNT", value_parser = cpus, help_heading = "Limits")]
    cpus: Option<u32>,
    /// Refuse it more processes and threads at once
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    #[arg(help_heading = "Limits")]
    processes: Option<u32>,
    /// Kill it after this long, as in 90, 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = length_of_time, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Kill it when its changes in overlays and images take more, as in 1G
    #[arg(long, value_name = "SIZE", value_parser = nonzero_size, help_heading = "Limits")]
    overlay_size: Option<u64>,
    /// Give it the host's devices of this class
    #[arg(long, value_name = "CLASS", value_delimiter = ',', value_parser = classes(), help_heading = "Control")]
    device: Vec<String>,
    /// Give it a private network with this exit; HOST is a name, *.DOMAIN, an address or a range
    #[arg(long, value_name = "HOST:PORT", help_heading = "Network")]
    pub allow: Vec<Exit>,
    /// Give it a private network, and let the host reach this TCP port, by default on loopback
    #[arg(short, long, value_name = "[ADDRESS:]HOST_PORT:GUEST_PORT", help_heading = "Network")]
    pub publish: Vec<Published>,
}

fn classes() -> PossibleValuesParser {
    PossibleValuesParser::new(sedge_libos::devices::CLASSES.iter().map(|class| class.name))
}

impl Settings {
    pub fn options(&self) -> Options {
        let &Self { detach, memory, cpus, processes, timeout, overlay_size, .. } = self;
        Options {
            name: self.name.clone(),
            detach,
            report: self.report.clone(),
            limits: Limits {
                memory,
                millicpus: cpus,
                processes,
                wall_time: timeout,
                overlay_size,
                ..Limits::default()
            },
            devices: self.device.clone(),
            allow: self.allow.clone(),
            publish: self.publish.clone(),
            ..Options::default()
        }
    }
}
