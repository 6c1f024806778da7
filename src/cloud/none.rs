//! The cloud of a server that has only the cluster's own nodes.

use super::{Cloud, Inventory};
use crate::model::{CloudCall, CloudError};

pub(crate) struct NoCloud;

impl Cloud for NoCloud {
    fn call(&self, _call: &CloudCall) -> Result<(), CloudError> {
        Err(CloudError::Invalid("there is no cloud; give --cloud".to_owned()))
    }

    fn list(&self) -> Result<Inventory, CloudError> {
        Ok(Inventory::default())
    }

    fn skip_waits(&self) {}
}
