//! Gramine's file policy: `sgx.allowed_files` and `sgx.trusted_files`.

mod file;
mod filesystem;
mod pin;
mod policy;
pub mod table;

pub(crate) use self::file::TrustedFile;
pub(crate) use self::filesystem::TrustedFs;
