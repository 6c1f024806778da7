//! The images of an Azure cluster or Batch account, and the sizes that each one rules out.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{
    AzureSettings, Check,
    azure_boot::{
        BootOptions, Controllers, Corrections, Generation, ImageDescription, Incompatibility,
        SizeCapabilities,
    },
    family::family,
    settings::azure::Image,
};
use crate::{
    catalog::{AzureSize, Catalog, Class, NodeType},
    host::{Locked, distribution::Distribution},
    model::CloudError,
    units::Bytes,
};

/// A gallery can gain a new latest version at any time.
const KEPT: Duration = Duration::from_mins(10);
/// How many series `doctor` names for one cause.
const EXAMPLES: usize = 3;

/// What is known of each image, by its name.
#[derive(Debug, Default)]
pub(crate) struct ImageCache(Mutex<BTreeMap<String, Known>>);

#[derive(Clone, Copy, Debug, Default)]
struct Known {
    description: ImageDescription,
    /// When the image is next to be read, if a first read is over.
    expires: Option<Instant>,
    /// These are kept apart, because a new read does not tell them.
    corrections: Corrections,
}

impl ImageCache {
    fn update<T>(&self, image: &Image, change: impl FnOnce(&mut Known) -> T) -> T {
        change(self.0.locked().entry(image.to_string()).or_default())
    }
}

type Read<'a> = dyn Fn(&Image) -> Result<ImageDescription, CloudError> + 'a;

pub(crate) struct Images<'a> {
    pub settings: &'a AzureSettings,
    pub catalog: &'a Catalog,
    pub cache: &'a ImageCache,
    pub read: Box<Read<'a>>,
    /// Whether a launch needs Resource Manager too. If so, it loses nothing by waiting for a read.
    pub launches_through_arm: bool,
    /// The capabilities that the SKU list gives, by the size's name in lower case.
    pub listed: BTreeMap<String, SizeCapabilities>,
}

impl Images<'_> {
    /// The error for a size that cannot boot its image also names every other such size.
    pub(crate) fn options_for(&self, node_type: &NodeType) -> Result<BootOptions, CloudError> {
        let image = self.settings.image_for(node_type);
        let description = self.describe(&image)?;
        self.boot(&description, node_type).map_err(|cause| {
            let message = format!("{} cannot boot {image}, because {cause}", node_type.name);
            let name = format!("the sizes that cannot boot {image}");
            let is_ruled_out = |it: &NodeType| {
                self.boot(&description, it).is_err() && self.settings.image_for(it) == image
            };
            CloudError::TypeRefused { message, family: family(name, self.catalog, is_ruled_out) }
        })
    }

    /// Keeps what a refusal tells of the size's image.
    pub(crate) fn learn(&self, node_type: &NodeType, refusal: &str) {
        self.cache.update(&self.settings.image_for(node_type), |it| it.corrections.learn(refusal));
    }

    /// One check for each image that the user has set.
    pub(crate) fn checks(&self) -> Vec<Check> {
        let mut sizes: BTreeMap<String, (Image, Vec<&NodeType>)> = BTreeMap::new();
        for node_type in self.catalog.node_types() {
            let image = self.settings.image_for(node_type);
            if !image.is_default() {
                sizes.entry(image.to_string()).or_insert((image, Vec::new())).1.push(node_type);
            }
        }
        sizes.values().flat_map(|(image, sizes)| self.check(image, sizes)).collect()
    }

    fn check(&self, image: &Image, sizes: &[&NodeType]) -> Vec<Check> {
        let description = match (self.read)(image) {
            Ok(description) => description,
            Err(CloudError::NotFound) => {
                let cure = "correct cloud.azure.image.*, and see that the region has the image";
                return vec![Check::failed("image", format!("{image} was not found"), cure)];
            }
            Err(error) => {
                let effect = match self.launches_through_arm {
                    true => "only refused launches will show what it needs",
                    false => "pools may lack what it needs",
                };
                let found = format!("cannot read {image}, so {effect}: {error}");
                let cure = "grant the actions for an image that docs/reference/azure.md gives";
                return vec![Check::doubtful("image", found, cure)];
            }
        };
        let larger = description.disk.filter(|&disk| disk > self.settings.boot_disk).map(|disk| {
            let found = format!("{image} needs {disk}, which nodes get but no price counts");
            Check::doubtful("boot disk", found, format!("set cloud.azure.boot_disk to {disk}"))
        });
        [self.check_sizes(image, &description, sizes)].into_iter().chain(larger).collect()
    }

    fn check_sizes(&self, image: &Image, known: &ImageDescription, sizes: &[&NodeType]) -> Check {
        // Sizes that need an opt-in matter only if the image is for no others.
        let is_usual = |it: &&NodeType| it.class == Class::General && self.boot(known, it).is_ok();
        let has_usual = sizes.iter().any(is_usual);
        let sizes: Vec<_> =
            sizes.iter().filter(|it| !has_usual || it.class == Class::General).collect();
        let mut ruled_out: BTreeMap<Incompatibility, Vec<&NodeType>> = BTreeMap::new();
        for size in &sizes {
            if let Err(cause) = self.boot(known, size) {
                ruled_out.entry(cause).or_default().push(size);
            }
        }
        if ruled_out.is_empty() {
            return Check::fine("image", format!("{image} boots on all {} sizes", sizes.len()));
        }
        let causes = ruled_out.iter().map(|(cause, sizes)| {
            format!("{} sizes, such as {}, because {cause}", sizes.len(), examples(sizes))
        });
        let found = format!("{image} rules out {}", causes.collect::<Vec<_>>().join("; and "));
        let cure = "for the newest sizes, use a generation 2 image of their architecture, from a \
                    gallery whose definition has DiskControllerTypes=SCSI,NVMe";
        let is_vital = ruled_out.values().map(Vec::len).sum::<usize>() == sizes.len();
        Check { is_vital, ..Check::doubtful("image", found, cure) }
    }

    fn boot(
        &self,
        description: &ImageDescription,
        node_type: &NodeType,
    ) -> Result<BootOptions, Incompatibility> {
        let listed = self.listed.get(&node_type.name.to_lowercase()).copied();
        let size = listed.unwrap_or_else(|| SizeCapabilities::by_name(&node_type.name));
        description.boot_on(node_type, size)
    }

    fn describe(&self, image: &Image) -> Result<ImageDescription, CloudError> {
        let expires = self.cache.update(image, |it| it.expires);
        if expires.is_none_or(|at| at <= Instant::now()) {
            let read = if image.is_default() { Ok(ubuntu(image)) } else { (self.read)(image) };
            match read {
                Ok(description) => self.cache.update(image, |it| it.description = description),
                Err(error @ (CloudError::Throttled | CloudError::OutcomeUnknown(_)))
                    if expires.is_none() =>
                {
                    if self.launches_through_arm {
                        return Err(error);
                    }
                    tracing::warn!("cannot read {image}, so pools may lack what it needs: {error}");
                }
                // A role may use an image without reading it. If it is missing, the launch says so.
                Err(error) => tracing::debug!("cannot read {image}: {error}"),
            }
            // A failure is kept too, so that the next launches do not wait for another.
            self.cache.update(image, |it| it.expires = Some(Instant::now() + KEPT));
        }
        Ok(self.cache.update(image, |it| it.corrections.applied_to(it.description)))
    }
}

/// The default images are not read, so that they need no permission.
fn ubuntu(image: &Image) -> ImageDescription {
    let (generation, controllers) = match *image == Image::stock(Distribution::Ubuntu2404).gen1 {
        true => (Generation::One, Controllers::SCSI),
        false => (Generation::Two, Controllers::BOTH),
    };
    ImageDescription {
        generation: Some(generation),
        controllers: Some(controllers),
        lacks_confidential: true,
        has_accelerated_networking: true,
        disk: Some(Bytes::gib(30)),
        ..ImageDescription::default()
    }
}

/// The cheapest size of each of the cheapest series.
fn examples(sizes: &[&NodeType]) -> String {
    let mut sizes = sizes.to_vec();
    sizes.sort_by_key(|it| it.price_on_demand);
    let mut named: Vec<&str> = Vec::new();
    for size in sizes {
        let is_named = named.iter().any(|it| AzureSize::of(it) == AzureSize::of(&size.name));
        if !is_named && named.len() < EXAMPLES {
            named.push(&size.name);
        }
    }
    named.join(", ")
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{catalog::Provider, cloud::Security};

    /// Gives `test` the images of a fleet that has its own image, and a size that boots it.
    fn with_own_image(
        launches_through_arm: bool,
        read: impl Fn() -> Result<ImageDescription, CloudError>,
        test: impl FnOnce(&Images, &NodeType),
    ) {
        let image_x86_64 = Some("lab:linux:node:latest".parse().unwrap());
        let settings = AzureSettings { image_x86_64, ..AzureSettings::default() };
        let (catalog, cache) = (Catalog::built_in(Provider::Azure), ImageCache::default());
        let images = Images {
            settings: &settings,
            catalog: &catalog,
            cache: &cache,
            read: Box::new(|_| read()),
            launches_through_arm,
            listed: BTreeMap::new(),
        };
        test(&images, catalog.node_type("Standard_D2s_v5").unwrap());
    }

    fn expire(images: &Images, size: &NodeType) {
        let image = images.settings.image_for(size);
        images.cache.update(&image, |it| it.expires = Some(Instant::now()));
    }

    #[test]
    fn corrections_outlast_a_new_read() {
        let gib = Cell::new(30);
        let read = || {
            let disk = Some(Bytes::gib(gib.get()));
            Ok(ImageDescription { disk, ..ImageDescription::default() })
        };
        with_own_image(true, read, |images, size| {
            assert_eq!(images.options_for(size).unwrap().least_disk, Some(Bytes::gib(30)));
            images.learn(size, "the corresponding disk in the VM image: 64 GB.");
            images.learn(size, "only supports creation of VMs with 'TrustedLaunch'");
            for (published, expected) in [(30, 64), (128, 128)] {
                gib.set(published);
                expire(images, size);
                let options = images.options_for(size).unwrap();
                assert_eq!(options.least_disk, Some(Bytes::gib(expected)));
                assert_eq!(options.security, Some(Security::TrustedLaunch));
            }
        });
    }

    #[test]
    fn only_batch_goes_on_without_resource_manager_and_it_does_not_ask_at_each_launch() {
        for error in [CloudError::Throttled, CloudError::OutcomeUnknown("no route".to_owned())] {
            let reads = Cell::new(0);
            let read = || {
                reads.set(reads.get() + 1);
                Err(error.clone())
            };
            with_own_image(false, read, |images, size| {
                for _ in 0..3 {
                    assert_eq!(images.options_for(size).unwrap(), BootOptions::default());
                }
                assert_eq!(reads.get(), 1);
                expire(images, size);
                assert_eq!(images.options_for(size).unwrap(), BootOptions::default());
                assert_eq!(reads.get(), 2);
            });
            with_own_image(true, read, |images, size| assert!(images.options_for(size).is_err()));
        }
    }
}
