//! Reading the queue as tasks: one for each node of each job, and of each task of an array.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    names::{FEATURE, Names},
    origin::Origin,
    rows::{JobRow, Phase, hosts, numbers, size},
};
use crate::{
    engine::DirectTask,
    model::{Market, SchedulerStatus},
    task::{Direct, Feature, Request, Rule},
    units::{Arch, Bytes, Gpus, Millicores},
};

/// This is more than any fleet runs at once, with each node of a task counted. An array's other
/// tasks are taken as these end.
const MOST_TASKS_OF_AN_ARRAY: usize = 10_000;
const MOST_NODES_OF_A_JOB: u64 = 1000;

/// The request of a task of this kind that states nothing.
pub(crate) type Defaults = Box<dyn Fn(&str) -> Request + Send + Sync>;

pub(super) struct Reader {
    pub names: Names,
    /// The partitions whose pending jobs are served. If the list is empty, all are.
    pub partitions: Vec<String>,
    pub node_types: Vec<String>,
    pub defaults: Defaults,
}

impl Reader {
    pub(super) fn tasks(&self, jobs: &[JobRow]) -> Vec<DirectTask> {
        let mut running = FxHashMap::<&str, usize>::default();
        for job in jobs.iter().filter(|job| job.phase() == Phase::Placed) {
            *running.entry(&job.array).or_default() += 1;
        }
        let mut tasks = Vec::new();
        for job in jobs.iter().filter(|job| self.concerns(job)) {
            let Origin { name, kind, workflow } = Origin::of(job);
            let asked = self.request(job, &kind);
            let statuses = self.statuses(job, asked.as_ref().err());
            let request = asked.unwrap_or_else(|_| self.amounts(job, &kind, Vec::new()));
            let running = running.get(job.array.as_str()).copied().unwrap_or(0);
            for id in ids(job, running, MOST_TASKS_OF_AN_ARRAY / statuses.len().max(1)) {
                let parts =
                    statuses.iter().enumerate().map(|(part, scheduler_status)| DirectTask {
                        key: if part == 0 {
                            id.as_str().into()
                        } else {
                            format!("{id}/{part}").into()
                        },
                        name: name.clone(),
                        kind: kind.as_str().into(),
                        workflow: workflow.clone(),
                        request: request.clone(),
                        gang: (job.nodes > 1).then(|| id.as_str().into()),
                        scheduler_status: scheduler_status.clone(),
                    });
                tasks.extend(parts);
            }
        }
        tasks
    }

    /// Whether this is a direct job that runs on one of snugfit's nodes, or waits for a node.
    pub(super) fn needs_room(&self, job: &JobRow) -> bool {
        let is_own_node = |name: &String| self.names.node_called(name).is_some();
        self.concerns(job)
            && match job.phase() {
                Phase::Pending => true,
                Phase::Placed => hosts(&job.node_list).iter().any(is_own_node),
                Phase::Over => false,
            }
    }

    /// A job on one of snugfit's nodes takes room there, whatever its partition.
    fn concerns(&self, job: &JobRow) -> bool {
        let is_served = self.partitions.is_empty()
            || job.partitions.split(',').any(|name| self.partitions.iter().any(|it| it == name));
        let needs_nodes = is_served && job.lacks_only_nodes() && job.named_nodes.is_empty();
        !self.names.is_own_job(job) && (job.phase() != Phase::Pending || needs_nodes)
    }

    /// One status for each of the job's nodes.
    fn statuses(&self, job: &JobRow, fault: Option<&String>) -> Vec<SchedulerStatus> {
        let on = |name: String| {
            self.names.node_called(&name).map_or(SchedulerStatus::Elsewhere, SchedulerStatus::On)
        };
        let scheduler_status = match (job.phase(), fault) {
            (Phase::Placed, _) => return hosts(&job.node_list).into_iter().map(on).collect(),
            (Phase::Pending, Some(fault)) => {
                return vec![SchedulerStatus::Unservable(fault.as_str().into())];
            }
            (Phase::Pending, None) => SchedulerStatus::Pending(Some(job.reason.as_str().into())),
            (Phase::Over, _) if job.state == "COMPLETED" => {
                SchedulerStatus::Over(Some(0), job.ran_for)
            }
            (Phase::Over, _) => SchedulerStatus::Over(
                Some(job.status()).filter(|&it| it != 0 && job.state != "CANCELLED"),
                job.ran_for,
            ),
        };
        vec![scheduler_status; job.nodes.min(MOST_NODES_OF_A_JOB) as usize]
    }

    /// What the job needs of each node, or why no node of snugfit's would do.
    fn request(&self, job: &JobRow, kind: &str) -> Result<Request, String> {
        if job.nodes > MOST_NODES_OF_A_JOB {
            return Err(format!(
                "it needs {} nodes, and snugfit buys at most {MOST_NODES_OF_A_JOB} for one job",
                job.nodes
            ));
        }
        let any_of = self.alternatives(&job.features)?;
        let mut request = self.amounts(job, kind, any_of.clone());
        let gres = [(&job.per_node, job.nodes), (&job.per_job, 1), (&job.per_task, job.tasks)];
        for (list, times) in gres {
            if let Some((model, count)) = gpus(list)? {
                request.gpus = request
                    .gpus
                    .max(Gpus::whole(count.saturating_mul(times).div_ceil(job.nodes.max(1))));
                request.gpu_model = model.map(Arc::from);
            }
        }
        // A demand that every alternative makes is also an opt-in.
        let demands = |value: String| {
            !any_of.is_empty()
                && any_of.iter().all(|rules| rules.iter().any(|it| it.values == [value.as_str()]))
        };
        request.arch = demands(Arch::Arm64.to_string()).then_some(Arch::Arm64);
        request.spot = demands(Market::Spot.to_string()).then_some(true);
        Ok(request)
    }

    fn amounts(&self, job: &JobRow, kind: &str, any_of: Vec<Vec<Rule>>) -> Request {
        let (default, nodes) = ((self.defaults)(kind), job.nodes.max(1));
        let wants_all_memory = job.least_memory == "0";
        let total = job.tres.split(',').find_map(|part| size(part.strip_prefix("mem=")?));
        let memory =
            total.filter(|_| !wants_all_memory).map(|it| Bytes::new(it.get().div_ceil(nodes)));
        let request = Request::new(
            Millicores::cpus(job.cpus.div_ceil(nodes).max(job.least_cpus)),
            memory.unwrap_or(default.memory),
            size(&job.tmp).filter(|&tmp| tmp > Bytes::ZERO).unwrap_or(default.disk),
        );
        // The parts of one job must not share a node.
        let is_alone = nodes > 1 || wants_all_memory || job.is_exclusive;
        Request {
            direct: Some(Arc::new(Direct { is_alone, any_of, is_disk_uncounted: true })),
            ..request
        }
    }

    /// Reads `a&b` or `a|b`.
    fn alternatives(&self, constraint: &str) -> Result<Vec<Vec<Rule>>, String> {
        let unknown = || {
            format!(
                "its constraint `{constraint}` is not one that snugfit's nodes can meet; their features \
                 are `{FEATURE}`, their type, market and architecture, joined by & or by |"
            )
        };
        if constraint.is_empty() {
            return Ok(Vec::new());
        }
        if constraint.contains('|') && constraint.contains(['&', ',']) {
            return Err(unknown());
        }
        let rule = |feature: &str| {
            let is = |value: &dyn ToString| value.to_string() == feature;
            let about = match feature {
                _ if is(&Market::Spot) || is(&Market::OnDemand) => Feature::Market,
                _ if is(&Arch::X86_64) || is(&Arch::Arm64) => Feature::Arch,
                _ if self.node_types.iter().any(|name| name == feature) => Feature::NodeType,
                _ => return None,
            };
            Some(Rule { about, values: vec![feature.to_owned()], is_negated: false })
        };
        let rules =
            |all: &str| all.split(['&', ',']).filter(|it| *it != FEATURE).map(rule).collect();
        let possible: Vec<Vec<Rule>> = constraint.split('|').filter_map(rules).collect();
        if possible.is_empty() { Err(unknown()) } else { Ok(possible) }
    }
}

/// `12`, or `12_1`, `12_2` and so on, as far as the array's limit lets them run beside `running`.
fn ids(job: &JobRow, running: usize, most: usize) -> Vec<String> {
    if job.indices.is_empty() {
        return vec![job.id.clone()];
    }
    let (indices, limit) = job.indices.split_once('%').unwrap_or((&job.indices, ""));
    let limit = limit.parse().ok().filter(|_| job.phase() == Phase::Pending);
    let room = limit.map_or(usize::MAX, |limit: usize| limit.saturating_sub(running));
    let indices = numbers(indices).take(room.min(most.max(1)));
    indices.map(|index| format!("{}_{index}", job.array)).collect()
}

/// The id of each job that has started, by its key. In an array the two differ.
pub(super) fn job_ids(jobs: &[JobRow]) -> FxHashMap<String, &str> {
    let started = jobs.iter().filter(|job| job.phase() != Phase::Pending);
    started.filter_map(|job| Some((ids(job, 0, 1).pop()?, job.id.as_str()))).collect()
}

/// The model and count in `gres:gpu:a100:2` or, as later releases have it, `cpu=1,gres/gpu:a100=2`.
fn gpus(list: &str) -> Result<Option<(Option<&str>, u64)>, String> {
    let mut found = None;
    for entry in list.split(',').filter(|entry| !entry.is_empty() && !entry.starts_with("cpu")) {
        let words: Vec<&str> =
            entry.split([':', '/', '=']).skip_while(|word| *word == "gres").collect();
        let count = words.last().and_then(|last| last.parse().ok());
        found = match (&words[..words.len() - usize::from(count.is_some())], count) {
            (["gpu"], count) => Some((None, count.unwrap_or(1))),
            (["gpu", model], count) => Some((Some(*model), count.unwrap_or(1))),
            _ => {
                return Err(format!(
                    "it asks for `{entry}`, and of generic resources snugfit's nodes have only GPUs"
                ));
            }
        };
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeId;

    fn read(jobs: &[JobRow]) -> Vec<DirectTask> {
        let reader = Reader {
            names: Names::new("abc", 0),
            partitions: vec!["main".to_owned()],
            node_types: vec!["m5.large".to_owned()],
            defaults: Box::new(|_| {
                Request::new(Millicores::cpus(1), Bytes::gib(2), Bytes::gib(20))
            }),
        };
        reader.tasks(jobs)
    }

    /// A pending job, but for the fields given.
    fn job(changes: &[(&str, &str)]) -> JobRow {
        let usual = [
            ("JobID", "7"),
            ("UserID", "0"),
            ("ArrayJobID", "7"),
            ("State", "PENDING"),
            ("Partition", "main"),
            ("Reason", "ReqNodeNotAvail, May be reserved for other job"),
            ("MinMemory", "100M"),
            ("tres-alloc", "cpu=1,mem=100M,node=1,billing=1"),
            ("OverSubscribe", "OK"),
        ];
        let cell =
            |field| changes.iter().chain(&usual).find(|it| it.0 == field).map_or("N/A", |it| it.1);
        JobRow::new(JobRow::FIELDS.map(cell))
    }

    fn keys(tasks: &[DirectTask]) -> Vec<&str> {
        tasks.iter().map(|task| &*task.key).collect()
    }

    #[test]
    fn a_job_on_several_nodes_asks_each_for_its_share() {
        let asked = [
            ("NumCPUs", "12"),
            ("NumNodes", "2-4"),
            ("NumTasks", "4"),
            ("MinMemory", "256M"),
            ("tres-alloc", "cpu=12,mem=3G,node=2"),
            ("MinTmpDisk", "1.50T"),
            ("tres-per-task", "cpu=3,gres/gpu:a100=1"),
        ];
        let tasks = read(&[job(&asked)]);
        assert_eq!(keys(&tasks), ["7", "7/1"]);
        let Request { cpus, memory, disk, gpus, gpu_model, .. } = tasks[1].request.clone();
        assert_eq!((cpus, memory, disk), (Millicores::cpus(6), Bytes::mib(1536), Bytes::gib(1536)));
        assert_eq!((gpus, gpu_model.as_deref()), (Gpus::whole(2), Some("a100")));
        assert!(tasks[0].request.is_alone() && tasks[0].gang.is_some());
    }

    #[test]
    fn gpus_are_read_in_every_spelling() {
        for (field, text, count) in [
            ("tres-per-node", "gres:gpu:2", 2),
            ("tres-per-node", "gpu", 1),
            ("tres-per-job", "gres/gpu=4", 4),
            ("tres-per-node", "gres:gpu:t4", 1),
        ] {
            assert_eq!(
                read(&[job(&[(field, text)])])[0].request.gpus,
                Gpus::whole(count),
                "{text}"
            );
        }
    }

    #[test]
    fn all_memory_means_a_node_of_its_own_and_not_the_placeholders_size() {
        let request =
            &read(&[job(&[("MinMemory", "0"), ("tres-alloc", "mem=100000M")])])[0].request;
        assert_eq!((request.memory, request.disk), (Bytes::gib(2), Bytes::gib(20)));
        assert!(request.is_alone());
    }

    #[test]
    fn a_job_is_exclusive_by_the_field_that_its_release_has() {
        for (oversubscribe, exclusive, is_alone) in [
            ("OK", "", false),
            ("NO", "", true),
            ("NO", "NO", false),
            ("NO", "USER", false),
            ("NO", "NODE", true),
        ] {
            let tasks = read(&[job(&[("OverSubscribe", oversubscribe), ("Exclusive", exclusive)])]);
            assert_eq!(tasks[0].request.is_alone(), is_alone, "{oversubscribe} {exclusive}");
        }
    }

    #[test]
    fn snakemakes_and_cromwells_jobs_are_named_for_their_steps() {
        let run = "0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44";
        let (prefixed, call) = (format!("lab_{run}"), "cromwell_b206a773_count");
        let (explained, shard) = ("rule_all snugfit: waiting", "/w/call-count/shard-3/attempt-2");
        for (name, field, expected) in [
            (run, ("Comment", "rule_map_2_wildcards_a_1"), ["map_2 (a_1)", "map_2", run]),
            (&prefixed, ("Comment", explained), ["all", "all", run]),
            ("sort_1", ("Comment", "rule_of_thumb"), ["sort_1", "sort", ""]),
            (call, ("WorkDir", shard), ["cromwell_b206a773_count (3)", "count", "b206a773"]),
            (call, ("WorkDir", "/w/call-sub/shard-1/x/call-count"), [call, "count", "b206a773"]),
        ] {
            let task = read(&[job(&[("Name", name), field])]).remove(0);
            assert_eq!([&*task.name, &task.kind, &task.workflow.unwrap_or_default()], expected);
        }
    }

    #[test]
    fn an_array_counts_only_as_far_as_its_limit() {
        let running = [("ArrayTaskID", "1"), ("State", "RUNNING"), ("NodeList", "snugfit-abc-n4")];
        let tasks = read(&[job(&[("ArrayTaskID", "3-9:2,20%3")]), job(&running)]);
        assert_eq!(keys(&tasks), ["7_3", "7_5", "7_1"]);
        assert_eq!(tasks[2].scheduler_status, SchedulerStatus::On(NodeId(4)));
        assert_eq!(read(&[job(&[("ArrayTaskID", "0-3999999")])]).len(), MOST_TASKS_OF_AN_ARRAY);
        let wide = job(&[("ArrayTaskID", "0-999"), ("NumNodes", "1000")]);
        assert_eq!(read(&[wide]).len(), MOST_TASKS_OF_AN_ARRAY);
    }

    #[test]
    fn a_failure_is_read_in_both_notations() {
        for (code, status) in [("768", 3), ("3:0", 3), ("9", 137), ("0:9", 137)] {
            let tasks = read(&[job(&[("State", "FAILED"), ("exit_code", code)])]);
            assert_eq!(
                tasks[0].scheduler_status,
                SchedulerStatus::Over(Some(status), None),
                "{code}"
            );
        }
    }

    #[test]
    fn nothing_is_bought_for_a_job_that_a_node_would_not_start() {
        for change in [
            ("Dependency", "afterok:1(unfulfilled)"),
            ("PriorityLong", "0"),
            ("Reason", "BeginTime"),
            ("Reason", "QOSMaxJobsPerUserLimit"),
            ("Partition", "other"),
            ("ReqNodes", "rack1"),
            ("Name", "snugfit-abc-t1-1"),
        ] {
            assert_eq!(keys(&read(&[job(&[change])])), [""; 0], "{change:?}");
        }
    }

    #[test]
    fn constraints_become_rules_or_an_explanation() {
        let task = |field, text| read(&[job(&[(field, text)])]).remove(0);
        let request = task("Feature", "snugfit&m5.large&spot").request;
        assert_eq!(request.direct.unwrap().demands(), "node type m5.large and market spot");
        assert_eq!(request.spot, Some(true));
        assert_eq!(task("Feature", "infiniband|arm64").request.arch, Some(Arch::Arm64));
        for (field, text) in
            [("Feature", "infiniband"), ("Feature", "[spot*2]"), ("tres-per-node", "gres:fpga:1")]
        {
            let scheduler_status = task(field, text).scheduler_status;
            assert!(
                matches!(scheduler_status, SchedulerStatus::Unservable(why) if why.contains(text)),
                "{text}"
            );
        }
    }

    #[test]
    fn a_running_job_is_on_each_node_of_its_list() {
        let running =
            job(&[("State", "RUNNING"), ("NodeList", "rack[01-02],snugfit-abc-n[3,10-11]")]);
        let seen: Vec<_> = read(&[running]).into_iter().map(|task| task.scheduler_status).collect();
        assert_eq!(seen[1..3], [SchedulerStatus::Elsewhere, SchedulerStatus::On(NodeId(3))]);
        assert_eq!(seen[4], SchedulerStatus::On(NodeId(11)));
    }
}
