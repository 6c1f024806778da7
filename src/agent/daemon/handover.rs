//! Staying on after the caller has gone, and passing on what was seen.
//!
//! With no caller no space arrives, but a task that is held meanwhile loses only time.

use std::{fs, thread, time::Duration};

use super::{Daemon, watcher::Notes};
use crate::{
    agent::{freezer, guard},
    host::{Locked, file::read_json},
};

const NOTES_FILE: &str = "notes.json";
const LISTEN_EVERY: Duration = Duration::from_millis(25);
/// The first comes late enough for a task that was just being started to be in its cgroup.
const ROLL_CALL_EVERY: Duration = Duration::from_secs(1);

impl Daemon {
    /// Says whether one has come. It gives up once no task is left to hold.
    pub(super) fn await_successor(&self) -> bool {
        let mut roll_call = self.now() + ROLL_CALL_EVERY;
        let has_come = loop {
            let cgroups: Vec<_> = self.record.locked().tasks.iter().filter_map(freezer).collect();
            if cgroups.is_empty() {
                break false;
            }
            if guard::is_asked_to_make_way(&self.settings.folder) {
                break true;
            }
            if self.now() >= roll_call {
                if !cgroups.iter().any(|cgroup| cgroup.is_populated()) {
                    break false;
                }
                roll_call = self.now() + ROLL_CALL_EVERY;
            }
            thread::sleep(LISTEN_EVERY);
        };
        let notes = self.watcher.locked().notes(self.now());
        // Without them, the successor's figures only start afresh.
        let _ = serde_json::to_vec(&notes)
            .map(|text| fs::write(self.settings.folder.join(NOTES_FILE), text));
        has_come
    }

    pub(super) fn read_notes(&self) -> Vec<Notes> {
        read_json(&self.settings.folder.join(NOTES_FILE)).unwrap_or_default()
    }
}
