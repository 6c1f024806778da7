//! The tokens and records that let nodes keep calling the server across its restarts.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{StoreError, columns::Json, database::Database, values};
use crate::model::{Attempt, NodeId, ScratchId, Space};

const SECRET: &str = "secret";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkRecord {
    /// When the node's join token expires, in the store's time.
    pub join_until: Duration,
    /// The hash of the node's own token, once it has joined.
    pub token_hash: Option<String>,
    pub is_spot: bool,
    /// The scratches and attempts that its agent has been given. It may report on no others.
    pub scratches: BTreeSet<ScratchId>,
    pub attempts: BTreeSet<Attempt>,
    /// The spaces whose tasks its agent last said that it holds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held: BTreeSet<Space>,
}

pub(crate) struct Links<'a>(pub(super) &'a Database);

impl Links<'_> {
    /// The secret from which join tokens are derived. The first `candidate` is kept for good.
    pub(crate) fn secret(&self, candidate: &str) -> Result<String, StoreError> {
        self.0.write(|db| match values::get(db, SECRET)? {
            Some(secret) => Ok(secret),
            None => values::set(db, SECRET, &candidate).map(|()| candidate.to_owned()),
        })
    }

    pub(crate) fn all(&self) -> Result<Vec<(NodeId, LinkRecord)>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare("SELECT node, record FROM links")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn set(&self, node: NodeId, record: &LinkRecord) -> Result<(), StoreError> {
        let sql = "REPLACE INTO links VALUES (?, ?)";
        self.0.write(|db| Ok(db.execute(sql, (node, Json(record))).map(drop)?))
    }

    pub(crate) fn remove(&self, node: NodeId) -> Result<(), StoreError> {
        self.0.write(|db| Ok(db.execute("DELETE FROM links WHERE node = ?", [node]).map(drop)?))
    }
}
