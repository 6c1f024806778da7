//! A weighted mean and deviation.

use serde::{Deserialize, Serialize};

/// Each new value leaves this share of the earlier weight, so that a change of input is followed.
const KEPT: f64 = 0.98;
/// Taking values out again leaves rounding errors, which are far smaller than this.
const LEAST_WEIGHT: f64 = 1e-3;

/// Its JSON is part of the store's format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Moments {
    weight: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    /// A negative weight takes a value out again.
    pub(super) fn add(&mut self, value: f64, weight: f64) {
        *self = self.plus(&Self { weight, sum: weight * value, squares: weight * value * value });
    }

    pub(super) fn fade_and_add(&mut self, value: f64, weight: f64) {
        let Self { weight: before, sum, squares } = *self;
        *self = Self { weight: before * KEPT, sum: sum * KEPT, squares: squares * KEPT };
        self.add(value, weight);
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        Self {
            weight: self.weight + other.weight,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
        }
    }

    pub(super) fn mean(&self) -> Option<f64> {
        (self.weight > LEAST_WEIGHT).then(|| (self.sum / self.weight).max(0.0))
    }

    pub(super) fn deviation(&self) -> f64 {
        self.mean().map_or(0.0, |mean| (self.squares / self.weight - mean * mean).max(0.0).sqrt())
    }
}
