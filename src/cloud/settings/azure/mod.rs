//! The `cloud.azure.*` settings.

pub(in crate::cloud) mod required;
mod resource_id;
mod values;

pub(crate) use resource_id::ResourceId;
pub(crate) use values::{CredentialKind, Image, Name, PublicKey, Reference, Subscription, Zone};

use url::Url;

use self::required::{RESOURCE_GROUP, Required, RequiredSetting, SUBNET, SUBSCRIPTION, ZONES};
use crate::{
    catalog::{AzureSize, NodeType, Provider},
    cloud::Fault,
    host::distribution::Distribution,
    rest::{Endpoint, MetadataEndpoint},
    units::{Arch, Bytes},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AzureSettings {
    /// `cloud.region`.
    pub region: Option<String>,
    pub subscription: Option<Subscription>,
    pub resource_group: Option<Name>,
    pub subnet: Option<Reference>,
    pub security_group: Option<Reference>,
    pub public_ip: bool,
    pub zones: Vec<Zone>,
    /// The distribution that nodes boot where no image is set.
    pub stock: Distribution,
    pub image_x86_64: Option<Image>,
    pub image_arm64: Option<Image>,
    /// The image for the older sizes that boot only generation 1 images.
    pub image_gen1: Option<Image>,
    pub boot_disk: Bytes,
    pub ssh_public_key: Option<PublicKey>,
    /// The user-assigned managed identity that nodes get.
    pub identity: Option<Reference>,
    /// Whether attached disks are enlarged.
    pub live_resize: bool,
    /// Whether no setting asks for the volume type, so that Standard SSD may take its place.
    pub has_default_volumes: bool,
    pub credential: CredentialKind,
    pub endpoint: Endpoint,
    pub prices_endpoint: Endpoint,
    pub metadata_endpoint: MetadataEndpoint,
}

impl Default for AzureSettings {
    fn default() -> Self {
        let url = |text: &str| Url::parse(text).expect("a URL");
        Self {
            region: None,
            subscription: None,
            resource_group: None,
            subnet: None,
            security_group: None,
            public_ip: false,
            zones: Vec::new(),
            stock: Distribution::default(),
            image_x86_64: None,
            image_arm64: None,
            image_gen1: None,
            boot_disk: Provider::Azure.usual_extras().boot_disk,
            ssh_public_key: None,
            identity: None,
            live_resize: false,
            has_default_volumes: false,
            credential: CredentialKind::Auto,
            endpoint: Endpoint(url("https://management.azure.com")),
            prices_endpoint: Endpoint(url("https://prices.azure.com")),
            metadata_endpoint: MetadataEndpoint::default(),
        }
    }
}

impl AzureSettings {
    pub(in crate::cloud) fn subscription(&self) -> Result<ResourceId, RequiredSetting> {
        Ok(ResourceId::subscription(self.subscription.required(SUBSCRIPTION)?.0))
    }

    pub(in crate::cloud) fn group(&self) -> Result<ResourceId, RequiredSetting> {
        let subscription = self.subscription()?.child("resourceGroups");
        Ok(subscription.child(&self.resource_group.required(RESOURCE_GROUP)?.0))
    }

    pub(in crate::cloud) fn subnet(&self) -> Result<ResourceId, RequiredSetting> {
        self.resolve(self.subnet.required(SUBNET)?, "Microsoft.Network/virtualNetworks")
    }

    pub(crate) fn subnet_if_any(&self) -> Result<Option<ResourceId>, Fault> {
        Ok(self.subnet.as_ref().map(|_| self.subnet()).transpose()?)
    }

    /// The image for a node type. The stock image is used only where the user has set none for the
    /// architecture, since their image may hold what their nodes need.
    pub(crate) fn image_for(&self, node_type: &NodeType) -> Image {
        let is_gen1 = AzureSize::of(&node_type.name).is_some_and(|size| size.needs_gen1_image());
        let images = Image::stock(self.stock);
        let (own, stock) = match node_type.arch {
            Arch::Arm64 => (self.image_arm64.as_ref(), images.arm64),
            Arch::X86_64 if is_gen1 => {
                (self.image_gen1.as_ref().or(self.image_x86_64.as_ref()), images.gen1)
            }
            Arch::X86_64 => (self.image_x86_64.as_ref(), images.gen2),
        };
        own.cloned().unwrap_or(stock)
    }

    pub(in crate::cloud) fn security_group(&self) -> Result<Option<ResourceId>, RequiredSetting> {
        let kind = "Microsoft.Network/networkSecurityGroups";
        self.security_group.as_ref().map(|group| self.resolve(group, kind)).transpose()
    }

    pub(in crate::cloud) fn identity(&self) -> Result<Option<ResourceId>, RequiredSetting> {
        let kind = "Microsoft.ManagedIdentity/userAssignedIdentities";
        self.identity.as_ref().map(|identity| self.resolve(identity, kind)).transpose()
    }

    fn resolve(&self, reference: &Reference, kind: &str) -> Result<ResourceId, RequiredSetting> {
        Ok(match reference {
            Reference::Id(id) => id.clone(),
            Reference::InGroup(path) => self.group()?.child("providers").child(kind).child(path),
        })
    }

    /// The zone that the launch names. Otherwise none, unless the disks need one, in which case the
    /// first configured zone.
    pub(in crate::cloud) fn zone(
        &self,
        asked: Option<&str>,
        is_needed: bool,
    ) -> Result<Vec<String>, RequiredSetting> {
        Ok(match asked {
            Some(zone) => vec![zone.to_owned()],
            None if is_needed => vec![self.zones.first().ok_or(ZONES)?.to_string()],
            None => Vec::new(),
        })
    }
}
