//! Showing a run to the user.

use crate::{
    model::{Event, Totals},
    protocol::JobReport,
};

pub(crate) trait RunObserver {
    fn event(&mut self, event: Event);
    fn progress(&mut self, totals: Totals);
    /// Takes the output of a task on another machine, once the task has ended.
    fn output(&mut self, report: JobReport);
    fn notice(&mut self, message: &str);
}

/// A call to a [`RunObserver`] on another thread.
pub(super) enum Update {
    Event(Event),
    Progress(Totals),
    Output(Box<JobReport>),
    Notice(&'static str),
}

impl Update {
    pub(super) fn show(self, observer: &mut dyn RunObserver) {
        match self {
            Self::Event(event) => observer.event(event),
            Self::Progress(totals) => observer.progress(totals),
            Self::Output(report) => observer.output(*report),
            Self::Notice(message) => observer.notice(message),
        }
    }
}
