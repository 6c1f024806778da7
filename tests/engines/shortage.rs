//! Running out of memory or disk behind a status of 0, on the engines that limit a task.

use crate::{
    contract,
    support::{Server, assert_has},
};

/// Each of these commands needs more memory than a task of the contract has, and less than twice
/// that.
pub(crate) const KILL_IN_A_PIPE: &str = "dd if=/dev/zero bs=150M count=1 | wc -c";
const KILL_THEN_HANG: &str =
    "dd if=/dev/zero of=/dev/null bs=150M count=1 iflag=fullblock || sleep 3600";

/// Creates the tasks. The function returned waits for them, and asserts that each was retried with
/// more memory.
pub(crate) fn kills_for_memory(server: &Server) -> impl FnOnce(&Server) + use<> {
    let ids =
        [KILL_IN_A_PIPE, KILL_THEN_HANG].map(|it| server.create(&contract::task("big", &[it])));
    move |server| ids.iter().for_each(|id| completes_at_retry(server, id, "ran out of memory"))
}

#[track_caller]
pub(crate) fn completes_at_retry(server: &Server, id: &str, reason: &str) {
    let task = server.await_state(id, "COMPLETE");
    assert_eq!(task["logs"][0]["metadata"]["attempts"], "2", "{task:#}");
    assert_has(&task["logs"][0]["system_logs"].to_string(), &[reason]);
}
