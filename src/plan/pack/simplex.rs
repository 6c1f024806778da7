//! A revised simplex method for small linear programs whose columns arrive one by one.
//!
//! Column generation needs the dual prices after every pivot and a warm start after every new
//! column, which the pure-Rust solvers do not offer. The inverse of the basis is dense: with a few
//! hundred rows, that beats a sparse factorisation.

use multiversion::multiversion;

/// Smaller entries are rounding noise, and are never pivoted on.
const PIVOT_TOLERANCE: f64 = 1e-7;
/// A column must gain this share of its worth to count as an improvement.
const GAIN_TOLERANCE: f64 = 1e-7;
/// Scanning every column costs more than a pivot, so one scan serves for several pivots.
const PIVOTS_PER_SCAN: usize = 8;

/// A variable: its cost, and its entries by row.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub cost: f64,
    pub entries: Vec<(usize, f64)>,
}

impl Column {
    fn saving(&self, duals: &[f64]) -> f64 {
        self.entries.iter().map(|&(row, entry)| duals[row] * entry).sum::<f64>() - self.cost
    }
}

/// A constraint on the sum of a row.
#[derive(Clone, Copy, Debug)]
pub(super) enum Row {
    /// The sum may fall short, at `penalty` for each unit.
    AtLeast {
        amount: f64,
        penalty: f64,
    },
    AtMost {
        amount: f64,
    },
}

/// Minimises cost over columns that are never negative. It is feasible from the start.
pub(super) struct Simplex {
    columns: Vec<Column>,
    /// The columns that may enter the basis.
    active: Vec<usize>,
    /// For each place in the basis, its column and that column's value.
    basis: Vec<usize>,
    values: Vec<f64>,
    /// The inverse of the basis, column by column.
    inverse: Vec<f64>,
    duals: Vec<f64>,
    direction: Vec<f64>,
}

impl Simplex {
    pub(super) fn new(rows: &[Row]) -> Self {
        let size = rows.len();
        let mut simplex = Self {
            columns: Vec::new(),
            active: Vec::new(),
            basis: Vec::new(),
            values: Vec::new(),
            inverse: vec![0.0; size * size],
            duals: Vec::new(),
            direction: vec![0.0; size],
        };
        for (index, row) in rows.iter().enumerate() {
            let (amount, cost) = match *row {
                Row::AtLeast { amount, penalty } => {
                    simplex.add(Column { cost: 0.0, entries: vec![(index, -1.0)] });
                    (amount, penalty)
                }
                Row::AtMost { amount } => (amount, 0.0),
            };
            let slack = simplex.add(Column { cost, entries: vec![(index, 1.0)] });
            simplex.basis.push(slack);
            simplex.values.push(amount);
            simplex.duals.push(cost);
            simplex.inverse[index * size + index] = 1.0;
        }
        simplex
    }

    /// Adds a column at zero, and returns its number.
    pub(super) fn add(&mut self, column: Column) -> usize {
        self.active.push(self.columns.len());
        self.columns.push(column);
        self.columns.len() - 1
    }

    /// The number that the next column will get.
    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    /// How far the first `rows` rows, which must all be [`Row::AtLeast`], fall short together.
    pub(super) fn shortfall(&self, rows: usize) -> f64 {
        // Each of them has two columns: its surplus, then its shortfall.
        let short = self.solution().filter(|&(column, _)| column < 2 * rows && column % 2 == 1);
        short.map(|(_, value)| value).sum()
    }

    /// For each row, what one more unit of its amount would add to the cost.
    pub(super) fn duals(&self) -> &[f64] {
        &self.duals
    }

    /// The numbers and values of the columns that need not be zero.
    pub(super) fn solution(&self) -> impl Iterator<Item = (usize, f64)> {
        self.basis.iter().copied().zip(self.values.iter().copied())
    }

    pub(super) fn objective(&self) -> f64 {
        self.solution().map(|(column, value)| self.columns[column].cost * value).sum()
    }

    /// Pivots until no column gains, or `pivots` are spent.
    pub(super) fn optimise(&mut self, mut pivots: usize) {
        self.refresh_duals();
        while pivots > 0 {
            let mut gaining = self.active.clone();
            let before = pivots;
            while pivots > 0
                && before - pivots < PIVOTS_PER_SCAN
                && let Some(best) = self.best_of(&mut gaining)
            {
                pivots -= usize::from(self.enter(best));
            }
            if pivots == before {
                return;
            }
        }
    }

    /// Stops looking at all but the `keep` most promising of the columns from `first` on.
    pub(super) fn retire(&mut self, first: usize, keep: usize) {
        if self.active.len() <= first + keep {
            return;
        }
        let loss = |&number: &usize| {
            let column = &self.columns[number];
            (-column.saving(&self.duals) / (column.cost + f64::EPSILON), number)
        };
        let mut losses: Vec<(f64, usize)> = self.active[first..].iter().map(loss).collect();
        losses.select_nth_unstable_by(keep, |one, other| one.0.total_cmp(&other.0));
        self.active.truncate(first);
        self.active.extend(losses[..keep].iter().map(|&(_, number)| number));
    }

    /// The numbers of the columns that are not retired.
    pub(super) fn active(&self) -> &[usize] {
        &self.active
    }

    /// What one unit of `column` would save if the duals were these.
    pub(super) fn saving_at(&self, column: usize, duals: &[f64]) -> f64 {
        self.columns[column].saving(duals)
    }

    /// What one unit of `column` would save, if that is more than noise.
    #[inline]
    fn gain(&self, column: &Column) -> Option<f64> {
        let sizes = || column.entries.iter().map(|&(row, entry)| (self.duals[row] * entry).abs());
        Some(column.saving(&self.duals))
            .filter(|&gain| gain > 1e-13 && gain > GAIN_TOLERANCE * sizes().sum::<f64>())
    }

    /// Brings `column` into the basis if it gains. Says whether it did.
    pub(super) fn enter(&mut self, column: usize) -> bool {
        let Some(gain) = self.gain(&self.columns[column]) else { return false };
        let size = self.basis.len();
        self.direction.fill(0.0);
        for &(row, entry) in &self.columns[column].entries {
            add_multiple(&mut self.direction, entry, &self.inverse[row * size..][..size]);
        }
        let Some(leaving) = self.leaving() else { return false };
        let step = self.values[leaving] / self.direction[leaving];
        add_multiple(&mut self.values, -step, &self.direction);
        self.values.iter_mut().for_each(|value| *value = value.max(0.0));
        self.values[leaving] = step;
        self.basis[leaving] = column;
        eliminate(&mut self.inverse, &mut self.duals, &self.direction, leaving, gain);
        true
    }

    /// Takes the column that gains most from `columns`, and drops those that no longer gain.
    fn best_of(&self, columns: &mut Vec<usize>) -> Option<usize> {
        let mut best = (0.0, None);
        let mut kept = 0;
        columns.retain(|&column| {
            let Some(gain) = self.gain(&self.columns[column]) else { return false };
            if gain > best.0 {
                best = (gain, Some(kept));
            }
            kept += 1;
            true
        });
        Some(columns.swap_remove(best.1?))
    }

    /// The place in the basis that reaches zero first. Of near ties, the largest pivot is the
    /// most stable.
    fn leaving(&self) -> Option<usize> {
        let falling = || (0..self.basis.len()).filter(|&i| self.direction[i] > PIVOT_TOLERANCE);
        let reach = falling().map(|i| (self.values[i] + 1e-9) / self.direction[i]);
        let reach = reach.fold(f64::INFINITY, f64::min);
        falling()
            .filter(|&i| self.values[i] / self.direction[i] <= reach)
            .max_by(|&i, &j| self.direction[i].total_cmp(&self.direction[j]))
    }

    /// Clears the error that pivots leave in the duals, which is large while penalties are paid.
    fn refresh_duals(&mut self) {
        let costs: Vec<f64> = self.basis.iter().map(|&column| self.columns[column].cost).collect();
        for (inverse, dual) in self.inverse.chunks_exact(costs.len()).zip(&mut self.duals) {
            // Four sums side by side let the processor overlap the additions.
            let mut sums = [0.0; 4];
            for (entries, costs) in inverse.chunks(4).zip(costs.chunks(4)) {
                for ((sum, entry), cost) in sums.iter_mut().zip(entries).zip(costs) {
                    *sum += entry * cost;
                }
            }
            *dual = sums.iter().sum();
        }
    }
}

/// Does most of a pivot's work. Wider registers give the same sums, so plans do not depend on them.
#[multiversion(targets("x86_64+avx2"))]
fn eliminate(inverse: &mut [f64], duals: &mut [f64], direction: &[f64], leaving: usize, gain: f64) {
    for (column, dual) in inverse.chunks_exact_mut(direction.len()).zip(duals) {
        if column[leaving].abs() < 1e-14 {
            column[leaving] = 0.0;
            continue;
        }
        let factor = column[leaving] / direction[leaving];
        add_multiple(column, -factor, direction);
        column[leaving] = factor;
        *dual -= gain * factor;
    }
}

#[inline]
fn add_multiple(sum: &mut [f64], factor: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += factor * term);
}
