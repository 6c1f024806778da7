//! Whether a request can ever run, even on a fleet with nothing else to do.

use std::collections::BTreeMap;

use crate::{
    plan::{Allowance, Group, OfferId, Planner},
    task::Request,
};

/// Why a request that some node type is large enough for can still never run. `invalid` has the
/// offers that the cloud refuses, with its messages.
pub(super) fn why_forbidden(
    planner: &Planner,
    invalid: &BTreeMap<OfferId, String>,
    request: &Request,
) -> Option<String> {
    if let Some(reason) = planner.why_demands_fail(request) {
        return Some(reason);
    }
    let mut allowance = Allowance::new(planner.policy());
    allowance.unavailable = invalid.keys().copied().collect();
    let load = [Group::one(request)];
    let has_place = if allowance.missing.iter().any(|&missing| missing > 0) {
        // The minimum counts may use up a limit with types that do not fit.
        planner.pack(&load, &[], &mut allowance).left_over == [0]
    } else {
        (allowance.limits.is_empty() && invalid.is_empty())
            || planner.cheapest(&load, &allowance).is_some()
    };
    if has_place {
        return None;
    }
    let refused = invalid.iter().find(|&(&id, _)| planner.fits_alone(planner.offer(id), request));
    Some(refused.map_or_else(
        || planner.why_waiting(request, &allowance).to_string(),
        |(_, message)| message.clone(),
    ))
}
