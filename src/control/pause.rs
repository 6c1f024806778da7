//! The user's own brake on the bill.

use super::State;
use crate::model::Buying;

impl State {
    pub(super) fn on_buying(&mut self, buying: Buying) {
        self.buying = buying;
        self.offers_changed();
        if buying == Buying::Down {
            self.close_all_nodes();
        }
    }
}
