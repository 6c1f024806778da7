//! When scratch and swap grow, by which move, and when tasks are held.

mod moves;
mod settings;

pub(crate) use moves::{Bound, Growable, GrowableVolume, Move, next_move};
pub(crate) use settings::GrowthSettings;
