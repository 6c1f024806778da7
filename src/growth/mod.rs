//! When scratch and swap grow, by which move, and when tasks are held.

mod marks;
mod moves;
mod settings;

pub(crate) use marks::{Marks, Pace, marks, size_to_ask};
pub(crate) use moves::{Bound, Growable, GrowableVolume, Move, next_move};
pub(crate) use settings::GrowthSettings;
