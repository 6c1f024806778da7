//! The settings' values. Each type refuses what Azure would, and whatever is not safe in a URL.

use std::{fmt, str::FromStr};

use serde_json::{Value, json};
use uuid::Uuid;

use super::ResourceId;
use crate::{host::distribution::Distribution, units::excerpt};

fn refuse<T>(text: &str, expected: &str) -> Result<T, String> {
    Err(format!("`{}` is not {expected}", excerpt(text)))
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    (1..=128).contains(&text.chars().count())
        && text.chars().all(is_allowed)
        && !text.ends_with('.')
}

/// The full id of a resource whose type ends in `kind`.
fn resource_id(text: &str, kind: &str) -> Option<ResourceId> {
    let parts: Vec<&str> = text.strip_prefix("/subscriptions/")?.split('/').collect();
    let is_of_kind = parts.len() >= 7 && parts[parts.len() - 2].eq_ignore_ascii_case(kind);
    (is_of_kind && parts.iter().all(|part| is_name(part))).then(|| text.to_owned().into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Subscription(pub(super) Uuid);

impl FromStr for Subscription {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "a subscription's id; `az account show --query id` prints it";
        text.parse().map(Self).or_else(|_| refuse(text, expected))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name(pub(super) String);

impl FromStr for Name {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match is_name(text) {
            true => Ok(Self(text.to_owned())),
            false => refuse(text, "a name; use letters, digits, `-`, `_`, `.` and parentheses"),
        }
    }
}

/// A resource by its id, or by its name in the nodes' resource group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    Id(ResourceId),
    InGroup(String),
}

impl Reference {
    fn parse(text: &str, kind: &str) -> Result<Self, String> {
        match resource_id(text, kind) {
            Some(id) => Ok(Self::Id(id)),
            None if is_name(text) => Ok(Self::InGroup(text.to_owned())),
            None => refuse(text, &format!("a name, or an id like /subscriptions/…/{kind}/NAME")),
        }
    }

    pub(crate) fn parse_subnet(text: &str) -> Result<Self, String> {
        match (resource_id(text, "subnets"), text.split_once('/')) {
            (Some(id), _) => Ok(Self::Id(id)),
            (_, Some((network, subnet))) if is_name(network) && is_name(subnet) => {
                Ok(Self::InGroup(format!("{network}/subnets/{subnet}")))
            }
            _ => refuse(text, "NETWORK/SUBNET, or an id like /subscriptions/…/subnets/NAME"),
        }
    }

    pub(crate) fn parse_security_group(text: &str) -> Result<Self, String> {
        Self::parse(text, "networkSecurityGroups")
    }

    pub(crate) fn parse_identity(text: &str) -> Result<Self, String> {
        Self::parse(text, "userAssignedIdentities")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Zone(u8);

impl FromStr for Zone {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(number @ 1..=9) => Ok(Self(number)),
            _ => refuse(text, "a zone; Azure numbers them 1, 2, 3"),
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One distribution's images in the marketplace.
pub(in crate::cloud) struct StockImages {
    pub gen2: Image,
    pub gen1: Image,
    pub arm64: Image,
}

/// An image, in the form of a machine's `imageReference`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image(pub Value);

impl Image {
    pub(in crate::cloud) fn stock(distribution: Distribution) -> StockImages {
        let ubuntu = ["server", "server-gen1", "server-arm64"];
        let (publisher, offer, skus) = match distribution {
            Distribution::Debian12 => ("Debian", "debian-12", ["12-gen2", "12", "12-arm64"]),
            Distribution::Debian13 => ("Debian", "debian-13", ["13-gen2", "13", "13-arm64"]),
            Distribution::Ubuntu2404 => ("Canonical", "ubuntu-24_04-lts", ubuntu),
            Distribution::Ubuntu2604 => ("Canonical", "ubuntu-26_04-lts", ubuntu),
        };
        let [gen2, gen1, arm64] =
            skus.map(|sku| Self::marketplace(publisher, offer, sku, "latest"));
        StockImages { gen2, gen1, arm64 }
    }

    /// Whether this is Ubuntu 24.04, whose properties are known without a read.
    pub(in crate::cloud) fn is_default(&self) -> bool {
        let StockImages { gen2, gen1, arm64 } = Self::stock(Distribution::Ubuntu2404);
        [gen2, gen1, arm64].contains(self)
    }

    /// The publisher, offer, SKU and version of a marketplace image.
    pub(crate) fn urn(&self) -> Option<[&str; 4]> {
        let part = |name| self.0[name].as_str();
        Some([part("publisher")?, part("offer")?, part("sku")?, part("version")?])
    }

    fn marketplace(publisher: &str, offer: &str, sku: &str, version: &str) -> Self {
        Self(json!({ "publisher": publisher, "offer": offer, "sku": sku, "version": version }))
    }
}

/// As the user writes it.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.0.as_object().and_then(|fields| fields.values().next()?.as_str());
        match self.urn() {
            Some(urn) => f.write_str(&urn.join(":")),
            None => f.write_str(id.unwrap_or_default()),
        }
    }
}

impl FromStr for Image {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let urn: Vec<&str> = text.split(':').collect();
        let path = text.strip_prefix('/').filter(|path| path.split_terminator('/').all(is_name));
        let root = path.and_then(|path| path.split('/').next());
        let field = match (root.map(str::to_lowercase).as_deref(), urn.as_slice()) {
            (Some("subscriptions"), _) => "id",
            (Some("sharedgalleries"), _) => "sharedGalleryImageId",
            (Some("communitygalleries"), _) => "communityGalleryImageId",
            (_, &[publisher, offer, sku, version]) if urn.iter().all(|part| is_name(part)) => {
                return Ok(Self::marketplace(publisher, offer, sku, version));
            }
            _ => return refuse(text, "an image; write PUBLISHER:OFFER:SKU:VERSION, or its id"),
        };
        Ok(Self(json!({ field: text })))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PublicKey(pub String);

impl FromStr for PublicKey {
    type Err = &'static str;
    /// The error does not quote the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_key = text.starts_with("ssh-rsa AAAA") || text.starts_with("ssh-ed25519 AAAA");
        (is_key && !text.contains('\n'))
            .then(|| Self(text.to_owned()))
            .ok_or("give the one line of a .pub file, which starts with ssh-ed25519 or ssh-rsa")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = not_a_credential)]
pub(crate) enum CredentialKind {
    Auto,
    ClientSecret,
    WorkloadIdentity,
    ManagedIdentity,
    Cli,
}

fn not_a_credential(text: &str) -> String {
    let kinds = "auto, client-secret, workload-identity, managed-identity or cli";
    format!("`{}` is not one of {kinds}", excerpt(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::AzureSettings;

    const GROUP: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/lab";

    #[test]
    fn a_subnet_is_named_in_the_group_or_by_its_id() {
        let id = format!("{GROUP}/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes");
        for text in ["net/nodes", &id] {
            let settings = AzureSettings {
                subscription: "00000000-0000-0000-0000-000000000001".parse().ok(),
                resource_group: "lab".parse().ok(),
                subnet: Reference::parse_subnet(text).ok(),
                ..AzureSettings::default()
            };
            assert_eq!(settings.subnet().ok(), Some(id.clone().into()));
        }
        assert!(Reference::parse_subnet("nodes").is_err());
        assert!(Reference::parse_identity(&id).is_err());
    }

    #[test]
    fn what_would_change_a_url_is_refused() {
        for text in ["", "..", "a/b", "a?b", "a#b", "a b", "a%2Fb"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn each_kind_of_image_has_its_own_field() {
        let ubuntu = "Canonical:ubuntu-24_04-lts:server:latest".parse();
        assert_eq!(ubuntu, Ok(Image::stock(Distribution::Ubuntu2404).gen2));
        for (text, field) in [
            (format!("{GROUP}/providers/Microsoft.Compute/images/mine"), "id"),
            ("/SharedGalleries/g/Images/i".to_owned(), "sharedGalleryImageId"),
            ("/CommunityGalleries/g/Images/i".to_owned(), "communityGalleryImageId"),
        ] {
            assert_eq!(text.parse::<Image>().unwrap().0, json!({ field: text }));
        }
        for text in ["Ubuntu2404", "/SharedGalleries/../Images/i"] {
            assert!(text.parse::<Image>().is_err(), "{text}");
        }
    }
}
