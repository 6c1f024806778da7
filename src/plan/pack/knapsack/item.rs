//! The knapsack's items, and arithmetic on their shares of the room.

use crate::plan::Room;

pub(super) const RESOURCES: usize = 6;
/// An amount of each resource, as a share of the room.
pub(super) type Shares = [f64; RESOURCES];
/// The whole room, with enough over that rounding does not spoil an exact fit.
pub(super) const WHOLE: f64 = 1.0 + 1e-13;

/// A shape that fits the room at least once.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan::pack) struct Item {
    pub shape: usize,
    pub value: f64,
    pub(super) takes: Shares,
    /// The most that are wanted and fit.
    pub(super) most: u64,
    /// `most` as a float, because converting it each time is slow.
    pub(super) bound: f64,
}

impl Item {
    pub(in crate::plan::pack) fn new(
        shape: usize,
        takes: &Room,
        room: &Room,
        wanted: u64,
        value: f64,
    ) -> Self {
        let (taken, whole) = (takes.amounts(), room.amounts());
        let most = room.times(takes).min(wanted);
        Self {
            shape,
            value,
            takes: std::array::from_fn(|i| taken[i] as f64 / whole[i].max(1) as f64),
            most,
            bound: most as f64,
        }
    }

    pub(in crate::plan::pack) fn most(&self) -> u64 {
        self.most
    }
}

pub(super) fn dot(a: &Shares, b: &Shares) -> f64 {
    (a[0] * b[0] + a[2] * b[2] + a[4] * b[4]) + (a[1] * b[1] + a[3] * b[3] + a[5] * b[5])
}

pub(super) fn less(free: &Shares, takes: &Shares, count: f64) -> Shares {
    std::array::from_fn(|resource| free[resource] - takes[resource] * count)
}
