//! WfCommons workflow instances: a graph of tasks, with what each one used.

mod older;
mod task;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    builder::{Builder, Entry},
    json_values::List,
    measured::Estimator,
};
use crate::{
    sheet::{Problem, Problems},
    units::excerpt,
};
use task::{Executed, Specified};

const VERSIONS: [&str; 7] = ["1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6"];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Instance {
    #[serde(default)]
    schema_version: Value,
    /// The system that ran it, up to version 1.4.
    #[serde(default)]
    wms: Value,
    workflow: Workflow,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a WfFormat workflow")]
struct Workflow {
    specification: Option<Section<Specified>>,
    execution: Option<Section<Executed>>,
    /// Up to version 1.4, one list holds both. It is called `jobs` up to 1.2.
    #[serde(alias = "jobs")]
    tasks: Option<List<older::Job>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an object with `tasks`")]
struct Section<T> {
    tasks: List<T>,
}

pub(super) fn read(instance: Instance, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let version = instance.schema_version.to_string();
    let version = excerpt(version.trim_matches('"'));
    let (tasks, executed) = match instance.workflow {
        Workflow { specification: Some(specified), execution, .. } => {
            (specified.tasks.0, execution.map(|section| section.tasks.0).unwrap_or_default())
        }
        Workflow { tasks: Some(List(jobs)), .. } => older::split(jobs, &instance.wms),
        Workflow { .. } => {
            return Err(Problem::in_file(format!(
                "`workflow` has no `specification`, `tasks` or `jobs` (schemaVersion is \
                 {version}); give an instance of WfFormat 1.0 to 1.6"
            ))
            .into());
        }
    };
    if !VERSIONS.contains(&&*version) {
        builder.notice([format!("schemaVersion is {version}; only 1.0 to 1.6 are known")]);
    }
    let graph = Graph::new(&tasks)?;
    let runs = graph.runs(&executed)?;
    let parents = graph.parents()?;
    // Other files' tasks may come before these.
    let first = builder.requests.tasks.len();

    let mut estimator = Estimator::default();
    let mut problems = Problems::default();
    for ((task, run), parents) in tasks.iter().zip(runs).zip(parents) {
        let pushed = run.map(Executed::entry).transpose().and_then(|run| {
            let entry = run.unwrap_or_default();
            let name = task.name.as_deref().filter(|name| !name.is_empty()).unwrap_or(&task.id);
            let parents = parents.into_iter().map(|parent| first + parent).collect();
            let entry = Entry { name, parents, ..entry };
            estimator.push(builder, entry).map_err(|refusal| refusal.to_string())
        });
        problems.note(pushed.map_err(|message| problem(&task.id, message)))?;
    }
    estimator.finish(builder);
    problems.into_result()
}

fn problem(id: &str, message: impl std::fmt::Display) -> Problem {
    Problem::at(format!("task `{}`", excerpt(id)), message)
}

/// The specified tasks, and where each id is among them.
struct Graph<'a> {
    tasks: &'a [Specified],
    positions: FxHashMap<&'a str, usize>,
}

impl<'a> Graph<'a> {
    fn new(tasks: &'a [Specified]) -> Result<Self, Problem> {
        let mut positions = FxHashMap::default();
        for (position, task) in tasks.iter().enumerate() {
            if positions.insert(task.id.as_str(), position).is_some() {
                return Err(problem(&task.id, "the id is a duplicate; give each task its own"));
            }
        }
        Ok(Self { tasks, positions })
    }

    /// Each task's entry in `execution`.
    fn runs<'r>(&self, executed: &'r [Executed]) -> Result<Vec<Option<&'r Executed>>, Problem> {
        let mut runs = vec![None; self.tasks.len()];
        for run in executed {
            let unknown =
                || problem(&run.id, "in `execution` but not `specification`; check the id");
            let position = *self.positions.get(run.id.as_str()).ok_or_else(unknown)?;
            if runs[position].replace(run).is_some() {
                return Err(problem(&run.id, "a duplicate in `execution`; keep one"));
            }
        }
        Ok(runs)
    }

    /// Each task's parents, whichever end of an edge states it.
    fn parents(&self) -> Result<Vec<Vec<usize>>, Problem> {
        let mut parents = vec![Vec::new(); self.tasks.len()];
        for (position, task) in self.tasks.iter().enumerate() {
            let find = |role: &str, id: &str| {
                self.positions.get(id).copied().ok_or_else(|| {
                    let id = excerpt(id);
                    problem(&task.id, format!("unknown {role} `{id}`; add that task or fix the id"))
                })
            };
            for id in task.parents.iter().flatten() {
                parents[position].push(find("parent", id)?);
            }
            for id in task.children.iter().flatten() {
                parents[find("child", id)?].push(position);
            }
        }
        for parents in &mut parents {
            parents.sort_unstable();
            parents.dedup();
        }
        match task_on_cycle(&parents) {
            Some(position) => {
                let message = "it depends on itself through a cycle of parents; remove one of them";
                Err(problem(&self.tasks[position].id, message))
            }
            None => Ok(parents),
        }
    }
}

/// A depth-first search with its own stack, since a chain may be a million tasks long.
fn task_on_cycle(parents: &[Vec<usize>]) -> Option<usize> {
    let mut is_seen = vec![false; parents.len()];
    let mut is_on_path = is_seen.clone();
    let mut path = Vec::new();
    for start in 0..parents.len() {
        let mut next = Some(start);
        loop {
            match next {
                Some(task) if is_on_path[task] => return Some(task),
                Some(task) if !is_seen[task] => {
                    (is_seen[task], is_on_path[task]) = (true, true);
                    path.push((task, parents[task].iter()));
                }
                _ => {}
            }
            let Some((task, remaining)) = path.last_mut() else { break };
            next = remaining.next().copied();
            if next.is_none() {
                is_on_path[*task] = false;
                path.pop();
            }
        }
    }
    None
}
