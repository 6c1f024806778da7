//! Reading the preferences, and taking the fleet down with or without a server.

use std::{collections::BTreeMap, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use toml::Value;

use super::{Backend, Service, ServiceError, ServiceOptions};
use crate::{
    config::{Assignment, Recipe, Source},
    model::{Buying, NodeId, NodeSummary},
    protocol::RunnerSettings,
    store::{Selection, Store, StoreError},
    tes::State::{Initializing, Running},
};

/// How the latest server was started. Under other settings, `down` would look for its nodes in the
/// wrong cloud, and fail the waiting tasks that do not fit them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct LastStart {
    settings: Vec<(String, Value)>,
    runner: RunnerSettings,
}

pub(super) fn remember_start(store: &Store, options: &ServiceOptions) -> Result<(), StoreError> {
    let start = LastStart { settings: options.recipe.to_record(), runner: options.runner.clone() };
    // A restart must not need room on the disk, or a record that this version can read.
    match store.last_start::<LastStart>() {
        Ok(Some(last)) if last == start => Ok(()),
        _ => store.set_last_start(&start),
    }
}

impl ServiceOptions {
    /// Those of the folder's latest server, with `overrides` on top, for a service that is to buy
    /// and start nothing.
    pub(crate) fn for_going_down(folder: &Path, overrides: Recipe) -> Result<Self, StoreError> {
        let store = Store::open(folder)?;
        store.set_buying(Buying::Down)?;
        let LastStart { settings, runner } = store.last_start()?.unwrap_or_default();
        // The real one is not kept, and an engine may demand one.
        let key = "engine.join_script".to_owned();
        let join_nothing = Assignment { key, value: "false".into(), source: Source::Set };
        let recipe = overrides.after(settings).with_default(Some(join_nothing));
        Ok(Self { state_dir: folder.to_owned(), recipe, runner, is_dry_run: false, onlooker: None })
    }
}

impl Service {
    /// For a process that serves no route, and so can give no order to a node's agent.
    pub(crate) fn open_without_listening(
        options: ServiceOptions,
        cancels_tasks: bool,
    ) -> Result<Self, ServiceError> {
        Self::open_with(options, |options, store, settings, report| {
            let started = Selection { states: vec![Initializing, Running], ..Selection::default() };
            let engine = settings.policy.engine.capabilities();
            if engine.needs_server_for_results
                && !cancels_tasks
                && !store.select_ids(&started, None)?.is_empty()
            {
                let refusal = format!(
                    "tasks are running under {}, and only a server can collect their results; \
                     start it, and run `snugfit down` again",
                    engine.title
                );
                return Err(ServiceError::Invalid(refusal));
            }
            let backend = Backend::connect(options, store, settings, report)?;
            backend.roll().inspect(|roll| roll.close());
            Ok(backend)
        })
    }

    /// Every preference, as it is now.
    pub(crate) fn preferences(&self) -> Result<BTreeMap<String, Value>, StoreError> {
        Ok(self.shared.options.recipe.preferences(&self.store().preferences()?, &self.settings()))
    }

    /// Returns once nothing more will be bought or started. Each node goes when it is empty.
    pub(crate) fn go_down(&self, cancels_tasks: bool) -> Result<(), ServiceError> {
        self.set_buying(Buying::Down)?;
        if cancels_tasks {
            self.cancel(self.store().select_ids(&Selection::active(), None)?)?;
        }
        Ok(())
    }

    /// So far, whether the node is still there or has gone.
    pub(crate) fn bill_of(&self, node: NodeId) -> Result<Option<NodeSummary>, StoreError> {
        match self.inspect(|state, now| state.open_bill(node, now)) {
            None => Ok(self.store().settled_bills(Duration::ZERO, Some(node))?.pop()),
            open => Ok(open),
        }
    }

    pub(crate) fn only_imagines(&self) -> bool {
        self.shared.options.is_dry_run
    }
}
