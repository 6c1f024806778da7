//! The tasks that got no node, with each distinct reason once.

use std::{
    cmp::Reverse,
    fmt::Display,
    io::{self, Write},
    sync::Arc,
};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::PlanReport;
use crate::{
    plan::Unplaced,
    report::text::{Affected, counted, write_indented},
};

/// So many reasons are explained in full, and so many are listed at all.
const EXPLAINED: usize = 4;
const LISTED: usize = 12;

impl PlanReport<'_> {
    /// `verbs` say what one task does, and what several do.
    pub(super) fn write_unplaced<Reason: Display>(
        &self,
        out: &mut impl Write,
        unplaced: &[Unplaced<Reason>],
        headline: impl Fn(&Reason) -> String,
        verbs: [&str; 2],
    ) -> io::Result<()> {
        let mut reasons = IndexMap::<String, (&Reason, Affected)>::new();
        let mut positions = FxHashMap::default();
        for Unplaced { task, count, reason } in unplaced {
            let position = *positions.entry(Arc::as_ptr(reason)).or_insert_with(|| {
                let entry = reasons.entry(headline(reason));
                let position = entry.index();
                entry.or_insert((reason, Affected::default()));
                position
            });
            reasons[position].1.add(&self.tasks[*task].name, *count);
        }
        reasons.sort_by_key(|_, (_, affected)| Reverse(affected.count));

        let subject =
            |count| format!("{} {}", counted(count, "task"), verbs[usize::from(count != 1)]);
        for (rank, (headline, (reason, affected))) in reasons.iter().take(LISTED).enumerate() {
            writeln!(out, "\n{}: {}", subject(affected.count), affected.names())?;
            write_indented(
                out,
                &if rank < EXPLAINED { reason.to_string() } else { headline.clone() },
            )?;
        }
        if reasons.len() > LISTED {
            let rest = reasons.values().skip(LISTED).map(|(_, affected)| affected.count);
            let rest = subject(rest.fold(0, u64::saturating_add));
            let others = counted((reasons.len() - LISTED) as u64, "other reason");
            writeln!(out, "\n{rest} for {others}; --json gives them all.")?;
        }
        Ok(())
    }
}
