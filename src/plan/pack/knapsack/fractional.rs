//! The knapsack with divisible tasks, by a simplex method with one row for each resource and
//! upper bounds on the variables.

use super::item::{Item, RESOURCES, Shares, dot, less};

const TOLERANCE: f64 = 1e-9;
/// Stopping early costs some quality and nothing else.
const MAX_STEPS: usize = 200;

/// Variables are numbered as the items are, followed by each resource's unused share.
pub(super) struct Fractional {
    /// The value of every variable.
    pub counts: Vec<f64>,
    /// What the whole room's supply of each resource is worth.
    pub worth: Shares,
    basis: [usize; RESOURCES],
    /// The inverse of the basis, row by row.
    inverse: [Shares; RESOURCES],
}

impl Fractional {
    pub(super) fn solve(items: &[Item]) -> Self {
        let mut counts = vec![0.0; items.len()];
        counts.extend([1.0; RESOURCES]);
        let mut state = Self {
            counts,
            worth: Shares::default(),
            basis: std::array::from_fn(|resource| items.len() + resource),
            inverse: std::array::from_fn(unit),
        };
        let noise = TOLERANCE * items.iter().map(|item| item.value).fold(0.0, f64::max);
        for _ in 0..MAX_STEPS {
            let Some((variable, gain)) = state.entering(items, noise) else { break };
            state.shift(items, variable, gain);
        }
        state.worth = state.worth.map(|worth| worth.max(0.0));
        state
    }

    /// The variable that promises most, with what one more of it gains. A loss means lowering it.
    fn entering(&self, items: &[Item], noise: f64) -> Option<(usize, f64)> {
        let mut best = (noise, None);
        for (variable, (item, &count)) in items.iter().zip(&self.counts).enumerate() {
            let gain = item.value - dot(&self.worth, &item.takes);
            let promise = (gain * (item.bound - count)).max(-gain * count);
            if promise > best.0 && gain.abs() > noise {
                best = (promise, Some((variable, gain)));
            }
        }
        for (resource, &worth) in self.worth.iter().enumerate() {
            if -worth > best.0 {
                best = (-worth, Some((items.len() + resource, -worth)));
            }
        }
        best.1
    }

    /// Moves `variable` the way that gains, until it or a variable in the basis meets a bound.
    fn shift(&mut self, items: &[Item], variable: usize, gain: f64) {
        let most = |variable: usize| items.get(variable).map_or(f64::MAX, |item| item.bound);
        let takes =
            items.get(variable).map_or_else(|| unit(variable - items.len()), |item| item.takes);
        let direction = self.inverse.map(|row| dot(&row, &takes));
        let sign = gain.signum();
        let (mut step, mut leaving) = (most(variable), None);
        for (place, &basic) in self.basis.iter().enumerate() {
            let fall = sign * direction[place];
            let bound = if fall > 0.0 { 0.0 } else { most(basic) };
            let reach = ((self.counts[basic] - bound) / fall).max(0.0);
            if fall.abs() > TOLERANCE && reach < step {
                (step, leaving) = (reach, Some((place, bound)));
            }
        }
        self.counts[variable] += sign * step;
        for (&basic, fall) in self.basis.iter().zip(direction) {
            self.counts[basic] -= sign * step * fall;
        }
        let Some((place, bound)) = leaving else { return };
        self.counts[self.basis[place]] = bound;
        self.basis[place] = variable;
        let pivot_row = self.inverse[place].map(|entry| entry / direction[place]);
        self.inverse = std::array::from_fn(|i| less(&self.inverse[i], &pivot_row, direction[i]));
        self.inverse[place] = pivot_row;
        self.worth = less(&self.worth, &pivot_row, -gain);
    }
}

fn unit(resource: usize) -> Shares {
    std::array::from_fn(|other| f64::from(other == resource))
}
