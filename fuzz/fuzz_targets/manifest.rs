#![no_main]

use sedge_manifest::{Manifest, Severity, Source};

// Plain manifests only: a template may read host files and run Python.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = Source::decode("fuzz", bytes).map_err(|error| vec![error]);
    if let Err(findings) = source.and_then(|source| Manifest::parse(&source).into_result()) {
        assert!(findings.iter().any(|finding| finding.severity == Severity::Error));
        assert!(findings.iter().all(|finding| !finding.to_string().is_empty()));
    }
});
