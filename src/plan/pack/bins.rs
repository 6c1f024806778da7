//! The ways of buying a node that are worth searching: a catalog of a thousand types leaves about a
//! tenth that no other beats in every respect.

use super::{
    cost::{Cost, Weight},
    shape::Shape,
};
use crate::{
    plan::{Allowance, Group, Limit, NodeDisk, Offer, Planner, Prefer, Profile, Room, slowdown},
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

/// An offer with one way of getting its shared scratch.
#[derive(Clone, Debug)]
pub(super) struct Bin<'a> {
    pub offer: &'a Offer,
    pub disk: NodeDisk,
    pub room: Room,
    /// The price of an empty node.
    pub price: Dollars,
    pub weight: Weight,
    /// What one node uses of each of the [`counted`] limits.
    pub uses: Vec<u64>,
    /// The unmet minimum counts that such a node counts towards.
    pub minimums: Vec<usize>,
    /// Whether a node may be bought empty, to meet one of those minimums.
    pub may_be_empty: bool,
}

impl Bin<'_> {
    /// The cost of an empty node.
    pub(super) fn cost(&self) -> Cost {
        self.weight.of(self.price)
    }

    /// Whether buying this instead of `other` leaves every limit and minimum at least as well off.
    pub(super) fn counts_no_worse(&self, other: &Self) -> bool {
        self.uses.iter().zip(&other.uses).all(|(ours, theirs)| ours <= theirs)
            && other.minimums.iter().all(|minimum| self.minimums.contains(minimum))
    }
}

/// The bins in order of cost, and which shapes may go where.
pub(super) struct Bins<'a> {
    pub planner: &'a Planner,
    /// Whether the hourly price is limited, so that a lower cost does not make up for a higher price.
    pub has_budget: bool,
    bins: Vec<Bin<'a>>,
    /// A compact copy of each bin's cpus and memory, because most searches read nothing else.
    sizes: Vec<(Millicores, Bytes)>,
    /// For each number of terms, whether each offer admits it.
    admitted: Vec<Vec<bool>>,
}

impl<'a> Bins<'a> {
    pub(super) fn new(
        planner: &'a Planner,
        shapes: &[Shape],
        demand: &[(usize, u64)],
        profile: Profile,
        allowance: &Allowance,
    ) -> Self {
        let mut admitted: Vec<Vec<bool>> = Vec::new();
        for Shape { request, terms, .. } in shapes {
            if *terms == admitted.len() {
                let admits = |offer| planner.admits(offer, request);
                admitted.push(planner.offers().iter().map(admits).collect());
            }
        }
        let has_budget = allowance.dollars_left().get() < u64::MAX;
        let mut bins = Self { planner, has_budget, bins: Vec::new(), sizes: Vec::new(), admitted };
        let needs = Needs::new(planner, shapes, demand, profile);
        let mut kept: Vec<(Room, Bin<'a>)> = Vec::new();
        for bin in planner.offers().iter().flat_map(|it| bins.of_offer(it, &needs, allowance)) {
            let useful = needs.useful(&bin);
            // The last ones kept are nearest in price, and so the likeliest to be large enough.
            let beats = |better: (&Room, &Bin<'_>), worse: (&Room, &Bin<'_>)| {
                better.1.cost() <= worse.1.cost()
                    && (!has_budget || better.1.price <= worse.1.price)
                    // The weight also applies to the volumes.
                    && (needs.total.scratch == Bytes::ZERO || better.1.weight <= worse.1.weight)
                    && better.0.holds(worse.0, 1)
                    && needs.allocates_alike(better.1, worse.1)
                    && bins.is_as_open(better.1, worse.1)
            };
            if !kept.iter().rev().any(|(room, other)| beats((room, other), (&useful, &bin))) {
                kept.retain(|(room, other)| !beats((&useful, &bin), (room, other)));
                kept.push((useful, bin));
            }
        }
        bins.bins = kept.into_iter().map(|(_, bin)| bin).collect();
        bins.bins.sort_by_key(Bin::cost);
        bins.sizes = bins.bins.iter().map(|bin| (bin.room.cpus, bin.room.memory)).collect();
        bins
    }

    pub(super) fn all(&self) -> &[Bin<'a>] {
        &self.bins
    }

    /// The bins with at least these cpus and this memory, with their positions.
    pub(super) fn large_enough(
        &self,
        cpus: Millicores,
        memory: Bytes,
    ) -> impl Iterator<Item = (usize, &Bin<'a>)> {
        let sizes = self.sizes.iter().enumerate();
        let large = sizes.filter(move |(_, size)| size.0 >= cpus && size.1 >= memory);
        large.map(|(position, _)| (position, &self.bins[position]))
    }

    pub(super) fn admits(&self, offer: &Offer, terms: usize) -> bool {
        self.admitted[terms][offer.id.0]
    }

    /// The median price of a unit of each resource over these bins. The rates serve to compare
    /// sizes across resources, and are never charged.
    pub(super) fn rates(&self) -> [f64; 4] {
        std::array::from_fn(|resource| {
            let rate = |bin: &Bin<'_>| {
                let amount = Some(bin.room.amounts()[resource]).filter(|&amount| amount > 0)?;
                Some((bin.price.get() as f64 + 1.0) / amount as f64)
            };
            let mut rates: Vec<f64> = self.bins.iter().filter_map(rate).collect();
            rates.sort_unstable_by(f64::total_cmp);
            rates.get(rates.len() / 2).copied().unwrap_or_default()
        })
    }

    /// The bins of `offer`, unless no task or minimum count can use it.
    fn of_offer(
        &self,
        offer: &'a Offer,
        needs: &Needs,
        allowance: &Allowance,
    ) -> impl Iterator<Item = Bin<'a>> {
        let planner = self.planner;
        let unmet = || offer.counts.iter().copied().filter(|&count| allowance.missing[count] > 0);
        let may_be_empty = unmet().next().is_some() && planner.admits_empty(offer);
        let is_wanted = may_be_empty || self.admitted.iter().any(|offers| offers[offer.id.0]);
        let disks = is_wanted.then(|| planner.disks(offer)).into_iter().flatten();
        disks.filter_map(move |disk| {
            let price = planner.price_with(offer, disk, std::iter::empty())?;
            (allowance.nodes_left(offer, price) > 0).then(|| Bin {
                offer,
                disk,
                room: planner.room(offer, disk),
                price,
                weight: needs.weight(planner, offer, disk),
                uses: counted(allowance).map(|(it, _)| it.used_by(offer, Dollars::ZERO)).collect(),
                minimums: unmet().collect(),
                may_be_empty,
            })
        })
    }

    /// Whether the policy and the limits allow `better` wherever they allow `worse`.
    fn is_as_open(&self, better: &Bin<'_>, worse: &Bin<'_>) -> bool {
        let (ours, theirs) = (better.offer.id.0, worse.offer.id.0);
        self.admitted.iter().all(|offers| offers[ours] >= offers[theirs])
            && better.may_be_empty >= worse.may_be_empty
            && better.counts_no_worse(worse)
    }
}

/// The limits of which a node uses the same amount whatever is on it.
pub(super) fn counted(allowance: &Allowance) -> impl Iterator<Item = &(Limit, u64)> {
    allowance.limits.iter().filter(|(limit, _)| !matches!(limit, Limit::HourlyCost(_)))
}

/// The amounts of a request to which [`Bins::rates`] apply.
pub(super) fn amounts(request: &Request) -> [u64; 4] {
    [request.cpus.get(), request.memory.get(), request.gpus.get(), request.disk.get()]
}

/// All that the tasks could take of one node. Room beyond it makes a bin no better.
struct Needs {
    total: Room,
    /// The tasks that get a scratch of their own beside a sized disk.
    dedicated: u64,
    tasks: u64,
    /// The profile of a typical one.
    profile: Profile,
}

impl Needs {
    fn new(planner: &Planner, shapes: &[Shape], demand: &[(usize, u64)], profile: Profile) -> Self {
        let mut needs = Self { total: Room::default(), dedicated: 0, tasks: 0, profile };
        for &(shape, count) in demand {
            needs.tasks = needs.tasks.saturating_add(count);
            let Request { cpus, memory, headroom, disk, gpus, .. } = shapes[shape].request;
            let with_disk = if disk > Bytes::ZERO { count } else { 0 };
            needs.total = needs.total.plus(&Room {
                cpus: cpus * count,
                memory: (memory + headroom) * count,
                gpus: gpus * count,
                scratch: disk * count,
                attachments: with_disk,
                slots: 0,
            });
            if disk >= planner.policy().dedicated_from {
                needs.dedicated = needs.dedicated.saturating_add(with_disk);
            }
        }
        needs
    }

    /// A bin has one weight whatever is on it, so its disk is judged by a full load of typical tasks.
    fn weight(&self, planner: &Planner, offer: &Offer, disk: NodeDisk) -> Weight {
        let (prefer, profile) = (planner.policy().prefer, self.profile);
        let Room { cpus, memory, scratch, .. } = self.total;
        let [cpus, memory, scratch] =
            [cpus.get(), memory.get(), scratch.get()].map(|sum| sum / self.tasks.max(1));
        let typical = Request::new(Millicores::new(cpus), Bytes::new(memory), Bytes::new(scratch));
        let weight_when_full = || {
            let room = planner.room(offer, disk);
            let count = room.times(&planner.allocate(offer, disk, &room, &typical)?.takes);
            let count = count.min(self.tasks);
            let assumed = profile.least_io_on(offer, typical.disk) * count as f64;
            if !profile.has_io() && slowdown(assumed, offer.limit_on(disk)) <= 1.0 {
                return None;
            }
            let load = [Group { request: &typical, count, profile }];
            let quote = planner.quote_with(offer, disk, &load).filter(|it| it.price.get() > 0)?;
            Some(planner.cost(&quote, &load) / quote.price.as_f64())
        };
        let with_disk = (prefer == Prefer::Work).then(weight_when_full);
        Weight::new(with_disk.flatten().unwrap_or_else(|| profile.weight(prefer, offer, 1.0)))
    }

    /// The part of the bin's room that can make a difference.
    fn useful(&self, bin: &Bin<'_>) -> Room {
        // A task's slots are a share of the whole node, so under Batch all room counts.
        if bin.room.slots > 0 {
            return bin.room;
        }
        let mut most = self.total;
        if bin.room.scratch >= most.scratch {
            most.attachments = if bin.disk == NodeDisk::Sized { self.dedicated } else { 0 };
        }
        bin.room.at_most(&most)
    }

    /// Whether tasks are allocated in the same way on both, so that more room is never worse.
    fn allocates_alike(&self, one: &Bin<'_>, other: &Bin<'_>) -> bool {
        let gives_own = |bin: &Bin<'_>| {
            self.dedicated > 0 && bin.disk == NodeDisk::Sized && bin.room.attachments > 0
        };
        let buys_scratch =
            |bin: &Bin<'_>| self.total.scratch > Bytes::ZERO && bin.disk == NodeDisk::Sized;
        one.room.slots == other.room.slots
            && gives_own(one) == gives_own(other)
            && buys_scratch(one) == buys_scratch(other)
    }
}
