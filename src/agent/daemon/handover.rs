//! Watching on after the caller has gone, and saving the tasks' usage for a successor.
//!
//! With no caller, no space arrives, but a task that is held meanwhile loses only time.

use std::{fs, mem, thread, time::Duration};

use super::{state::Daemon, watcher::SavedUsage};
use crate::{
    agent::{freezer::cgroup_of, guard},
    host::{file::read_json, system},
};

const SAVED_USAGE_FILE: &str = "notes.json";
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The first check is late enough for a task that was just starting to be in its cgroup.
const TASK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Daemon {
    /// Returns true when a successor comes, or false once no task is left to hold.
    pub(super) fn await_successor(&self) -> bool {
        let mut next_check = self.now() + TASK_CHECK_INTERVAL;
        let has_come = loop {
            let cgroups: Vec<_> = self.record().tasks.iter().filter_map(cgroup_of).collect();
            if cgroups.is_empty() {
                break false;
            }
            if guard::is_asked_to_exit(&self.settings().folder) {
                break true;
            }
            if self.now() >= next_check {
                if !cgroups.iter().any(|cgroup| cgroup.is_populated()) {
                    break false;
                }
                next_check = self.now() + TASK_CHECK_INTERVAL;
            }
            thread::sleep(POLL_INTERVAL);
        };
        let mut saved = self.watcher().save(self.now());
        for SavedUsage { attempt, usage, .. } in &mut saved {
            *usage = self.memory().complete(*attempt, mem::take(usage), system::uptime());
        }
        // If this fails, the successor's figures only start from zero.
        let _ = serde_json::to_vec(&saved)
            .map(|text| fs::write(self.settings().folder.join(SAVED_USAGE_FILE), text));
        has_come
    }

    pub(super) fn read_saved_usage(&self) -> Vec<SavedUsage> {
        read_json(&self.settings().folder.join(SAVED_USAGE_FILE)).unwrap_or_default()
    }
}
