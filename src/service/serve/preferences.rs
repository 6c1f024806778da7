//! What a change of preferences means for the tasks that wait.

use std::collections::BTreeMap;

use toml::Value;

use crate::{
    config::{RawSettings, Settings},
    control::{Alternative, RuledOut, State},
    service::{ServiceError, wiring::Backend},
};

/// Refuses settings under which waiting tasks, or those that take a new default, could never run.
pub(super) fn check_change(
    state: &mut State,
    old: &Settings,
    new: &Settings,
) -> Result<(), ServiceError> {
    // The catalog says nothing of the cluster's own nodes.
    if new.has_only_fixed_nodes() {
        return Ok(());
    }
    let mut change = state.alternative(&new.catalog, &new.policy)?;
    if let Some(RuledOut { tasks, reason }) = state.ruled_out_by(&mut change) {
        let (noun, them) = if tasks == 1 { ("task", "it") } else { ("tasks", "them") };
        return Err(ServiceError::Conflict(format!(
            "nothing was changed, because {tasks} waiting {noun} could never run afterwards; \
             cancel {them} first, or use `snugfit pause` to stop buying\n{reason}"
        )));
    }
    check_defaults(&mut change, old, new)
}

fn check_defaults(
    change: &mut Alternative,
    old: &Settings,
    new: &Settings,
) -> Result<(), ServiceError> {
    let known = old.task_defaults.requests();
    let mut added = new.task_defaults.requests().into_iter().filter(|it| !known.contains(it));
    added.find_map(|request| change.why_never(&request)).map_or(Ok(()), |reason| {
        Err(ServiceError::Invalid(format!(
            "nothing was changed, because a task with the new defaults could never run; \
             choose smaller ones\n{reason}"
        )))
    })
}

/// Gives the step the settings without the preferences. A task that only a preference rules out
/// then waits instead of failing, since the preference may be a mistake.
pub(super) fn set_baseline(
    state: &mut State,
    raw_settings: &RawSettings,
    backend: &Backend,
    preferences: &BTreeMap<String, Value>,
) {
    // Settings that are valid only together with the preferences could run no task without them.
    let without = (!preferences.is_empty()).then(|| raw_settings.assemble(&BTreeMap::new()));
    let without = without.and_then(Result::ok).map(|settings| backend.confine(settings));
    let without = without.and_then(|it| state.alternative(&it.catalog, &it.policy).ok());
    state.set_without_preferences(without);
}
