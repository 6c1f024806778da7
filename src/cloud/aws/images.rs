//! Finding the image that a setting names, or else the stock image.

use std::sync::Arc;

use super::{Aws, failure::Failure, query::Query, replies::Image};
use crate::{
    cloud::settings::aws::ImageSetting,
    host::{Locked, distribution::Distribution},
    model::CloudError,
    rest::Deadline,
    units::Arch,
};

impl Aws {
    /// Looks an image up once and caches it, so that all of one server's nodes are alike.
    pub(super) fn image(
        &self,
        ImageSetting { key, arch, id, .. }: ImageSetting<'_>,
        deadline: Deadline,
    ) -> Result<Arc<Image>, CloudError> {
        let known = || self.images.locked();
        if let Some(image) = known().get(key) {
            return Ok(Arc::clone(image));
        }
        let stock = self.settings.stock;
        let (query, name) = match id {
            Some(id) => (Query::new("DescribeImages").list("ImageId", [id]), id.to_owned()),
            None => (search(stock, &self.region, arch), format!("it is not set, and {stock}")),
        };
        let found: Vec<Image> = match self.ebs.ec2.describe(&query, deadline) {
            Err(Failure { error: CloudError::Invalid(_), .. }) => Vec::new(),
            reply => reply?,
        };
        let unusable = |problem| CloudError::Denied(format!("{key}: {name} {problem}"));
        let newest = found.into_iter().max_by(|a, b| a.creation_date.cmp(&b.creation_date));
        let image =
            newest.ok_or_else(|| unusable(format!("is not an image in {}", self.region)))?;
        if image.architecture.parse::<Arch>().ok() != Some(arch) {
            return Err(unusable(format!("is for {}, not {arch}", image.architecture)));
        }
        if image.image_state != "available" {
            return Err(unusable(format!("is {}", image.image_state)));
        }
        Ok(Arc::clone(known().entry(key).or_insert(Arc::new(image))))
    }
}

/// Anyone can publish an image under any name, so only the distribution's own account is asked.
pub(super) fn search(stock: Distribution, region: &str, arch: Arch) -> Query {
    const DEBIAN: &str = "136693071363";
    let canonical = match region {
        _ if region.starts_with("us-gov-") => "513442679011",
        _ if region.starts_with("cn-") => "837727238323",
        _ => "099720109477",
    };
    let arch = if arch == Arch::Arm64 { "arm64" } else { "amd64" };
    let ubuntu = |release| format!("ubuntu/images/hvm-ssd-gp3/ubuntu-{release}-{arch}-server-*");
    // A date follows the architecture in Debian's releases, and a word in its daily builds.
    let (owner, name) = match stock {
        Distribution::Debian12 => (DEBIAN, format!("debian-12-{arch}-2*")),
        Distribution::Debian13 => (DEBIAN, format!("debian-13-{arch}-2*")),
        Distribution::Ubuntu2404 => (canonical, ubuntu("noble-24.04")),
        Distribution::Ubuntu2604 => (canonical, ubuntu("resolute-26.04")),
    };
    let query = Query::new("DescribeImages").list("Owner", [owner]);
    query.filter("name", [name]).filter("state", ["available"])
}
