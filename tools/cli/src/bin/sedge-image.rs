//! What `sedge` runs to fetch, unpack and write images. Each guest process maps `sedge` itself, and
//! would pay for TLS and the decompressors in every start and fork.

fn main() {}
