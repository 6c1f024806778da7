//! Files at paths that a task chose. Each is opened first and then checked through its handle, so
//! neither a link nor a change between the check and the use can redirect it.

mod allowed;
mod entry;
mod replace;
mod scope;
mod set_id;
mod tree;
mod walk;

pub(super) use allowed::{AllowedFolders, check_allowed};
pub(super) use entry::{Entry, MAX_ENTRIES};
pub(super) use replace::OWN_PREFIX;
pub(super) use scope::{PathScope, is_missing, join};
pub(super) use set_id::clear_set_id;
pub(super) use tree::Tree;
pub(super) use walk::{Found, glob_matches, matches, walk};
