//! What the routes under `/api/v1` take and give. Fields may be added, and are never renamed.
//!
//! | Route | Takes | Gives |
//! |---|---|---|
//! | `GET overview` | | [`Overview`] |
//! | `GET nodes` | | [`Fleet`] |
//! | `GET tasks` | [`TaskQuery`] | [`TaskPage`] |
//! | `GET tasks/{id}/why` | | [`Story`] |
//! | `GET tasks/{id}/logs` | | [`Logs`] |
//! | `GET waiting` | | [`Waiting`] |
//! | `GET events` | [`EventQuery`] | [`EventPage`] |
//! | `GET cost` | [`CostQuery`] | [`Cost`] |
//! | `GET preferences` | [`PreferenceQuery`] | [`Preferences`] |
//! | `PATCH preferences` | [`Preferences`] | [`Preferences`] |
//! | `POST tasks/{id}/disk/grow` | [`Grow`] | [`Scratch`] |
//! | `POST tasks/{id}/disk/attach` | [`Attach`] | [`Scratch`] |
//! | `POST cancel` | [`Cancel`] | [`Canceled`] |
//! | `POST pause`, `POST resume` | | [`Overview`] |
//! | `POST down` | [`DownQuery`] | [`Overview`] |
//!
//! The comments on these types are also the text of the OpenAPI document.

mod amounts;
mod cost;
mod fleet;
mod task;
mod task_name;

pub(crate) use amounts::{Money, Seconds, Size};
pub(crate) use cost::{Cost, CostQuery, CostRow, Grouping, Spend};
pub(crate) use fleet::{
    DownQuery, Event, EventPage, EventQuery, Fleet, Node, Overview, PreferenceQuery, Preferences,
    Resources, Waiting, WaitingGroup,
};
pub(crate) use task::{
    Attach, AttemptLogs, AttemptStory, Cancel, Canceled, Grow, ListedTask, Logs, Output, Scratch,
    Story, Task, TaskPage, TaskQuery, TaskRequest,
};
pub(crate) use task_name::TaskName;

pub(crate) use crate::model::Buying;

/// The most entries that one page of a list may hold.
pub(crate) const MAX_PAGE_SIZE: u32 = 1000;
