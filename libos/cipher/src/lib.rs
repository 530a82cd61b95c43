//! AES-128 for the LibOS. Generic code is compiled as its user is, and the LibOS is compiled to be small.
//! So the ciphers are used here, in a crate that is compiled to be fast.
//!
//! They pick their own instructions, so a guest's thread must save its vector registers first.

#![no_std]

use aes_gcm::aes::Aes128;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use cmac::{Cmac, Mac};

pub type Key = [u8; 16];
pub type Nonce = [u8; 12];
pub type Tag = [u8; 16];

/// Encrypts `bytes` in place with GCM. A key must never meet a nonce twice.
#[inline(never)]
pub fn seal(key: &Key, nonce: &Nonce, bytes: &mut [u8]) -> Tag {
    let sealed = Aes128Gcm::new(key.into()).encrypt_inout_detached(nonce.into(), &[], bytes.into());
    sealed.expect("nothing in memory comes near the cipher's limit of 64 GiB").into()
}

/// Decrypts `bytes` in place, and returns whether they are what was sealed.
#[inline(never)]
#[must_use]
pub fn unseal(key: &Key, nonce: &Nonce, bytes: &mut [u8], tag: &Tag) -> bool {
    let cipher = Aes128Gcm::new(key.into());
    cipher.decrypt_inout_detached(nonce.into(), &[], bytes.into(), tag.into()).is_ok()
}

/// The CMAC of all the parts together.
#[inline(never)]
pub fn cmac(key: &Key, parts: &[&[u8]]) -> Tag {
    let mut mac = <Cmac<Aes128> as KeyInit>::new(key.into());
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().into()
}
