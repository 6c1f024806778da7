//! Notices about tasks that can be priced, but probably not as the user meant.

use super::output;
use crate::{
    catalog::Catalog,
    plan::Policy,
    task::Task,
    units::{Bytes, excerpt, printable},
};

/// Far more than any machine has for each cpu.
const SUSPECT_MEMORY_PER_CPU: Bytes = Bytes::tib(1);

pub(super) fn give(catalog: &Catalog, policy: &Policy, tasks: &[Task]) {
    spot_without_prices(catalog, policy, tasks).iter().for_each(|notice| output::notice(notice));
    on_units(tasks);
}

pub(super) fn on_units(tasks: &[Task]) {
    unit_slip(tasks).iter().for_each(|notice| output::notice(notice));
}

fn spot_without_prices(catalog: &Catalog, policy: &Policy, tasks: &[Task]) -> Option<String> {
    let has_prices = policy.has_spot_ceiling()
        || catalog.node_types().iter().any(|node_type| node_type.price_spot.is_some());
    let wants_spot = |task: &Task| task.request.spot.unwrap_or(policy.spot);
    (!has_prices && tasks.iter().any(wants_spot)).then(|| {
        "the catalog has no spot prices, so every node is on-demand; for spot, give a price as in \
         --node-types TYPE:PRICE, or a catalog with a price_spot column"
            .to_owned()
    })
}

fn unit_slip(tasks: &[Task]) -> Option<String> {
    let mut suspects = tasks.iter().filter(|Task { request, .. }| {
        request.memory > SUSPECT_MEMORY_PER_CPU * request.cpus.get().div_ceil(1000)
    });
    let Task { name, request, .. } = suspects.next()?;
    let others = if suspects.next().is_some() { ", and it is not the only one" } else { "" };
    Some(format!(
        "`{}` asks for {} of memory, which is over {SUSPECT_MEMORY_PER_CPU} for each cpu{others}; \
         check the unit, in case {} was meant",
        printable(&excerpt(name)),
        request.memory,
        Bytes::new(request.memory.get() / 1024),
    ))
}
