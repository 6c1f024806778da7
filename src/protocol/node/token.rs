//! Tokens, which are a node's id, a dot, and 256 bits in hexadecimal.

use std::io;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::model::NodeId;

pub(crate) fn random_secret() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex(&bytes))
}

pub(crate) fn draw(node: NodeId) -> io::Result<String> {
    Ok(format!("{node}.{}", random_secret()?))
}

/// One node of one store always gets the same token, so a repeated launch is the same request.
pub(crate) fn for_joining(secret: &str, node: NodeId) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
    format!("{node}.{}", hex(&mac.chain_update(format!("join {node}")).finalize().into_bytes()))
}

/// The node that the token claims to be for.
pub(crate) fn bearer(token: &str) -> Option<NodeId> {
    token.split_once('.')?.0.parse().ok()
}

pub(crate) fn hash(token: &str) -> String {
    hex(&Sha256::digest(token))
}

pub(crate) fn is_hash(text: &str) -> bool {
    text.len() == 2 * Sha256::output_size() && text.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Compares in constant time.
pub(crate) fn are_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
