//! The paid clouds' settings. They are read in every build, so they use none of the adapters.

pub(super) mod aws;
pub(super) mod azure;
pub(super) mod gcp;

use self::{aws::AwsSettings, azure::AzureSettings, gcp::GcpSettings};
use crate::catalog::Provider;

/// The settings of the chosen cloud. Any may be missing: `plan` and `simulate` need none, so each
/// is checked by the call that uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AccountSettings {
    Aws(Box<AwsSettings>),
    Gcp(Box<GcpSettings>),
    Azure(Box<AzureSettings>),
}

impl AccountSettings {
    pub(crate) fn provider(&self) -> Provider {
        match self {
            Self::Aws(_) => Provider::Aws,
            Self::Gcp(_) => Provider::Gcp,
            Self::Azure(_) => Provider::Azure,
        }
    }

    /// Whether the user has set no image, so that every node boots the stock one.
    pub(crate) fn has_only_stock_images(&self) -> bool {
        match self {
            Self::Aws(it) => it.image.is_none() && it.arm64_image.is_none(),
            Self::Gcp(it) => it.image.is_none() && it.arm64_image.is_none(),
            Self::Azure(it) => it.image_x86_64.is_none() && it.image_arm64.is_none(),
        }
    }

    /// Whether the user has set no image that a node with GPUs would boot.
    pub(crate) fn has_no_gpu_image(&self) -> bool {
        self.has_only_stock_images()
            && match self {
                Self::Aws(it) => it.gpu_image.is_none() && it.arm64_gpu_image.is_none(),
                Self::Gcp(it) => it.gpu_image.is_none(),
                Self::Azure(_) => true,
            }
    }

    /// Whether calls go elsewhere than to the public cloud, such as to an emulator.
    pub(crate) fn has_other_endpoint(&self) -> bool {
        match self {
            Self::Aws(it) => it.endpoint.is_some(),
            Self::Gcp(it) => it.endpoint.is_some(),
            Self::Azure(it) => it.endpoint != AzureSettings::default().endpoint,
        }
    }
}
