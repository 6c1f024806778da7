//! `snugfit nodes`, `preferences`, and what `pause`, `resume` and `down` say.

use std::{io, io::Write};

use serde_json::Value;

use crate::{
    protocol::admin::{Buying, Fleet, Node, Preferences},
    report::text::{Column, Width, counted, fitted_table},
    units::{Bytes, Dollars, Elapsed, printable},
};

pub(crate) fn write_nodes(out: &mut impl Write, fleet: &Fleet, width: Width) -> io::Result<()> {
    if fleet.nodes.is_empty() {
        return writeln!(out, "There are no nodes.");
    }
    let nodes = || fleet.nodes.iter();
    let text = |text: &str| printable(text).into_owned();
    let unless = |is_nothing: bool, cell: String| if is_nothing { String::new() } else { cell };
    let size = |size: Bytes| unless(size == Bytes::ZERO, size.to_string());
    let is_free = nodes().all(|node| node.hourly_cost.0 + node.cost.0 == Dollars::ZERO);
    let cpus = |node: &Node| format!("{} of {}", node.reserved.cpus, node.usable.cpus);
    let memory = |it: &Node| format!("{} of {}", it.reserved.memory_bytes, it.usable.memory_bytes);
    let gpus = |node: &Node| {
        unless(node.usable.gpus == 0.0, format!("{} of {}", node.reserved.gpus, node.usable.gpus))
    };
    let columns = vec![
        Column::left("ID", nodes().map(|node| text(&node.id))),
        Column::left("TYPE", nodes().map(|node| text(&node.node_type))),
        Column::left("MARKET", nodes().map(|node| unless(is_free, node.market.to_string())))
            .optional(5),
        Column::left("ZONE", nodes().map(|node| text(node.zone.as_deref().unwrap_or_default())))
            .optional(1),
        Column::left("STATE", nodes().map(|node| node.state.to_string())),
        Column::right("TASKS", nodes().map(|node| node.tasks.to_string())),
        Column::right("CPUS", nodes().map(cpus)),
        Column::right("MEMORY", nodes().map(memory)).optional(7),
        Column::right("GPUS", nodes().map(gpus)).optional(8),
        Column::right("SCRATCH", nodes().map(|node| size(node.scratch_bytes))).optional(6),
        Column::right("SWAP", nodes().map(|node| size(node.swap_bytes))).optional(3),
        Column::right(
            "AGE",
            nodes().map(|it| Elapsed(fleet.now.since(it.launched_at)).to_string()),
        )
        .optional(4),
        Column::right(
            "PER HOUR",
            nodes().map(|node| unless(is_free, node.hourly_cost.0.to_string())),
        ),
        Column::right("SO FAR", nodes().map(|node| unless(is_free, node.cost.0.to_string())))
            .optional(2),
    ];
    out.write_all(fitted_table(columns, width).as_bytes())?;
    if !is_free {
        let count = counted(fleet.nodes.len() as u64, "node");
        writeln!(out, "\n{count}, {} an hour.", fleet.hourly_cost.0)?;
    }
    let mut troubles = nodes().flat_map(|node| node.troubles.iter().map(move |it| (&node.id, it)));
    troubles.try_for_each(|(id, trouble)| writeln!(out, "{}: {}", text(id), text(trouble)))
}

/// What the user should be reminded of, if buying is not on.
pub(crate) fn buying_notice(buying: Buying) -> Option<&'static str> {
    match buying {
        Buying::On => None,
        Buying::Paused => Some("buying is paused; `snugfit resume` starts it again"),
        Buying::Down => Some("the fleet is down, so no task starts until `snugfit resume`"),
    }
}

/// `2 nodes and 3 volumes`.
pub(crate) fn holdings(nodes: u64, volumes: u64) -> String {
    format!("{} and {}", counted(nodes, "node"), counted(volumes, "volume"))
}

/// Writes preferences as lines that can be pasted into a settings file.
pub(crate) fn write_preferences(
    out: &mut impl Write,
    shown: &Preferences,
    changed: &Preferences,
) -> io::Result<()> {
    let as_toml = |value: &Value| {
        toml::Value::try_from(value).map_or_else(|_| value.to_string(), |value| value.to_string())
    };
    shown.0.iter().try_for_each(|(key, value)| {
        let mark = if changed.0.contains_key(key) { "  # changed" } else { "" };
        writeln!(out, "{}{mark}", printable(&format!("{key} = {}", as_toml(value))))
    })
}
