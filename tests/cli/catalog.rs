//! `snugfit catalog`.

use serde_json::Value;

use crate::support::{GIB, Sandbox, assert_has, entries};

fn listed(options: &str) -> Vec<Value> {
    let catalog = Sandbox::new().run(&format!("catalog --json {options}")).exits(0).json();
    entries(&catalog["node_types"]).to_vec()
}

#[test]
fn a_type_has_its_advertised_and_usable_size_and_its_price() {
    let [medium] = &listed("--node-types t2.medium")[..] else { panic!("one type is listed") };
    assert_eq!((&medium["cpus"], &medium["usable_cpus"]), (&2.into(), &2.into()));
    assert_eq!(medium["memory_bytes"], 4 * GIB);
    assert!((3 * GIB..4 * GIB).contains(&medium["usable_memory_bytes"].as_u64().unwrap()));
    assert_eq!(medium["price_on_demand"], 0.0464);
    assert_eq!(medium["chosen_by_default"], false);
}

#[test]
fn the_engine_changes_what_is_usable() {
    let usable = |options| listed(options)[0]["usable_memory_bytes"].as_u64();
    assert!(usable("--node-types m5.large --engine kubernetes") < usable("--node-types m5.large"));
}

#[test]
fn types_that_are_not_chosen_are_listed_too() {
    let all = listed("");
    for class in ["general", "previous-generation", "accelerator", "metal"] {
        assert!(all.iter().any(|row| row["class"] == class), "{class}");
    }
    assert_eq!(listed("--exclude-node-types m5.large").len(), all.len() - 1);
}

#[test]
fn the_table_gives_the_date_and_what_a_type_needs() {
    let text = Sandbox::new().run("catalog --node-types t2.medium,m5.large").exits(0).stdout;
    assert_has(&text, &["4 GiB", "$0.0464", "no: burstable", "yes", "2 types", "prices of 20"]);
}

#[test]
fn an_unknown_catalog_is_refused_with_the_choices() {
    Sandbox::new().run("catalog --catalog awz").is_refused(&["--catalog", "awz", "aws, gcp"]);
}
