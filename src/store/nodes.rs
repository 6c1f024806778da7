//! What lets the nodes of a paid cloud speak to the server, across its restarts.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Store, StoreError, choices, columns::Json};
use crate::model::{Attempt, NodeId, ScratchId, Space};

const SECRET: &str = "secret";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkRecord {
    /// When its join token expires, in the store's time.
    pub join_until: Duration,
    /// Of the node's own token, once it has joined.
    pub token_hash: Option<String>,
    pub is_spot: bool,
    /// What its agent has been given, and so all that it may report on.
    pub scratches: BTreeSet<ScratchId>,
    pub attempts: BTreeSet<Attempt>,
    /// The spaces whose tasks its agent last said that it holds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held: BTreeSet<Space>,
}

impl Store {
    /// What join tokens are derived from. The first `candidate` is kept for good.
    pub(crate) fn secret(&self, candidate: &str) -> Result<String, StoreError> {
        self.write(|db| match choices::fact(db, SECRET)? {
            Some(secret) => Ok(secret),
            None => choices::set_fact(db, SECRET, &candidate).map(|()| candidate.to_owned()),
        })
    }

    pub(crate) fn links(&self) -> Result<Vec<(NodeId, LinkRecord)>, StoreError> {
        self.read(|db| {
            let mut query = db.prepare("SELECT node, record FROM links")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn set_link(&self, node: NodeId, record: &LinkRecord) -> Result<(), StoreError> {
        let sql = "REPLACE INTO links VALUES (?, ?)";
        self.write(|db| Ok(db.execute(sql, (node, Json(record))).map(drop)?))
    }

    pub(crate) fn remove_link(&self, node: NodeId) -> Result<(), StoreError> {
        self.write(|db| Ok(db.execute("DELETE FROM links WHERE node = ?", [node]).map(drop)?))
    }
}
