//! Measuring the pods and jobs that were submitted straight to the node's engine.
//!
//! Their cgroups are gone before the server sees them end, so the last readings are kept until it
//! asks. A node cannot tell whose a pod is, and measures them all. Nothing here changes one.

mod cgroups;
mod readings;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use self::{cgroups::Work, readings::Readings};
use crate::{
    host::{Locked, file::read_json, membership::CGROUPS, system::uptime, write_atomically},
    protocol::{DirectId, Usage},
};

/// This file lets an agent that restarts, or takes the node over, carry on.
const FILE: &str = "direct.json";
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// The readings of this many pods or jobs that have ended are kept, for a server that is away.
const MOST_ENDED: usize = 2000;

pub(super) struct DirectMeter {
    file: PathBuf,
    state: Mutex<State>,
}

struct State {
    running: BTreeMap<DirectId, Work>,
    readings: BTreeMap<DirectId, Readings>,
    is_saved: bool,
}

impl DirectMeter {
    pub(super) fn start(folder: &Path) -> io::Result<Arc<Self>> {
        let file = folder.join(FILE);
        let readings = read_json(&file).unwrap_or_default();
        let state = Mutex::new(State { running: BTreeMap::new(), readings, is_saved: true });
        let meter = Arc::new(Self { file, state });
        let own = Arc::clone(&meter);
        thread::Builder::new().spawn(move || own.measure_forever())?;
        Ok(meter)
    }

    pub(super) fn usage(&self, id: DirectId) -> Usage {
        let State { running, readings, .. } = &mut *self.state.locked();
        let Some(readings) = readings.get_mut(&id) else { return Usage::default() };
        // A pod's cgroup outlasts its containers for a moment.
        running.get(&id).map(|work| readings.read(work, uptime()));
        readings.usage()
    }

    fn measure_forever(&self) -> ! {
        let (mut search_due, mut save_due) = (Duration::ZERO, Duration::ZERO);
        loop {
            if search_due <= uptime() {
                let found = cgroups::find(CGROUPS.as_ref());
                self.state.locked().running = found.into_iter().collect();
                search_due = uptime() + SEARCH_INTERVAL;
            }
            let next_reading = self.state.locked().read_due(uptime());
            if save_due <= uptime() {
                // If this fails, a successor knows less, and nothing else is lost.
                let _ = self.save();
                save_due = uptime() + SAVE_INTERVAL;
            }
            thread::sleep(next_reading.min(search_due).saturating_sub(uptime()));
        }
    }

    fn save(&self) -> io::Result<()> {
        let mut state = self.state.locked();
        if std::mem::replace(&mut state.is_saved, true) {
            return Ok(());
        }
        state.drop_oldest();
        let text = serde_json::to_vec(&state.readings)?;
        drop(state);
        write_atomically(&self.file, &text)
    }
}

impl State {
    /// Returns when the next reading is due.
    fn read_due(&mut self, now: Duration) -> Duration {
        let mut next = Duration::MAX;
        self.is_saved &= self.running.is_empty();
        self.running.retain(|&id, work| {
            let readings = self.readings.entry(id).or_insert_with(|| Readings::new(now));
            let exists = readings.due_at() > now || readings.read(work, now);
            next = if exists { next.min(readings.due_at()) } else { next };
            exists
        });
        next
    }

    fn drop_oldest(&mut self) {
        let ended = self.readings.iter().filter(|(id, _)| !self.running.contains_key(id));
        let mut ended: Vec<_> = ended.map(|(&id, readings)| (readings.last_at, id)).collect();
        ended.sort_unstable();
        for (_, id) in ended.iter().rev().skip(MOST_ENDED) {
            self.readings.remove(id);
        }
    }
}
