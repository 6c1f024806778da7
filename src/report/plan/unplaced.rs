//! The tasks that got no node, with each distinct reason once.

use std::{fmt::Display, io, io::Write, sync::Arc};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::PlanReport;
use crate::{
    plan::Unplaced,
    report::text::{Affected, write_reasons},
};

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
        write_reasons(out, reasons, |reason| reason.to_string(), verbs)
    }
}
