//! Trying `server.url` at the start, since every node bought with a wrong one is paid for in vain.

use std::thread;

use reqwest::Certificate;

use crate::{agent::Address, service::Service};

/// Returns at once. A failure only warns, since nodes may have a route that the server lacks.
pub(in crate::cli) fn try_own_url(service: &Service) {
    let node = &service.settings().node;
    let (Some(url), Some(_)) = (node.server_url.clone(), service.registry()) else { return };
    let pem = node.authority.as_deref().unwrap_or_default();
    let authorities = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    thread::spawn(move || {
        if let Err(cause) = (Address { url, authorities }).try_out() {
            tracing::warn!(
                "the server cannot reach itself at server.url, so nodes may not: {cause}; check \
                 that, server.ca_file, --listen and --tls-cert"
            );
        }
    });
}
