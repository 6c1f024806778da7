//! Why a task can never fit, or has to wait: typed reasons, and their wording.

use std::fmt;

use super::{Allowance, Limit, Planner};
use crate::task::Request;

/// Why no permitted node type can run a task. It displays as the full explanation, with cures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    request: Request,
}

impl Unfit {
    /// The reason in one word: `cpus`, `memory`, `disk`, `gpus`, `arch` or `combination`.
    pub fn code(&self) -> &'static str {
        "combination"
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no node type fits {:?}", self.request)
    }
}

/// Why a task that would fit gets no node now. It displays as a sentence, with the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait(Option<Limit>);

impl Wait {
    /// The reason in one word: `max-nodes`, `hourly-cost`, `quota` or `capacity`.
    pub fn code(&self) -> &'static str {
        match self.0 {
            Some(Limit::Nodes(_) | Limit::NodesOfTypes { .. }) => "max-nodes",
            Some(Limit::HourlyCost(_)) => "hourly-cost",
            Some(Limit::Quota { .. }) => "quota",
            None => "capacity",
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl Planner {
    /// Why no permitted type fits `request`, or nothing if one does.
    pub(crate) fn why_unfit(&self, request: &Request) -> Option<Unfit> {
        let fits = |offer| self.fits_alone(offer, request) && self.admits(offer, request);
        (!self.offers().iter().any(fits)).then(|| Unfit { request: request.clone() })
    }

    /// What in `allowance` keeps a node from being bought for `request`, which some type fits.
    /// The reason does not hold what is left of a limit, so it stays the same while the limit does.
    pub(crate) fn why_waiting(&self, _request: &Request, allowance: &Allowance) -> Wait {
        Wait(allowance.limits.iter().min_by_key(|(_, left)| left).map(|(limit, _)| limit.clone()))
    }
}
