//! The hourly price that Cromwell adds up its workflows' cost from.

use crate::{
    model::Market,
    service::Service,
    store::{StoreError, TesAttempt},
};

/// Once Cromwell has read the price, it polls with the MINIMAL view and not the FULL one.
pub(super) const KEY: &str = "vm_price_per_hour_usd";

/// Cromwell takes each task to have a machine to itself, so this is only the task's reserved share of one.
pub(super) fn of(attempt: &TesAttempt, service: &Service) -> Result<Option<f64>, StoreError> {
    let Some(node) = attempt.summary.node.node() else { return Ok(Some(0.0)) };
    let reserved = attempt.summary.reservation();
    let (bill, settings) = (service.bill_of(node)?, service.settings());
    Ok(bill.and_then(|bill| {
        let listed = settings.catalog.node_types().iter().find(|it| it.name == bill.node_type)?;
        let spot = listed.price_spot.filter(|_| bill.market == Market::Spot);
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let cpus = share(reserved.cpus.get(), bill.usable.cpus.get());
        let memory = share(reserved.memory.get(), bill.usable.memory.get());
        Some(spot.unwrap_or(listed.price_on_demand).as_f64() * cpus.max(memory).min(1.0))
    }))
}
