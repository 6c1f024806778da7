//! What `snugfit doctor` found.

use std::{io, io::Write};

use serde::Serialize;

use super::{
    json,
    text::{GAP, counted},
};
use crate::units::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Health {
    #[strum(to_string = "ok")]
    Ok,
    /// Tasks can run, but some feature is missing.
    #[strum(to_string = "warning")]
    Warning,
    #[strum(to_string = "FAILED")]
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    subject: String,
    status: Health,
    message: String,
    /// The cure, unless the message gives it or nothing is wrong.
    cure: Option<String>,
}

impl Finding {
    pub(crate) fn new(status: Health, subject: &str, message: impl ToString) -> Self {
        Self { subject: subject.to_owned(), status, message: message.to_string(), cure: None }
    }

    pub(crate) fn cured_by(self, cure: impl ToString) -> Self {
        Self { cure: Some(cure.to_string()), ..self }
    }
}

pub(crate) struct DoctorReport(pub Vec<Finding>);

impl DoctorReport {
    pub(crate) fn is_ok(&self) -> bool {
        self.count(Health::Failed) == 0
    }

    fn count(&self, status: Health) -> u64 {
        self.0.iter().filter(|finding| finding.status == status).count() as u64
    }

    pub(crate) fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        json::write(out, &serde_json::json!({"ok": self.is_ok(), "checks": self.0}))
    }

    pub(crate) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let first = Health::Warning.to_string().len() + GAP;
        let second = self.0.iter().map(|it| it.subject.len()).max().unwrap_or_default() + GAP;
        for Finding { subject, status, message, cure } in &self.0 {
            let cure = cure.iter().map(|cure| format!("cure: {cure}")).collect::<String>();
            let mut head = format!("{:first$}{:second$}", status.to_string(), printable(subject));
            for line in message.lines().chain(cure.lines()) {
                writeln!(out, "{head:0$}{1}", first + second, printable(line))?;
                head.clear();
            }
        }
        let (checks, failed) = (counted(self.0.len() as u64, "check"), self.count(Health::Failed));
        writeln!(
            out,
            "\n{checks}: {failed} failed, {}",
            counted(self.count(Health::Warning), "warning")
        )
    }
}
