//! The `cloud.aws.*` settings.

use crate::{
    catalog::{NodeType, Provider},
    host::distribution::Distribution,
    model::CloudError,
    rest::{Endpoint, MetadataEndpoint},
    units::{Arch, Bytes, Gpus},
};

/// Each field is the setting of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AwsSettings {
    /// `cloud.region`.
    pub region: Option<String>,
    pub profile: Option<String>,
    /// The distribution that nodes boot where no image is set.
    pub stock: Distribution,
    pub image: Option<String>,
    pub arm64_image: Option<String>,
    pub gpu_image: Option<String>,
    pub arm64_gpu_image: Option<String>,
    pub subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub public_ip: Option<bool>,
    pub instance_profile: Option<String>,
    pub key_pair: Option<String>,
    pub boot_disk: Option<Bytes>,
    pub kms_key: Option<String>,
    pub containers_use_role: bool,
    pub endpoint: Option<Endpoint>,
    pub metadata_endpoint: Option<MetadataEndpoint>,
}

/// A setting that names an image.
#[derive(Clone, Copy)]
pub(in crate::cloud) struct ImageSetting<'a> {
    pub key: &'static str,
    pub arch: Arch,
    pub is_for_gpus: bool,
    /// None for the newest stock image.
    pub id: Option<&'a str>,
}

impl AwsSettings {
    /// The region is never taken from the environment: `snugfit down` in another shell must look in
    /// the same place.
    pub(in crate::cloud) fn region(&self) -> Result<&str, CloudError> {
        let missing = "no region is set; give --region or cloud.region, such as us-east-1";
        let region = self.region.as_deref().ok_or(CloudError::Invalid(missing.to_owned()))?;
        checked_region(region)
    }

    /// The smallest boot disk that a node gets. A stock image's 8 GiB would hold few container images.
    pub(crate) fn boot_disk(&self) -> Bytes {
        self.boot_disk.unwrap_or(Provider::Aws.usual_extras().boot_disk)
    }

    /// The image settings in use, GPU images first. The stock image is used only if the user has set
    /// neither `image` nor `arm64_image`, since their image may hold what all their nodes need.
    pub(in crate::cloud) fn images(&self) -> impl Iterator<Item = ImageSetting<'_>> {
        let all = [
            ("cloud.aws.gpu_image", Arch::X86_64, true, &self.gpu_image),
            ("cloud.aws.image", Arch::X86_64, false, &self.image),
            ("cloud.aws.arm64_gpu_image", Arch::Arm64, true, &self.arm64_gpu_image),
            ("cloud.aws.arm64_image", Arch::Arm64, false, &self.arm64_image),
        ];
        let uses_stock = self.image.is_none() && self.arm64_image.is_none();
        all.into_iter()
            .map(|(key, arch, is_for_gpus, id)| ImageSetting {
                key,
                arch,
                is_for_gpus,
                id: id.as_deref(),
            })
            .filter(move |it| it.id.is_some() || (uses_stock && !it.is_for_gpus))
    }

    pub(in crate::cloud) fn image_for(
        &self,
        node_type: &NodeType,
    ) -> Result<ImageSetting<'_>, CloudError> {
        let NodeType { name, arch, gpus, .. } = node_type;
        let suits = |image: &ImageSetting<'_>| {
            image.arch == *arch && (*gpus > Gpus::ZERO || !image.is_for_gpus)
        };
        self.images().find(suits).ok_or_else(|| {
            let key = if *arch == Arch::Arm64 { "arm64_image" } else { "image" };
            CloudError::Invalid(format!(
                "{name} needs an {arch} image; set cloud.aws.{key} to an AMI id"
            ))
        })
    }
}

/// Checks a region's name, which becomes part of a host name.
pub(in crate::cloud) fn checked_region(region: &str) -> Result<&str, CloudError> {
    let is_plain = region.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if is_plain && region.contains('-') && region.ends_with(|c: char| c.is_ascii_digit()) {
        return Ok(region);
    }
    Err(CloudError::Invalid(format!(
        "`{region}` is not an AWS region; write one such as us-east-1, without a zone's letter"
    )))
}
