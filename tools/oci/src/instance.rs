//! Turns a container into a manifest, and finds the instance that runs it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sedge_libos::config::Setup;
use sedge_manifest::{Argv, Manifest, Mount, MountKind, Source};
use sedge_runtime::{Command, Container, Instance, KernelMount, Options};

use crate::identity::Identity;
use crate::rootfs::{Content, Layout, Shown, stage};
use crate::spec::Process;

/// What holds for every container. The network is that of its namespace.
const MANIFEST: &str = r#"
libos.entrypoint = "/"
sedge.as_pid_1 = true
sedge.orphans = "kill"
sedge.net = "host"
sedge.confinement = "required"
"#;

const RUNTIME_DIR: &str = "SEDGE_RUNTIME_DIR";

/// The caller is the container's init. `setup` is that of `process`, and the guest gets the `fds` too.
pub fn command(
    layout: &Layout,
    identity: &Identity,
    (process, setup): (&Process, Setup),
    fds: &[i32],
) -> Result<Command> {
    let parsed = Manifest::parse(&Source::new("config.json", MANIFEST)).into_result();
    let mut manifest = parsed.map_err(sedge_runtime::Error::Manifest)?;
    manifest.entrypoint.value = process.args.first().map(PathBuf::from).unwrap_or_default();
    manifest.searches_path = true;
    manifest.argv.value =
        Argv::Fixed(process.args.iter().map(|word| word.clone().into()).collect());
    manifest.env.values = crate::process::environment(process, || stage::home_of(setup.uid));
    (manifest.uid, manifest.gid) = (identity.uid, identity.gid);
    manifest.fs.start_dir.value.clone_from(&process.cwd);
    manifest.sedge.hostname = Some(rustix::system::uname().nodename().to_string_lossy().into());
    manifest.sedge.inherit_fds = fds.into();

    let (mut mounts, mut kernel_mounts) = (Vec::new(), Vec::new());
    for Shown { path, content, read_only } in &layout.mounts {
        let (path, read_only) = (path.clone(), *read_only);
        match content {
            Content::Host(source) => {
                let kind = MountKind::Chroot { source: source.clone(), device: false };
                mounts.push(Mount { path, kind, read_only, ..manifest.fs.root.clone() });
            }
            Content::Kernel(name) => kernel_mounts.push(KernelMount {
                position: mounts.len(),
                path,
                filesystem: (*name).into(),
                read_only,
            }),
        }
    }
    (manifest.fs.root, manifest.fs.mounts) = (mounts.remove(0), mounts);
    let container = Container {
        process: setup,
        capabilities: identity.capabilities,
        kernel_mounts,
        masked_paths: layout.masked_paths.clone(),
        devpts_options: layout.devpts_options.clone(),
        receives_mounts: layout.receives_mounts,
    };
    let options = Options { container: Some(container), ..Options::default() };
    Ok(Command::new(manifest)
        .options(options)
        .launcher(stage::LAUNCHER)
        .env(RUNTIME_DIR, stage::STAGE))
}

/// The caller has one thread, lies in the container's namespaces, and has assumed its identity.
pub fn find() -> Result<Instance> {
    // SAFETY: no other thread could be reading the environment.
    unsafe { std::env::set_var(RUNTIME_DIR, stage::STAGE) };
    Instance::all().pop().context("container not running")
}
