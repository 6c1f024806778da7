//! What the cloud will not launch: its refusals, and its listing of quotas.

use std::time::Duration;

use super::attempts;
use crate::{
    control::{
        effects::Timer,
        market::{FamilyRefusal, NodeCounts},
        state::State,
    },
    model::{Action, CloudError, EventKind, Market, NodeId, QuotaListing, QuotaOf},
    units::Millicores,
};

/// A raised quota is noticed only by asking again.
const LISTING_INTERVAL: Duration = Duration::from_mins(5);

pub(super) fn ask_for_quotas(state: &mut State) {
    state.market.note_quotas_asked(node_counts(state), state.now());
    state.effects.act(Action::ListQuotas);
    state.effects.set_timer(state.now() + LISTING_INTERVAL, Timer::ListQuotas);
}

pub(super) fn on_quotas_listed(state: &mut State, listing: Option<&QuotaListing>) {
    state.market.note_quota_listing(listing, &node_counts(state));
}

/// The node `id` is still on record.
pub(super) fn on_refused(state: &mut State, id: NodeId, error: &CloudError) {
    let tasks = state.fleet.tasks_on(id);
    // A quota that is not one of cpus may be one of disk.
    if let CloudError::Quota { cpus: None, .. }
    | CloudError::FamilyQuota { of: QuotaOf::Disks, .. } = error
    {
        tasks.iter().for_each(|&task| _ = state.tasks.undo_learning(task, state.now()));
    }
    let Some(node) = state.fleet.node(id) else { return };
    let (offer, market, now) = (node.offer, node.launch.market, state.now());
    let message = format!("could not launch {market} {}: {error}", node.launch.node_type);
    match error {
        CloudError::Capacity(_) => {
            let zone = node.launch.zone.as_deref();
            state.market.note_no_capacity(offer, zone, &state.settings.zones, now);
        }
        CloudError::Quota { cpus: None, .. }
            if state.market.shortages().has_emptied_since(market, id) =>
        {
            return;
        }
        CloudError::Quota { message, cpus } => {
            // Where the cloud gives no figure, all that is known is that this node passed it.
            let ceiling = cpus_in(state, market) - Millicores::cpus(1);
            state.market.note_quota(
                market,
                cpus.map_or(ceiling, |it| it.min(ceiling)),
                message,
                now,
            );
        }
        CloudError::FamilyQuota { family, of, .. } => {
            let refusal = FamilyRefusal { offer, family, of: *of, fleet: node_counts(state) };
            state.market.note_family_quota(&refusal, now);
        }
        CloudError::TypeRefused { family, .. } => {
            state.market.note_types_refused(offer, family, &message, now);
        }
        _ => {
            state.market.note_invalid(offer, &message, now);
            tasks.into_iter().for_each(|task| attempts::on_launch_refused(state, task, &message));
        }
    }
    state.effects.report_once(EventKind::LaunchFailed, None, &message);
}

fn node_counts(state: &State) -> NodeCounts {
    state.fleet.counts().map(|(offer, count)| (offer, count.all)).collect()
}

fn cpus_in(state: &State, market: Market) -> Millicores {
    let offers = state.fleet.counts().map(|(offer, count)| (state.market.offer(offer), count));
    let in_market = offers.filter(|(offer, _)| offer.market == market);
    in_market.map(|(offer, count)| offer.node_type.cpus * count.all).sum()
}
