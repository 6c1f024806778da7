//! Having Batch itself empty a pool that has lost its server.
//!
//! A steady pool is given an autoscale formula that keeps its size until a date, which the server
//! keeps putting off. Batch takes no other change of size while a formula is on.

use std::time::{Duration, Instant};

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::json;

use super::{model::Pool, round::Round};
use crate::{
    host::Locked,
    model::{CloudError, Market},
};

/// Batch takes one formula for a pool in 30 s.
const LEAST_GAP: Duration = Duration::from_secs(35);
const RENEWAL: Duration = Duration::from_mins(5);
/// Samples of running tasks arrive a minute or so late, and a formula that finds none fails.
const SHORTEST_WINDOW: Duration = Duration::from_mins(5);

impl Round<'_> {
    /// Does nothing to a pool whose size is about to change.
    pub(super) fn renew_formula(&self) -> Result<(), CloudError> {
        let is_settled = |pool: &&Pool| pool.is_steady() && pool.current() == pool.target();
        let Some(pool) = self.pool.as_ref().filter(is_settled) else { return Ok(()) };
        let Some(limit) = self.shared.setup.orphan_limit else { return self.remove_formula() };
        let Some(now) = self.shared.api.latest_date() else { return Ok(()) };
        let mut state = self.shared.state.locked();
        state.formulas.retain(|_, given_at| given_at.elapsed() < RENEWAL);
        let gap = if pool.enable_auto_scale { RENEWAL } else { LEAST_GAP };
        if state.formulas.get(&self.pool_job.pool).is_some_and(|given_at| given_at.elapsed() < gap)
        {
            return Ok(());
        }
        state.formulas.insert(self.pool_job.pool.clone(), Instant::now());
        drop(state);
        let formula = formula(self.pool_job.market, pool.target(), now, limit)
            .map_err(|error| CloudError::OutcomeUnknown(format!("Batch's date: {error}")))?;
        let body = json!({ "autoScaleFormula": formula, "autoScaleEvaluationInterval": "PT5M" });
        self.shared
            .api
            .post(&["pools", &self.pool_job.pool, "enableautoscale"], Some(&body))
            .map(drop)
    }

    pub(super) fn remove_formula(&self) -> Result<(), CloudError> {
        if !self.pool.as_ref().is_some_and(|pool| pool.enable_auto_scale) {
            return Ok(());
        }
        self.shared.api.post(&["pools", &self.pool_job.pool, "disableautoscale"], None).map(drop)
    }
}

/// `now` is by Batch's own clock. The pool keeps every machine while any task runs, since a formula
/// cannot name the ones to remove.
fn formula(
    market: Market,
    size: usize,
    now: Timestamp,
    limit: Duration,
) -> Result<String, jiff::Error> {
    let now = DateTimePrinter::new().timestamp_to_rfc9110_string(&now)?;
    let (timeout, window) = ((limit + RENEWAL).as_secs(), limit.max(SHORTEST_WINDOW).as_secs());
    let target = match market {
        Market::Spot => "$TargetLowPriorityNodes",
        Market::OnDemand => "$TargetDedicatedNodes",
    };
    Ok(format!(
        "$NodeDeallocationOption = taskcompletion;\n\
         away = time() - time(\"{now}\");\n\
         running = max($RunningTasks.GetSample(TimeInterval_Second * {window}));\n\
         {target} = away > TimeInterval_Second * {timeout} ? (running == 0 ? 0 : {size}) : {size};"
    ))
}
