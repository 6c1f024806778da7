//! The three adapters through which actions reach the outside world.

use std::sync::Arc;

use crate::{cloud::Cloud, engine::Engine, protocol::Agent};

pub(crate) struct Adapters {
    pub cloud: Box<dyn Cloud>,
    pub engine: Box<dyn Engine>,
    pub agent: Arc<dyn Agent>,
}
