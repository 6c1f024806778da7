//! Which of the permitted node types the cloud's quotas leave room for.

use crate::{
    catalog::quota_cpus,
    model::{CloudError, Quota, QuotaListing},
    plan::{Offer, Planner},
    report::{
        Finding,
        Health::{Failed, Ok as Fine, Warning},
    },
    units::Millicores,
};

const SUBJECT: &str = "family quotas";
const MOST_NAMED: usize = 12;

/// `None` on a cloud that lists no quotas.
pub(super) fn examine(
    listing: Result<QuotaListing, CloudError>,
    planner: &Planner,
) -> Option<Finding> {
    match listing {
        Ok(listing) => (listing != QuotaListing::default()).then(|| of_listing(&listing, planner)),
        Err(error) => {
            let message = format!("they cannot be read, so only refusals will show them: {error}");
            let cure = "grant the role that this cloud's page in docs/reference gives";
            Some(Finding::new(Warning, SUBJECT, message).cured_by(cure))
        }
    }
}

fn of_listing(listing: &QuotaListing, planner: &Planner) -> Finding {
    let permitted: Vec<&Offer> =
        planner.offers().iter().filter(|it| planner.admits_empty(it)).collect();
    let is_usable = |offer: &&Offer| obstacle(offer, listing, Quota::free).is_none();
    let usable: Vec<&Offer> = permitted.iter().copied().filter(is_usable).collect();
    if usable.is_empty() {
        let within_limits =
            permitted.iter().find(|it| obstacle(it, listing, |quota| quota.limit).is_none());
        // The cluster's own nodes may be what fills a quota.
        let (health, when) = if within_limits.is_some() {
            (Warning, " until other machines end")
        } else {
            (Failed, "")
        };
        let example = within_limits.or(permitted.first());
        if let Some(why) = example.and_then(|it| obstacle(it, listing, Quota::free)) {
            let message = format!("no permitted type can be launched{when}: {why}");
            return Finding::new(health, SUBJECT, message)
                .cured_by("ask the cloud for more quota, or permit other types or another region");
        }
    }

    let mut free: Vec<&Quota> = Vec::new();
    for quota in usable.iter().flat_map(|&offer| quotas_on(offer, listing)) {
        if !free.iter().any(|it| it.family.name == quota.family.name) {
            free.push(quota);
        }
    }
    let mut parts: Vec<String> = free.iter().take(MOST_NAMED).map(|it| describe(it)).collect();
    parts.extend((free.len() > MOST_NAMED).then(|| format!("{} more", free.len() - MOST_NAMED)));
    let mut unlisted = usable.iter().filter(|&&offer| quotas_on(offer, listing).next().is_none());
    let unlisted = unlisted.next().map(|offer| {
        let others = match unlisted.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("the cloud lists no quota for {}{others}", offer.node_type.name)
    });
    let room = format!("{} of {} permitted offers may be launched", usable.len(), permitted.len());
    let named = (!parts.is_empty()).then(|| format!("there are cpus in {}", parts.join(", ")));
    let message: Vec<String> = [Some(room), named, unlisted].into_iter().flatten().collect();
    Finding::new(Fine, SUBJECT, message.join("; "))
}

/// Why no node of `offer` can be had, if each quota has `room` left.
fn obstacle(
    offer: &Offer,
    listing: &QuotaListing,
    room: fn(&Quota) -> Millicores,
) -> Option<String> {
    let (node_type, cpus) = (&offer.node_type, quota_cpus(&offer.node_type));
    if listing.not_offered.contains(&node_type.name) {
        return Some(format!("{} is not offered to the account", node_type.name));
    }
    let quota = quotas_on(offer, listing).find(|quota| room(quota) < cpus)?;
    Some(format!("{} needs {cpus} cpus of {}", node_type.name, describe(quota)))
}

fn quotas_on<'a>(offer: &'a Offer, listing: &'a QuotaListing) -> impl Iterator<Item = &'a Quota> {
    listing.quotas.iter().filter(|quota| quota.covers(&offer.node_type.name, offer.market))
}

fn describe(quota: &Quota) -> String {
    format!("{} ({} of {} free)", quota.family.name, quota.free(), quota.limit)
}
