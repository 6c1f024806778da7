//! What a pod asks for, as the scheduler counts it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use rust_decimal::{Decimal, prelude::ToPrimitive};

use super::objects::{Container, PodSpec, ResourceRequirements};
use crate::units::{Bytes, Gpus, Millicores};

pub(super) const CPU: &str = "cpu";
pub(super) const MEMORY: &str = "memory";
pub(super) const DISK: &str = "ephemeral-storage";
pub(super) const GPU: &str = "nvidia.com/gpu";

/// Amounts by resource: cpus in thousandths, and all others in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Amounts(BTreeMap<String, u64>);

impl Amounts {
    pub(super) fn read(quantities: Option<&BTreeMap<String, Quantity>>) -> Self {
        let amount = |(name, Quantity(text)): (&String, &Quantity)| {
            // The API server has checked the quantity's form, so only its size can be at fault.
            (name.clone(), parse(text, if name == CPU { 1000 } else { 1 }).unwrap_or(u64::MAX))
        };
        Self(quantities.into_iter().flatten().map(amount).collect())
    }

    /// The most that a pod needs at any one time. A sidecar runs beside all containers that start
    /// after it.
    pub(super) fn of_pod(pod: &PodSpec) -> Self {
        let (mut sidecars, mut peak) = (Self::default(), Self::default());
        for container in pod.init_containers.iter().flatten() {
            let with_it = sidecars.plus(&Self::of_container(container));
            peak = peak.merge(&with_it, u64::max);
            if is_sidecar(container) {
                sidecars = with_it;
            }
        }
        let running =
            pod.containers.iter().fold(sidecars, |sum, it| sum.plus(&Self::of_container(it)));
        let mut most = running.merge(&peak, u64::max);
        most.0.extend(Self::requested(pod.resources.as_ref()).0);
        most.plus(&Self::read(pod.overhead.as_ref()))
    }

    /// A limit stands for a missing request, which in a template has not been filled in yet.
    fn of_container(container: &Container) -> Self {
        let resources = container.resources.as_ref();
        let mut amounts = Self::read(resources.and_then(|it| it.limits.as_ref()));
        amounts.0.extend(Self::requested(resources).0);
        amounts
    }

    fn requested(resources: Option<&ResourceRequirements>) -> Self {
        Self::read(resources.and_then(|it| it.requests.as_ref()))
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        self.merge(other, u64::saturating_add)
    }

    fn merge(&self, other: &Self, combine: fn(u64, u64) -> u64) -> Self {
        let names = self.0.keys().chain(other.0.keys());
        Self(names.map(|name| (name.clone(), combine(self.get(name), other.get(name)))).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub(super) fn cpus(&self) -> Millicores {
        Millicores::new(self.get(CPU)).min(Millicores::MAX_STATED)
    }

    pub(super) fn memory(&self) -> Bytes {
        Bytes::new(self.get(MEMORY)).min(Bytes::MAX_STATED)
    }

    pub(super) fn disk(&self) -> Bytes {
        Bytes::new(self.get(DISK)).min(Bytes::MAX_STATED)
    }

    pub(super) fn gpus(&self) -> Gpus {
        Gpus::whole(self.get(GPU).min(u32::MAX.into())).min(Gpus::MAX_STATED)
    }

    /// A resource of which no catalog says how much a node has.
    pub(super) fn unmodelled(&self) -> Option<&str> {
        let mut wanted = self.0.iter().filter(|&(_, &amount)| amount > 0);
        wanted
            .find(|(name, _)| ![CPU, MEMORY, DISK, GPU].contains(&name.as_str()))
            .map(|it| &**it.0)
    }
}

/// Whether an init container is a sidecar.
pub(super) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The quantity times `scale`, rounded up.
fn parse(text: &str, scale: u64) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|&it| it == suffix) {
        Some(index) => Decimal::from(1024_u64 << (10 * index)),
        None => {
            let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
            let exponent = match decimal.iter().position(|&it| it == suffix) {
                Some(index) => 3 * index as i32 - 9,
                None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
            };
            Decimal::from_scientific(&format!("1e{exponent}")).ok()?
        }
    };
    number.parse::<Decimal>().ok()?.checked_mul(unit)?.checked_mul(scale.into())?.ceil().to_u64()
}
