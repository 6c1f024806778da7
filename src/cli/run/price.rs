//! Asking the user to agree to a paid cloud's price before anything is bought.

use crate::{
    cli::{output, question},
    config::{CloudKind, Settings},
    plan,
    plan::Plan,
    report::counted,
    service::TaskList,
    units::Dollars,
};

/// Fails unless the user agrees, or nothing is paid for.
pub(super) fn agree(tasks: &TaskList, settings: &Settings, has_agreed: bool) -> anyhow::Result<()> {
    let CloudKind::Paid(provider) = settings.cloud else { return Ok(()) };
    let plan = plan::plan(&settings.catalog, &settings.policy, &tasks.tasks())?;
    output::notice(&format!("on {provider}, {}", quote(&plan, settings.policy.max_hourly_cost)));
    question::agree("Buy them?", "nothing was bought", has_agreed)
}

fn quote(plan: &Plan, limit: Option<Dollars>) -> String {
    let nodes = counted(plan.nodes.iter().map(|nodes| nodes.count).sum(), "node");
    let mut lines = vec![format!(
        "this takes about {nodes}, at {} an hour with volumes, until the tasks end",
        plan.hourly_cost()
    )];
    lines.push(match limit {
        Some(limit) => format!("Growth and retries can raise that to {limit} (--max-hourly-cost)."),
        None => "Growth and retries can raise that WITHOUT LIMIT (--max-hourly-cost).".to_owned(),
    });
    let waiting: u64 = plan.waiting.iter().map(|group| group.count).sum();
    let unfit: u64 = plan.unfit.iter().map(|group| group.count).sum();
    for (count, fate) in [(waiting, "will wait for a limit"), (unfit, "can never fit")] {
        let tasks = counted(count, "task");
        lines.extend((count > 0).then(|| format!("{tasks} {fate}; `snugfit plan` says why.")));
    }
    lines.join("\n  ")
}
