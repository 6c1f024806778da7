//! What came of a run.

use crate::model::{Event, Summary};

pub(in crate::cli) struct RunOutcome {
    pub summary: Summary,
    pub events: Vec<Event>,
    pub interrupt_status: Option<u8>,
    /// Some nodes or volumes could not be deleted, which the user has been told.
    pub is_fleet_left: bool,
}
