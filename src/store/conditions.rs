//! Building the conditions of a query.

use rusqlite::ToSql;

/// A `WHERE` clause. Whatever a user typed is among its values, never in its text.
#[derive(Default)]
pub(super) struct Conditions<'a> {
    clauses: Vec<String>,
    pub values: Vec<Box<dyn ToSql + 'a>>,
}

impl<'a> Conditions<'a> {
    /// Each `?` in `clause` stands for `value`. With no value there is no condition.
    pub(super) fn and(mut self, clause: &str, value: Option<impl ToSql + 'a>) -> Self {
        if let Some(value) = value {
            self.values.push(Box::new(value));
            self.clauses
                .push(format!("({})", clause.replace('?', &format!("?{}", self.values.len()))));
        }
        self
    }

    pub(super) fn sql(&self) -> String {
        if self.clauses.is_empty() { "TRUE".to_owned() } else { self.clauses.join(" AND ") }
    }
}
