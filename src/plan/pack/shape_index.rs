//! Finding the shapes that fit a small room without looking at all that do not.

use super::problem::Problem;
use crate::units::{Bytes, Millicores};

type Size = (Millicores, Bytes);

/// The size of a shape with no task left, which fits nothing.
const GONE: Size = (Millicores::new(u64::MAX), Bytes::new(u64::MAX));

/// Shapes in order of preference, under a binary tree of their least cpus and least memory.
pub(super) struct ShapeIndex {
    shapes: Vec<usize>,
    /// Entry 1 is the root, and the second half holds the leaves.
    least: Vec<Size>,
}

impl ShapeIndex {
    pub(super) fn new(problem: Problem<'_>, shapes: impl Iterator<Item = usize>) -> Self {
        let shapes: Vec<usize> = shapes.collect();
        let leaves = shapes.len().next_power_of_two();
        let mut shape_index = Self { least: vec![GONE; 2 * leaves], shapes };
        for (leaf, &shape) in shape_index.least[leaves..].iter_mut().zip(&shape_index.shapes) {
            *leaf = problem.size(&[(shape, 1)]);
        }
        (1..leaves).rev().for_each(|entry| shape_index.refresh(entry));
        shape_index
    }

    /// Starts a search for the shapes that need no more than `cpus` and `memory`.
    pub(super) fn search(&mut self, cpus: Millicores, memory: Bytes) -> Search<'_> {
        Search { shape_index: self, room: (cpus, memory), entry: 1 }
    }

    fn refresh(&mut self, entry: usize) {
        let (left, right) = (self.least[2 * entry], self.least[2 * entry + 1]);
        self.least[entry] = (left.0.min(right.0), left.1.min(right.1));
    }

    fn remove(&mut self, mut entry: usize) {
        self.least[entry] = GONE;
        while entry > 1 {
            entry /= 2;
            self.refresh(entry);
        }
    }
}

/// A walk over the index, in order of preference.
pub(super) struct Search<'a> {
    shape_index: &'a mut ShapeIndex,
    room: Size,
    /// The next entry of the tree to look at, or zero at the end.
    entry: usize,
}

impl Search<'_> {
    /// The next shape that is small enough. Shapes for which `remains` is false are removed.
    pub(super) fn next(&mut self, remains: impl Fn(usize) -> bool) -> Option<usize> {
        let leaves = self.shape_index.least.len() / 2;
        while self.entry > 0 {
            let (entry, least) = (self.entry, self.shape_index.least[self.entry]);
            let may_fit = least.0 <= self.room.0 && least.1 <= self.room.1;
            if may_fit && entry < leaves {
                self.entry *= 2;
                continue;
            }
            // Climb out of right children, then step to the right.
            let above = entry >> entry.trailing_ones();
            self.entry = if above == 0 { 0 } else { above + 1 };
            if may_fit && let Some(&shape) = self.shape_index.shapes.get(entry - leaves) {
                if remains(shape) {
                    return Some(shape);
                }
                self.shape_index.remove(entry);
            }
        }
        None
    }
}
