//! The `cloud.gcp.*` settings. Names go into URLs, so each is checked as it is read.

use std::str::FromStr;

use crate::{
    catalog::Provider,
    host::distribution::Distribution,
    rest::{Endpoint, MetadataEndpoint},
    units::{Arch, Bytes, excerpt},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GcpSettings {
    /// `cloud.region`.
    pub region: Option<String>,
    pub project: Option<Project>,
    /// Empty means every zone of the region.
    pub zones: Vec<Name>,
    pub subnet: Subnet,
    pub network_tags: Vec<Name>,
    pub public_ip: bool,
    pub service_account: Option<ServiceAccount>,
    /// The distribution that nodes boot where no image is set.
    pub stock: Distribution,
    pub image: Option<Image>,
    pub arm64_image: Option<Image>,
    pub gpu_image: Option<Image>,
    pub boot_disk: Bytes,
    pub early_spot_notice: bool,
    pub endpoint: Option<Endpoint>,
    pub metadata_endpoint: Option<MetadataEndpoint>,
}

impl Default for GcpSettings {
    fn default() -> Self {
        Self {
            region: None,
            project: None,
            zones: Vec::new(),
            subnet: Subnet("default".to_owned()),
            network_tags: Vec::new(),
            public_ip: false,
            service_account: None,
            stock: Distribution::default(),
            image: None,
            arm64_image: None,
            gpu_image: None,
            boot_disk: Provider::Gcp.usual_extras().boot_disk,
            early_spot_notice: true,
            endpoint: None,
            metadata_endpoint: None,
        }
    }
}

impl GcpSettings {
    pub(in crate::cloud) fn image(&self, arch: Arch, has_gpus: bool) -> String {
        let for_gpus = self.gpu_image.as_ref().filter(|_| has_gpus);
        let image = match arch {
            Arch::X86_64 => for_gpus.or(self.image.as_ref()),
            Arch::Arm64 => self.arm64_image.as_ref(),
        };
        image.map_or_else(|| stock_image(self.stock, arch), Image::to_string)
    }
}

fn stock_image(stock: Distribution, arch: Arch) -> String {
    let (project, family, x86_suffix) = match stock {
        Distribution::Debian12 => ("debian-cloud", "debian-12", ""),
        Distribution::Debian13 => ("debian-cloud", "debian-13", ""),
        Distribution::Ubuntu2404 => ("ubuntu-os-cloud", "ubuntu-2404-lts", "-amd64"),
        Distribution::Ubuntu2604 => ("ubuntu-os-cloud", "ubuntu-2604-lts", "-amd64"),
    };
    let suffix = if arch == Arch::Arm64 { "-arm64" } else { x86_suffix };
    format!("projects/{project}/global/images/family/{family}{suffix}")
}

macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $is_valid:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) struct $name(String);

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                // gcloud and the console print a path with this prefix.
                let path = text.trim_start_matches("https://www.googleapis.com/compute/v1/");
                match $is_valid(path) {
                    true => Ok(Self(path.to_owned())),
                    false => Err(format!("`{}` is not {}", excerpt(text), $expected)),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked!(
    /// The name of a region, a zone or a network tag.
    Name,
    is_name,
    "a name of up to 63 lower-case letters, digits and hyphens, starting with a letter"
);
checked!(
    Project,
    is_project,
    "a project's id, such as genomics-123456; `gcloud projects list` shows them"
);
checked!(
    Subnet,
    is_subnet,
    "a subnet; write its name, or projects/PROJECT/regions/REGION/subnetworks/NAME"
);
checked!(
    Image,
    is_image,
    "an image; write projects/PROJECT/global/images/NAME, or …/images/family/NAME"
);
checked!(
    ServiceAccount,
    is_address,
    "a service account's address, such as nodes@PROJECT.iam.gserviceaccount.com"
);

impl Subnet {
    pub(in crate::cloud) fn path(&self, project: &str, region: &str) -> String {
        match is_name(&self.0) {
            true => format!("projects/{project}/regions/{region}/subnetworks/{self}"),
            false => self.0.clone(),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Old projects are scoped by a domain, as in `example.org:genomics`.
fn is_project(text: &str) -> bool {
    let (domain, name) = text.split_once(':').unwrap_or((text, text));
    is_name(name) && domain.split('.').all(is_name)
}

fn is_subnet(text: &str) -> bool {
    match text.split('/').collect::<Vec<_>>()[..] {
        [name] => is_name(name),
        ["projects", project, "regions", region, "subnetworks", name] => {
            is_project(project) && is_name(region) && is_name(name)
        }
        _ => false,
    }
}

fn is_image(text: &str) -> bool {
    match text.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "global", "images", name]
        | ["projects", project, "global", "images", "family", name] => {
            is_project(project) && is_name(name)
        }
        _ => false,
    }
}

fn is_address(text: &str) -> bool {
    let is_plain = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    text.split_once('@').is_some_and(|(user, domain)| is_plain(user) && is_plain(domain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_lead_to_another_path() {
        for text in ["", "..", "a/b", "a?b", "a b", "A", "a-", "a:..", "é", &"a".repeat(64)] {
            assert!(text.parse::<Name>().is_err() && text.parse::<Project>().is_err(), "{text}");
            assert!(text.parse::<Subnet>().is_err(), "{text}");
            assert!(format!("projects/p/global/images/{text}").parse::<Image>().is_err(), "{text}");
        }
        assert!("a/b@c".parse::<ServiceAccount>().is_err());
        assert!("example.org:genomics".parse::<Project>().is_ok());
    }

    #[test]
    fn a_subnet_is_a_name_a_path_or_a_link() {
        let path = |text: &str| text.parse::<Subnet>().unwrap().path("own", "us-east1");
        assert_eq!(path("batch"), "projects/own/regions/us-east1/subnetworks/batch");
        let shared = "projects/host/regions/us-east1/subnetworks/batch";
        assert_eq!(path(&format!("https://www.googleapis.com/compute/v1/{shared}")), shared);
    }
}
