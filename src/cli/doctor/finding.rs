//! Turning an adapter's check into a line of the report.

use crate::{
    protocol::Check,
    report::{
        Finding,
        Health::{Failed, Ok as Fine, Warning},
    },
};

pub(super) fn of_check(Check { subject, found, cure, is_vital }: Check) -> Finding {
    let Some(cure) = cure else { return Finding::new(Fine, &subject, found) };
    Finding::new(if is_vital { Failed } else { Warning }, &subject, found).cured_by(cure)
}
