//! Classes of device. A test that needs one is judged where the host has it: see docs/devices.md.

mod nvidia;
mod rdma;

use anyhow::Result;
use sedge_runtime::devices::{CLASSES, nodes};
use sedge_tests::not_judged;

use crate::scene::{Scene, assert_has};

/// Whether the host has this node. If not, the test says so.
fn has(node: &str) -> bool {
    let exists = std::path::Path::new(node).exists();
    if !exists {
        not_judged(format_args!("this host has no {node}"));
    }
    exists
}

#[test]
fn a_class_that_is_unknown_or_absent_is_refused_with_its_cause() -> Result<()> {
    let scene = Scene::new()?;
    scene.stage.write("m", "libos.entrypoint = '/bin/true'\nsedge.devices = ['gpu']")?;
    let said = scene.run("", "sedge run m 2>&1 || echo status $?")?;
    for part in ["m:2:", r#""gpu" is no class of device"#, r#""nvidia" or "rdma""#, "status 125"] {
        assert_has(&said, part);
    }
    for class in &CLASSES {
        let Err(lack) = nodes(class) else { continue };
        let name = class.name;
        let said = scene.run("", &format!("$box --device {name} true 2>&1 || echo status $?"))?;
        for part in [&lack.problem, lack.fix, "status 125"] {
            assert_has(&said, part);
        }
        let said = scene.run("", "sedge doctor || true")?;
        assert_has(&said, &format!("--device {name} no: {}", lack.problem));
    }
    Ok(())
}
