//! A catalog and a policy made ready to answer many questions.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use super::{
    Allowance, Market, Offer, OfferId, OptIn, Policy, PolicyError, offer,
    offer::{Barrier, Size},
};
use crate::{
    catalog::{Catalog, Class, GpuModel, NodeType, VolumeType, VolumeTypes},
    model::Usable,
    task::{Direct, Feature, Request},
    units::{Arch, Bytes, Dollars, Gpus, Millicores, Speed},
};

/// Answers what fits where, and at what price. Buying and placing both go through it.
#[derive(Clone, Debug)]
pub(crate) struct Planner {
    policy: Policy,
    volume_types: VolumeTypes,
    offers: Vec<Offer>,
    /// The highest speed of any offer, which tells a search by price where it can stop.
    pub(super) top_speed: Speed,
    sells_spot: bool,
    /// This machine is the only node type. Nothing else can be bought, and explanations say so.
    pub(super) is_this_machine: bool,
    /// Built on first use from the other fields, and dropped whenever they change.
    pub(super) offer_index: OnceLock<Arc<OfferIndex>>,
}

/// A copy of a planner, with its offers measured for explanations. Reasons share it, so they can be
/// put into words after their planner has changed or gone.
pub(super) struct OfferIndex {
    pub planner: Planner,
    /// What the policy allows an empty fleet.
    pub allowance: Allowance,
    /// One for each offer.
    pub sizes: Vec<Size>,
    /// Each frontier holds offers with no barrier that suit the same requests, less those that
    /// another covers. A few dozen offers remain, and whatever fits any offer fits one of them.
    pub frontiers: Vec<Vec<OfferId>>,
}

impl fmt::Debug for OfferIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OfferIndex").finish_non_exhaustive()
    }
}

/// All that [`Planner::admits`] looks at: requests with equal terms are admitted to the same offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Terms<'a> {
    wants_gpus: bool,
    spares_gpus: bool,
    gpu_model: Option<&'a str>,
    gpu_memory: Option<Bytes>,
    node_type: Option<&'a str>,
    arch: Option<Arch>,
    spot: Option<bool>,
    direct: Option<&'a Direct>,
    /// Admission ignores this, but tasks that differ in it have no meaningful mean.
    headroom: Bytes,
}

impl Planner {
    pub(crate) fn new(catalog: &Catalog, policy: &Policy) -> Result<Self, PolicyError> {
        check_node_storage(policy, catalog.volume_type())?;
        let offers = offer::offers(catalog, policy)?;
        Ok(Self {
            policy: policy.clone(),
            volume_types: catalog.volume_types(),
            top_speed: offers.iter().map(Offer::speed).fold(Speed::ONE, Speed::max),
            sells_spot: offers.iter().any(|offer| offer.market == Market::Spot),
            offers,
            is_this_machine: catalog.is_this_machine(),
            offer_index: OnceLock::new(),
        })
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether any offer is of the spot market, permitted or not.
    pub(crate) fn sells_spot(&self) -> bool {
        self.sells_spot
    }

    /// The chosen volume type. Its sizes are on sale for every offer.
    pub(crate) fn volume_type(&self) -> &VolumeType {
        self.volume_types.chosen()
    }

    pub(crate) fn volume_types(&self) -> &VolumeTypes {
        &self.volume_types
    }

    /// Every offer, permitted or not, cheapest first.
    pub(crate) fn offers(&self) -> &[Offer] {
        &self.offers
    }

    pub(crate) fn offer(&self, id: OfferId) -> &Offer {
        &self.offers[id.0]
    }

    /// The offer that a running node was bought as. An offer that has gone off sale is added at the
    /// end, whatever its price, and is ruled out for new tasks.
    pub(crate) fn offer_of_node(
        &mut self,
        name: &str,
        market: Market,
        usable: Usable,
        price: Dollars,
    ) -> OfferId {
        let is_match = |offer: &&Offer| offer.market == market && offer.node_type.name == name;
        if let Some(offer) = self.offers.iter().find(is_match) {
            return offer.id;
        }
        let id = OfferId(self.offers.len());
        self.offers.push(Offer {
            id,
            node_type: NodeType::new(name, usable.cpus, usable.memory, price).into(),
            market,
            price,
            extras_price: Dollars::ZERO,
            max_spot_price: None,
            usable,
            volume_type: self.volume_types.for_node(name).clone(),
            barrier: Some(Barrier::Excluded),
            is_listed: false,
            missing_opt_ins: Vec::new(),
            counts: Vec::new(),
        });
        self.offer_index = OnceLock::new();
        id
    }

    /// Replaces the estimate of an offer's usable size.
    pub(crate) fn set_usable(&mut self, id: OfferId, usable: Usable) {
        self.offers[id.0].usable = usable;
        self.offer_index = OnceLock::new();
    }

    /// Whether the policy lets `request` run on `offer`, size aside.
    pub(crate) fn admits(&self, offer: &Offer, request: &Request) -> bool {
        self.suits(offer, request)
            && meets_rules(offer, request)
            && !(has_gpus(offer) && self.spares_gpus(request))
    }

    /// A GPU node is expensive to keep running, so it is the last resort for a task that needs none.
    fn spares_gpus(&self, request: &Request) -> bool {
        let would_do = |offer: &Offer| {
            !has_gpus(offer)
                && self.fits_alone(offer, request)
                && self.suits(offer, request)
                && meets_rules(offer, request)
        };
        request.gpus == Gpus::ZERO && self.offers.iter().any(would_do)
    }

    /// A function from requests to their [`Terms`].
    pub(super) fn terms<'a>(&self) -> impl Fn(&'a Request) -> Terms<'a> {
        let is_open =
            |offer: &Offer| offer.barrier.is_none() && !offer.missing_opt_ins.contains(&OptIn::Gpu);
        let gpus_are_open = self.offers.iter().any(|offer| has_gpus(offer) && is_open(offer));
        move |request| Terms {
            wants_gpus: request.gpus > Gpus::ZERO,
            spares_gpus: gpus_are_open && self.spares_gpus(request),
            gpu_model: request.gpu_model.as_deref(),
            gpu_memory: request.gpu_memory,
            node_type: request.node_type.as_deref(),
            arch: request.arch,
            spot: request.spot,
            direct: request.direct.as_deref(),
            headroom: request.headroom,
        }
    }

    /// Whether the policy lets a node of `offer` be bought with no task on it, for a minimum count.
    pub(crate) fn admits_empty(&self, offer: &Offer) -> bool {
        self.suits(offer, &Request::new(Millicores::ZERO, Bytes::ZERO, Bytes::ZERO))
    }

    pub(super) fn takes_market(&self, offer: &Offer, request: &Request) -> bool {
        offer.market == Market::OnDemand
            || request.spot.unwrap_or(self.policy.spot || offer.max_spot_price.is_some())
    }

    /// Whether the policy and any named type would let `request` have `offer`, if the hardware
    /// were right.
    pub(super) fn permits(&self, offer: &Offer, request: &Request) -> bool {
        offer.barrier.is_none()
            && is_named(offer, request)
            && offer.missing_opt_ins.iter().all(|&opt_in| asks_for(request, opt_in))
            && self.takes_market(offer, request)
    }

    pub(super) fn suits(&self, offer: &Offer, request: &Request) -> bool {
        let node_type = &offer.node_type;
        self.permits(offer, request)
            && request.arch.is_none_or(|arch| arch == node_type.arch)
            && request.gpu_memory.is_none_or(|least| node_type.memory_per_gpu() >= Some(least))
            && has_gpu_model(offer, request)
    }
}

/// The size does not matter under an engine that cannot attach volumes.
fn check_node_storage(policy: &Policy, volume_type: &VolumeType) -> Result<(), PolicyError> {
    let size = policy.node_storage.filter(|_| policy.engine.capabilities().can_attach_volumes);
    let Some(size) = size.filter(|&size| volume_type.round_up(size).is_none()) else {
        return Ok(());
    };
    let VolumeType { name, max_size, .. } = volume_type;
    Err(PolicyError(format!(
        "--node-storage asks for {size}, but the largest {name} volume is {max_size}; \
         give at most {} (it counts GiB), or leave it out to size each disk to its tasks",
        max_size.get() / Bytes::gib(1).get()
    )))
}

/// Whether `request` supplies `opt_in` by what it asks for.
pub(super) fn asks_for(request: &Request, opt_in: OptIn) -> bool {
    match opt_in {
        _ if request.node_type.is_some() => true,
        OptIn::Arm => request.arch.is_some(),
        OptIn::Gpu => request.gpus > Gpus::ZERO,
        // Some GPUs are sold only on old machines.
        OptIn::Class(Class::PreviousGeneration) => request.gpu_model.is_some(),
        OptIn::Burstable | OptIn::Class(_) => false,
    }
}

fn meets_rules(offer: &Offer, request: &Request) -> bool {
    let node_type = &offer.node_type;
    let has = |feature, value: &str| match feature {
        Feature::NodeType => node_type.name == value,
        Feature::Arch => value.parse().is_ok_and(|arch: Arch| arch == node_type.arch),
        Feature::Market => offer.market.to_string() == value,
        Feature::GpuModel => node_type.gpu_model.as_deref() == Some(value),
    };
    request.direct.as_ref().is_none_or(|direct| direct.accepts(has))
}

fn has_gpus(offer: &Offer) -> bool {
    offer.node_type.gpus > Gpus::ZERO
}

pub(super) fn has_gpu_model(offer: &Offer, request: &Request) -> bool {
    let is_on_offer = |wanted| has_gpus(offer) && GpuModel::named(wanted).is_on(&offer.node_type);
    request.gpu_model.as_deref().is_none_or(is_on_offer)
}

/// Whether `offer` is of the type that `request` names, or it names none.
pub(super) fn is_named(offer: &Offer, request: &Request) -> bool {
    let with_gpus = request.gpus > Gpus::ZERO;
    request.node_type.as_deref().is_none_or(|name| offer.node_type.answers_to(name, with_gpus))
}
