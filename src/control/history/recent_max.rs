//! The highest of a series' recent values.

use serde::{Deserialize, Serialize};

/// The highest values of the present window and of the one before. Its JSON is part of the store's
/// format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct RecentMax([f64; 2]);

impl RecentMax {
    pub(super) fn get(self) -> f64 {
        self.0[0].max(self.0[1])
    }

    pub(super) fn add(&mut self, value: f64) {
        self.0[0] = self.0[0].max(value);
    }

    pub(super) fn start_window(&mut self) {
        self.0 = [0.0, self.0[0]];
    }
}
