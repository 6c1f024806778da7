//! What must hold of each parser, whatever it is given. `fuzz/run` drives these with libFuzzer.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use crate::{
    catalog::Catalog,
    config::{Assignment, Purpose, RawSettings},
    plan,
    plan::Policy,
    task::{Request, Task},
    units::{Bytes, Dollars, Gpus, Millicores, Rounding, parse_count, parse_duration},
    workload,
    workload::TaskDefaults,
};

/// Planning more rows would leave little time for the readers.
const MOST_ROWS_PLANNED: usize = 4;

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let types = "name,vcpus,memory_mib,price_on_demand,price_spot\n\
                 m4.large,2,8192,0.1,0.03\nm4.4xlarge,16,65536,0.8,0.3\nc5.large,2,4096,0.085,\n";
    Catalog::from_csv("types", types.as_bytes()).expect("a catalog")
});

/// `target` is the name of a folder in `fuzz/seeds`.
fn check(target: &str, input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match target {
        "sizes" => size(&text),
        "durations" => duration(&text),
        // One reader tells the formats apart, so only the seeds differ.
        "tables" | "traces" => task_file(input),
        "node-types" => node_type_options(&text),
        _ => panic!("there is no target `{target}`"),
    }
}

fn size(text: &str) {
    for bare_unit in [None, Some(Bytes::gib(1))] {
        let read = |rounding| Bytes::parse(text, bare_unit, rounding);
        if let (Ok(down), Ok(up)) = (read(Rounding::Down), read(Rounding::Up)) {
            assert!(down <= up && up.get() - down.get() <= 1);
            assert_eq!(format!("{} B", up.get()).parse(), Ok(up));
            assert!(!up.to_string().is_empty());
        }
    }
    let refusals = [
        text.parse::<Bytes>().err(),
        text.parse::<Millicores>().err(),
        text.parse::<Gpus>().err(),
        text.parse::<Dollars>().err(),
        parse_count(text).err(),
    ];
    refusals.iter().flatten().for_each(is_short);
}

fn duration(text: &str) {
    let with_bare_unit = parse_duration(text, Some(Duration::from_secs(1)));
    match parse_duration(text, None) {
        Ok(duration) => assert_eq!(with_bare_unit, Ok(duration)),
        Err(refusal) => is_short(&refusal),
    }
}

fn is_short(refusal: &impl ToString) {
    assert!(refusal.to_string().chars().count() < 300);
}

fn task_file(input: &[u8]) {
    match workload::read_from(input, "file", &TaskDefaults::default()) {
        Ok(read) => {
            assert_eq!(read.tasks.len(), read.details.len());
            let mut parents = read.details.iter().flat_map(|details| &details.parents);
            assert!(parents.all(|&parent| parent < read.tasks.len()));
            if read.tasks.len() <= MOST_ROWS_PLANNED {
                is_planned_whole(&Policy::default(), &read.tasks);
            }
        }
        Err(refusal) => {
            let message = refusal.to_string();
            assert!(message.starts_with("file"), "{message}");
            assert!(!message.contains(|it: char| it.is_control() && it != '\n'), "{message:?}");
        }
    }
}

/// Each line is the value of one option.
fn node_type_options(text: &str) {
    let keys = ["node_types", "min_nodes", "max_nodes", "exclude_node_types"];
    let given = keys.iter().zip(text.lines()).filter(|(_, value)| !value.is_empty());
    let assignments = given.map(|(key, value)| Assignment::parse(&format!("fleet.{key}={value}")));
    let settings = assignments
        .collect::<Result<_, _>>()
        .and_then(|given| RawSettings::new(Purpose::Run, None, given)?.assemble(&BTreeMap::new()));
    let Ok(settings) = settings else { return };
    for selector in &settings.policy.node_types {
        let again: plan::Selector = selector.to_string().parse().expect("what it prints");
        assert_eq!(again.patterns, selector.patterns);
    }
    let request = Request::new(Millicores::cpus(2), Bytes::gib(3), Bytes::gib(10));
    is_planned_whole(&settings.policy, &[Task::new("task", 20, request)]);
}

fn is_planned_whole(policy: &Policy, tasks: &[Task]) {
    let Ok(plan) = plan::plan(&CATALOG, policy, tasks) else { return };
    let placed = plan.nodes.iter().flat_map(|it| it.tasks.iter().map(|task| task.count * it.count));
    let waiting = plan.waiting.iter().map(|it| it.count);
    let planned: u64 = placed.chain(waiting).chain(plan.unfit.iter().map(|it| it.count)).sum();
    assert_eq!(planned, tasks.iter().map(|task| task.count).sum::<u64>());
}

#[cfg(fuzzing)]
#[expect(unsafe_code, reason = "libFuzzer calls it by this name")]
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, length: usize) -> i32 {
    static TARGET: LazyLock<String> =
        LazyLock::new(|| std::env::var("SNUGFIT_FUZZ_TARGET").expect("a target"));
    // SAFETY: libFuzzer passes `length` bytes that stay as they are, and never a null pointer.
    check(&TARGET, unsafe { std::slice::from_raw_parts(data, length) });
    0
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    #[test]
    fn every_seed_passes() {
        let seeds = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds"));
        let mut targets = BTreeSet::new();
        for seed in seeds.min_depth(2).into_iter().map(|seed| seed.unwrap().into_path()) {
            let target = seed.parent().unwrap().file_name().unwrap().to_str().unwrap();
            println!("{}", seed.display());
            super::check(target, &fs::read(&seed).unwrap());
            targets.insert(target.to_owned());
        }
        assert_eq!(targets.len(), 5);
    }
}
