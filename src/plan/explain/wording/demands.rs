//! The explanation for a direct task whose own rules leave it no node type.

use crate::{plan::Planner, task::Request};

impl Planner {
    /// An explanation, if the rules of `request` exclude every type that is large enough.
    pub(crate) fn why_demands_fail(&self, request: &Request) -> Option<String> {
        let direct = request.direct.as_deref().filter(|direct| !direct.any_of.is_empty())?;
        (!self.offers().iter().any(|offer| self.would_serve(offer, request))).then(|| {
            format!(
                "it demands {}, and no permitted node type that is large enough is that; \
                 loosen its demands, or permit such a type",
                direct.demands()
            )
        })
    }
}
