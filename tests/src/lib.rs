//! What the conformance suite, the application tests and the benchmarks share.
