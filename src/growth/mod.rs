//! When scratch and swap grow, by which move, and when tasks are held.

mod marks;
mod moves;
mod pace;
mod settings;
mod shares;
mod watch;

pub(crate) use marks::{FilesystemMetadata, Marks, marks, size_to_ask};
pub(crate) use moves::{Bound, Growable, GrowableVolume, Move, Refusal, next_move, requested_move};
pub(crate) use pace::Pace;
pub(crate) use settings::GrowthSettings;
pub(crate) use shares::{Share, Shares};
pub(crate) use watch::{Full, Reading, Verdict, Watch};
