//! All that this crate asks of the host kernel. `build.rs` gathers it from the sources.

/// The numbers of the host calls.
pub const CALLS: &[i64] = &include!(concat!(env!("OUT_DIR"), "/calls.rs"));

/// The `ioctl` requests, besides those that a manifest allows.
pub fn requests() -> impl Iterator<Item = u32> {
    include!(concat!(env!("OUT_DIR"), "/requests.rs")).into_iter().flatten().copied()
}
