//! Laying out blocks that each last for a time, so that none overlaps and the pile stays low.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub start: Duration,
    pub end: Duration,
    pub height: u64,
}

/// The offset of each block, and the height of the whole pile. Each block takes the lowest gap that
/// is free when it starts, so `blocks` must be in order of start.
pub(super) fn stack(blocks: impl Iterator<Item = Block>) -> (Vec<u64>, u64) {
    let mut gaps = Gaps(BTreeMap::from([(0, u64::MAX)]));
    let mut standing = BinaryHeap::new();
    let (mut offsets, mut top) = (Vec::new(), 0);
    for block in blocks {
        while let Some(&Reverse((end, from, to))) = standing.peek()
            && end <= block.start
        {
            standing.pop();
            gaps.give_back(from, to);
        }
        let (from, to) = gaps.take(block.height.clamp(1, u32::MAX.into()));
        standing.push(Reverse((block.end, from, to)));
        offsets.push(from);
        top = top.max(to);
    }
    (offsets, top)
}

/// The free stretches, each from its key to its value. The last has no end.
struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    fn take(&mut self, height: u64) -> (u64, u64) {
        let gap = self.0.iter().find(|&(from, to)| to - from >= height);
        let (from, to) = gap.map_or((0, 0), |(&from, &to)| (from, to));
        self.0.remove(&from);
        if from + height < to {
            self.0.insert(from + height, to);
        }
        (from, from + height)
    }

    fn give_back(&mut self, from: u64, to: u64) {
        let to = self.0.remove(&to).unwrap_or(to);
        let below = self.0.range(..from).next_back().filter(|&(_, &end)| end == from);
        self.0.insert(below.map_or(from, |(&start, _)| start), to);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(start: u64, end: u64, height: u64) -> Block {
        Block { start: Duration::from_secs(start), end: Duration::from_secs(end), height }
    }

    #[test]
    fn neighbouring_gaps_join_to_take_a_taller_block() {
        let blocks = [block(0, 5, 1), block(0, 4, 1), block(0, 9, 1), block(5, 9, 2)];
        assert_eq!(stack(blocks.into_iter()), (vec![0, 1, 2, 0], 3));
    }

    #[test]
    fn no_two_blocks_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        let blocks: Vec<Block> = (0..500)
            .map(|start| block(start, start + random.u64(1..60), random.u64(1..9)))
            .collect();
        let (offsets, top) = stack(blocks.iter().copied());
        let placed: Vec<(&Block, u64)> = blocks.iter().zip(offsets).collect();
        for (position, &(one, low)) in placed.iter().enumerate() {
            assert!(low + one.height <= top);
            for &(later, other_low) in &placed[position + 1..] {
                let is_beside = low + one.height <= other_low || other_low + later.height <= low;
                assert!(one.end <= later.start || is_beside);
            }
        }
    }
}
