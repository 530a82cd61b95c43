//! What `sedge` runs to fetch, unpack and write images. Each guest process maps `sedge` itself, and
//! would pay for TLS and the decompressors in every start and fork.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Some(answer) = sedge_image::answer(&Vec::from_iter(std::env::args_os().skip(1))) else {
        eprintln!("sedge-image is for sedge's own use; see `sedge image --help`");
        return ExitCode::from(sedge_pal::process::FAILURE_STATUS);
    };
    match serde_json::to_writer(std::io::stdout(), &answer) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}
