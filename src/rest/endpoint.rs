//! Addresses that credentials may be sent to, or fetched from.

use std::str::FromStr;

use url::{Host, Url};

use crate::model::CloudError;

/// A scheme, host and port. Credentials are sent to it, so it must use TLS unless it is on this
/// machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint(pub Url);

impl FromStr for Endpoint {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = bare_url(text).filter(|url| url.scheme() == "https" || is_loopback(url));
        url.map(Self)
            .ok_or("write https://HOST, or http://127.0.0.1:PORT, with no path or password")
    }
}

impl Endpoint {
    /// Parses a link from one of this endpoint's replies. A link to another origin is refused,
    /// since the credentials would be sent there.
    pub(crate) fn link(&self, text: &str) -> Result<Url, CloudError> {
        let url = Url::parse(text).ok().filter(|url| url.origin() == self.0.origin());
        url.ok_or_else(|| CloudError::OutcomeUnknown(format!("a reply links away from {}", self.0)))
    }
}

/// A machine's metadata service, which is plain HTTP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MetadataEndpoint(pub Url);

/// The address is the same on every cloud. It is numeric, so that a spot notice does not depend on
/// DNS.
impl Default for MetadataEndpoint {
    fn default() -> Self {
        Self(Url::parse("http://169.254.169.254").expect("a URL"))
    }
}

impl FromStr for MetadataEndpoint {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = bare_url(text).filter(|url| url.scheme() == "http");
        url.map(Self).ok_or("write http://HOST with no path")
    }
}

/// An HTTP or HTTPS address with nothing but a host and a port.
fn bare_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == url.origin().ascii_serialization() + "/"
    })
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_not_sent_in_the_clear() {
        for text in ["https://a.example", "http://127.0.0.1:9/", "http://[::1]:9"] {
            assert!(text.parse::<Endpoint>().is_ok(), "{text}");
        }
        for text in ["http://a.example", "https://a.example/v1", "https://u:p@a.example", "x"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_metadata_service_is_plain_http_on_any_host() {
        let is_accepted = |text: &str| text.parse::<MetadataEndpoint>().is_ok();
        let texts =
            ["http://a.example", "http://[::1]:9", "https://a.example", "http://a.example/v1"];
        assert_eq!(texts.map(is_accepted), [true, true, false, false]);
    }
}
