//! Fetches, unpacks and writes container images. It is the whole of `sedge-image`, which
//! [`sedge_runtime::image::tool`] runs.
//!
//! All that comes from a registry, a layout, an archive or a store is taken to be hostile.

mod commit;
mod compression;
mod error;
mod hashing;
mod limits;
mod oci;
mod path;
mod progress;
mod pull;
mod registry;
mod remove;
mod source;
mod tar;
mod unpack;
mod work;

use std::ffi::OsString;
use std::io;

use rustix::fs::Mode;
use rustix::process::umask;
use sedge_runtime::image::Reference;
use sedge_runtime::image::tool::{Answer, RELEASE, Request};

use self::error::{Context, fail};
use self::progress::Progress;

/// A registry or an image has a say in the text of an error.
const LONGEST_ERROR: usize = 2000;

fn serve(release: &OsString, request: &OsString) -> io::Result<String> {
    if release != RELEASE {
        fail!(
            "sedge-image is of release {RELEASE}, and sedge of {}; install both",
            release.display()
        );
    }
    let parse = |text: &str| text.parse::<Reference>().map_err(io::Error::other);
    match serde_json::from_slice(request.as_encoded_bytes())? {
        Request::Pull { reference, id, is_quiet } => {
            let pulled = pull::pull(&parse(&reference)?, id.as_ref(), &Progress::new(is_quiet));
            let failure = || match &id {
                Some(id) => {
                    let id = id.short();
                    format!(
                        "image {id} is not in the cache, and cannot be pulled from {reference:?}"
                    )
                }
                None => format!("cannot pull {reference:?}"),
            };
            Ok(pulled.context(failure)?.to_string())
        }
        Request::Remove { images, unnamed } => {
            remove::remove(&images, unnamed, &Progress::new(false))
        }
        Request::Commit { store, output } => {
            let written = commit::commit(store.as_ref(), &parse(&output)?, &Progress::new(false));
            Ok(written.cannot("commit", store.as_ref())?.to_string())
        }
    }
}

/// Does what the arguments ask, which do not include the program's name. `None` if they are no request.
pub fn answer(arguments: &[OsString]) -> Option<Answer> {
    let [release, request] = arguments else { return None };
    if !request.as_encoded_bytes().starts_with(b"{") {
        return None;
    }
    umask(umask(Mode::empty()) - Mode::RWXU);
    let text = |error: io::Error| {
        sedge_runtime::printable(&format!("{:.LONGEST_ERROR$}", error.to_string()))
    };
    Some(serve(release, request).map_err(text))
}
