//! HTTP: TES, the operator's routes and the nodes' routes, over a service.

mod admin;
mod app;
mod authority;
mod body;
mod connection;
mod dashboard;
mod error;
mod guard;
mod head;
mod listener;
mod metrics;
mod nodes;
mod openapi;
mod replies;
mod restart;
mod router;
mod tes;

pub(crate) use self::{
    app::App,
    authority::Authority,
    guard::Access,
    listener::{Identity, Listener, Stopper},
    tes::PREFIX as TES_PREFIX,
};

use self::{body::JsonBody, error::ApiError};
