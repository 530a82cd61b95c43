//! The OCI runtime. It is apart from `sedge`, whose size each guest process pays for.

fn main() {
    std::process::exit(sedge_oci::main())
}
