//! `--config` and `--set`.

use crate::support::{GIB, Sandbox, fleet};

const TYPES: &str = "name,vcpus,memory_mib,price_on_demand\nm4.large,2,8192,0.1\n";

fn sandbox(config: &str) -> Sandbox {
    let tasks = "name,count,cpus\nalign,9,2\n";
    Sandbox::new().with("tasks.csv", tasks).with("snugfit.toml", config)
}

#[track_caller]
fn nodes(sandbox: &Sandbox, options: &str) -> u64 {
    let line = format!("plan tasks.csv --json --catalog types.csv {options}");
    fleet(&sandbox.run(&line).exits(0).json()).values().sum()
}

#[test]
fn options_override_set_which_overrides_the_file() {
    let sandbox = sandbox("[limits]\nnodes = 2\n").with("types.csv", TYPES);
    assert_eq!(nodes(&sandbox, ""), 9);
    assert_eq!(nodes(&sandbox, "--config snugfit.toml"), 2);
    assert_eq!(nodes(&sandbox, "--set limits.nodes=3 --config snugfit.toml"), 3);
    assert_eq!(nodes(&sandbox, "--max-nodes 4 --set limits.nodes=3 --config snugfit.toml"), 4);
    assert_eq!(nodes(&sandbox, "--config snugfit.toml --set limits.nodes=none"), 9);
}

#[test]
fn counts_are_read_in_every_toml_form() {
    for counts in ["3", "[3]", "'3'", "{ 'm4.large' = 3 }", "['m4.large=3']"] {
        let config =
            format!("\u{feff}[fleet]\r\nnode_types = ['m4.large']\r\nmax_nodes = {counts}");
        assert_eq!(nodes(&sandbox(&config).with("types.csv", TYPES), "--config snugfit.toml"), 3);
    }
}

#[test]
fn a_catalog_is_found_beside_the_file_that_names_it() {
    let sandbox = sandbox("")
        .with("site/a.toml", "fleet.catalog = 'types.csv'")
        .with("site/types.csv", TYPES);
    let plan = sandbox.run("plan tasks.csv --json --config site/a.toml").exits(0).json();
    assert_eq!(fleet(&plan), [("m4.large", 9)].into());
}

#[test]
fn a_rule_fills_in_what_tasks_of_its_kind_leave_out() {
    let config = "task.default.disk = '5GiB'\n[[task.rule]]\nkind = 'ali*'\ndisk = '70GiB'\n";
    let sandbox = sandbox(config).with("other.csv", "name\ncall\n").with("types.csv", TYPES);
    let scratch = |file| {
        let line = format!("plan {file} --json --catalog types.csv --config snugfit.toml");
        sandbox.run(&line).exits(0).json()["nodes"][0]["scratch_bytes"].as_u64().unwrap() / GIB
    };
    assert_eq!((scratch("tasks.csv"), scratch("other.csv")), (70, 5));
}

#[test]
fn the_volume_type_and_its_throughput_are_priced() {
    let price = |options| {
        let plan = sandbox("")
            .run(&format!("plan tasks.csv --node-types m5.large --json {options}"))
            .exits(0)
            .json();
        plan["volume_hourly_cost"].as_f64().unwrap()
    };
    assert!(price("--set scratch.volume_type=gp2") > price(""));
    assert!(price("--set scratch.throughput=500MiB/s") > price(""));
}

#[test]
fn the_manuals_example_is_accepted() {
    let manual = include_str!("../../docs/reference/settings.md");
    let example = manual.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    let plan = sandbox(example).run("plan tasks.csv --json --config snugfit.toml").exits(0).json();
    assert!(plan["nodes"][0]["type"].as_str().unwrap().starts_with("n2-"));
}

#[test]
fn a_bad_assignment_is_refused_with_its_key_and_cure() {
    for (assignment, cure) in [
        ("task.defualt.cpus=2", "did you mean `task.default.cpus`"),
        ("cluster.instance.hdd.scale.threshold.ratio=80", "for 80%, write 0.8"),
        ("cluster.instance.hdd.scale.delta.ratio=50", "for 50%, write 0.5"),
        ("cluster.instance.hdd.scale.delta.ratio=0", "above 0"),
        ("cluster.instance.swap.scale.threshold.ratio=NaN", "0.8 means 80%"),
        ("cluster.instance.hdd.scale.disk.min.size=17TiB", "above disk.max.size"),
        ("cluster.instance.hdd.scale.enabled=maybe", "true or false"),
        ("task.default.memory=8", "8GiB"),
        ("scale.batch_window=30", "30s"),
        ("scale.boot_deadline=900years", "limit of a year"),
        ("task.retries=-1", "whole number"),
        ("cloud.tags=Team=a", "like `team`"),
        ("cloud.tags.owner=a@b.org", "like `a-b-org`"),
        ("cloud.tags=1st=a", "start with a letter"),
        ("cluster.name=Prod", "like `prod`"),
        ("limits.nodes", "KEY=VALUE"),
    ] {
        let key = assignment.split('=').next().unwrap();
        sandbox("").run(&format!("plan tasks.csv --set {assignment}")).is_refused(&[key, cure]);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_place() {
    let too_deep = format!("a = {}", "[".repeat(100_000));
    let too_large = "#".repeat(2 << 20);
    for (config, fault) in [
        ("[limits]\nnode = 3", "limits.node: there is no such setting"),
        ("cloud = 'aws'", "did you mean `cloud.provider`"),
        ("\n[task.default]\nmemory = 8GiB", "line 3"),
        ("[cloud.tags]\nteam = 'A B'", "cloud.tags: not every cloud accepts `A B`"),
        ("[cloud.tags]\nteam = 'a,b=c'", "not every cloud accepts `a,b=c`"),
        ("[[task.rule]]\nkind = '*'\nram = '1G'", "rule 1: `ram` is not one of"),
        ("[[task.rule]]\ndisk = '1G'", "needs a glob"),
        ("[fleet.max_nodes]\nm4.large = 3", "put quotes"),
        (&too_deep, "line 1"),
        (&too_large, "limit of 1 MiB"),
    ] {
        let outcome = sandbox(config).run("plan tasks.csv --config snugfit.toml");
        assert!(outcome.stderr.len() < 500, "{fault}");
        outcome.is_refused(&["snugfit.toml", fault]);
    }
    sandbox("").run("plan tasks.csv --config absent.toml").is_refused(&["absent.toml"]);
}
