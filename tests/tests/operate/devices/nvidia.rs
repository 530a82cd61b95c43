//! CUDA and NVML on the host's first GPU.

use anyhow::Result;

use super::has;
use crate::scene::{HOSTS, Scene};

#[test]
fn kernels_compute_in_each_kind_of_memory() -> Result<()> {
    let scene = Scene::new()?;
    scene.stage.compile("cuda", include_str!("../../../programs/cuda.c"))?;
    if !has("/dev/nvidiactl") {
        return Ok(());
    }
    let job = "sh -c './cuda && nvidia-smi --query-gpu=name,uuid,memory.total --format=csv'";
    let native = scene.run("", job)?;
    assert_eq!(native.matches(": 0 wrong").count(), 8, "{native}");
    for without in HOSTS {
        assert_eq!(scene.run(without, &format!("$box --ro . --device nvidia {job}"))?, native);
    }
    Ok(())
}
