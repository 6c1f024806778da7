//! Reading a catalog from delimited text.

use super::Catalog;

/// Why a catalog was refused. The message names the place and the cure, on one or more lines.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CatalogError(String);

impl Catalog {
    /// Reads a catalog from CSV or TSV. Messages call it `name`.
    pub fn from_csv(name: &str, _bytes: &[u8]) -> Result<Self, CatalogError> {
        Err(CatalogError(format!("{name}: no catalog can be read yet")))
    }
}
