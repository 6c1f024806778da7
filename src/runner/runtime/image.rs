//! Getting images, and their names.

mod cache;
mod pull;

pub(super) use cache::Cache;
pub(super) use pull::pull;

use std::collections::BTreeMap;

use crate::runner::plan::Plan;

/// Calls `get` once for each distinct image, and returns the results by image name.
pub(super) fn get_all<T>(
    plan: &Plan<'_>,
    mut get: impl FnMut(usize, &str) -> Result<T, String>,
) -> Result<BTreeMap<String, T>, String> {
    let mut images = BTreeMap::new();
    for (index, step) in plan.steps.iter().enumerate() {
        let name = step.image;
        if !images.contains_key(name) {
            let place =
                |fault| format!("executors[{index}]: cannot get the image `{name}`: {fault}");
            images.insert(name.to_owned(), get(index, name).map_err(place)?);
        }
    }
    Ok(images)
}

/// The image's full name with its registry, Docker Hub by default. Other forms that runtimes
/// accept, such as `oci-archive:/path`, are refused because they would read this machine's files.
pub(super) fn in_registry(image: &str) -> Result<String, String> {
    let name = image.strip_prefix("docker://").unwrap_or(image);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    let is_part = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric());
    let first = name.split_once('/').map(|(first, _)| first);
    let port = first.and_then(|first| first.split_once(':')).map(|(_, port)| port);
    let is_valid = name.chars().all(is_plain)
        && name.split('/').all(is_part)
        && port.is_none_or(|port| port.parse::<u16>().is_ok());
    match first {
        _ if !is_valid => Err("it is not a name in a registry, such as ubuntu:24.04".to_owned()),
        Some(host) if host.contains(['.', ':']) || host == "localhost" => Ok(name.to_owned()),
        Some(_) => Ok(format!("docker.io/{name}")),
        None => Ok(format!("docker.io/library/{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::in_registry;

    #[test]
    fn a_short_name_means_docker_hub() {
        for (short, full) in [
            ("ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            ("docker://broad/gatk@sha256:ab", "docker.io/broad/gatk@sha256:ab"),
            ("quay.io/biocontainers/bwa:0.7--h5", "quay.io/biocontainers/bwa:0.7--h5"),
            ("registry:5000/tool", "registry:5000/tool"),
            ("oci-archive:image.tar", "docker.io/library/oci-archive:image.tar"),
        ] {
            assert_eq!(in_registry(short).as_deref(), Ok(full));
        }
    }

    #[test]
    fn a_name_cannot_lead_to_a_file() {
        for name in ["oci-archive:/image.tar", "dir:../image", "dir:a/b", "/image", "./image"] {
            assert!(in_registry(name).is_err(), "{name}");
        }
    }
}
