//! The ways of buying a node that are worth searching: a catalog of a thousand types leaves about a
//! tenth that no other beats in every respect.

use super::shape::Shape;
use crate::{
    plan::{Allowance, Limit, NodeDisk, Offer, Planner, Room},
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
    /// What one node uses of each of the [`counted`] limits.
    pub uses: Vec<u64>,
    /// The unmet minimum counts that such a node counts towards.
    pub minimums: Vec<usize>,
    /// Whether a node may be bought empty, to meet one of those minimums.
    pub may_be_empty: bool,
}

impl Bin<'_> {
    /// Whether buying this instead of `other` leaves every limit and minimum at least as well off.
    pub(super) fn counts_no_worse(&self, other: &Self) -> bool {
        self.uses.iter().zip(&other.uses).all(|(ours, theirs)| ours <= theirs)
            && other.minimums.iter().all(|minimum| self.minimums.contains(minimum))
    }
}

/// The bins, cheapest first, and which shapes may go where.
pub(super) struct Bins<'a> {
    pub planner: &'a Planner,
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
        allowance: &Allowance,
    ) -> Self {
        let mut admitted: Vec<Vec<bool>> = Vec::new();
        for Shape { request, terms, .. } in shapes {
            if *terms == admitted.len() {
                let admits = |offer| planner.admits(offer, request);
                admitted.push(planner.offers().iter().map(admits).collect());
            }
        }
        let mut bins = Self { planner, bins: Vec::new(), sizes: Vec::new(), admitted };
        let needs = Needs::new(planner, shapes, demand);
        let mut kept: Vec<(Room, Bin<'a>)> = Vec::new();
        for bin in planner.offers().iter().flat_map(|offer| bins.of_offer(offer, allowance)) {
            let useful = needs.useful(&bin);
            // The last ones kept are nearest in price, and so the likeliest to be large enough.
            let beats = |better: (&Room, &Bin<'_>), worse: (&Room, &Bin<'_>)| {
                better.1.price <= worse.1.price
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
        bins.bins.sort_by_key(|bin| bin.price);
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
    fn of_offer(&self, offer: &'a Offer, allowance: &Allowance) -> impl Iterator<Item = Bin<'a>> {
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
}

impl Needs {
    fn new(planner: &Planner, shapes: &[Shape], demand: &[(usize, u64)]) -> Self {
        let mut needs = Self { total: Room::default(), dedicated: 0 };
        for &(shape, count) in demand {
            let Request { cpus, memory, disk, gpus, .. } = shapes[shape].request;
            let with_disk = if disk > Bytes::ZERO { count } else { 0 };
            needs.total = needs.total.plus(&Room {
                cpus: cpus * count,
                memory: memory * count,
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
