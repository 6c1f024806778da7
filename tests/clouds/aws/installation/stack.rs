//! Making, upgrading and removing the stack, on moto. No machine boots here.

use std::fs;

use serde_json::{Value, json};

use super::account::{Account, STAND_IN, assert_has};
use crate::adapter::{Adapter, attach, launch, scratch, with};

/// The calls with which `up` asks the server for a new status, when nothing else has changed.
const ASKING: [&str; 2] = ["DELETE server/status", "PUT release/SHA256SUMS"];

fn first_up(account: &Account) -> String {
    format!("up --cloud aws {} --allow-from 203.0.113.0/24 {STAND_IN} --no-wait", account.place())
}

/// Buys a node with two volumes for this cluster, as a server would.
fn buy(account: &Account, cluster: &str) {
    let settings = [&format!("cluster.name={cluster}"), "cloud.aws.image=ami-0d132026"];
    let settings: Vec<&str> = settings.iter().flat_map(|&it| ["--set", it]).collect();
    let mut adapter = Adapter::of("aws", &account.mock, &settings);
    adapter.ok(&with(launch(1, "m5.large"), scratch(1, 64)));
    adapter.ok(&attach(1, 2, 32));
}

#[test]
#[ignore = "needs root, Python, moto and busybox"]
fn up_can_be_repeated_and_upgrades_in_place_and_destroy_leaves_nothing() {
    let account = Account::new();
    buy(&account, "main");
    let (others, first) = (account.resources(), first_up(&account));
    account.changes();
    let unasked = account.refusal(&format!("{first} --set fleet.price_refresh=1h"));
    // 730 hours of a t3.small at $0.0208 and an address at $0.005, and 30 GiB at $0.08.
    for part in ["going by older prices", "$21.23 a month", "$10.00 an hour", "pass --yes"] {
        assert_has(&unasked, part);
    }
    for (more, fault) in [
        ("--binary /etc/passwd", "not a Linux program"),
        ("--server-type t4g.small", "is arm64"),
        ("--node-types m5.larg", "m5.larg"),
        ("--set cluster.name=lab", "--name"),
    ] {
        let line =
            if more.starts_with("--binary") { first.replace(STAND_IN, "") } else { first.clone() };
        assert_has(&account.refusal(&format!("{line} {more} --yes")), fault);
    }
    assert_eq!(account.changes(), [""; 0]);

    let made = account.run(&format!("{first} --max-hourly-cost 3 --yes"));
    assert_eq!(made.status, Some(0), "{made:?}");
    assert_has(&made.err, "snugfit-main: create complete");
    for part in ["# Nextflow", "# Cromwell", "# Snakemake", "# Toil", "\n  snugfit connect\n"] {
        assert_has(&made.out, part);
    }
    let (server, resources) = (account.server(), account.resources());
    assert_eq!(server.image, "ami-0d132027");
    assert!(server.script.len() < 16_384);
    assert_eq!(account.mock.query::<Value>("open_to", json!({})), json!(["203.0.113.0/24:8000"]));

    // From here on, the commands find the installation by themselves.
    let again = format!("up {STAND_IN} --no-wait --yes --json --set fleet.price_refresh=none");
    account.changes();
    let report = account.run(&again).json();
    assert_eq!(account.changes(), ASKING);
    assert_has(&made.out, &format!("s3://{}/nextflow", report["work_bucket"].as_str().unwrap()));
    assert_eq!(account.resources(), resources);

    account.run(&format!("{again} --spot --server-image ami-0d132026")).json();
    let upload = ["UpdateStack", "DELETE release/SHA256SUMS", "PUT release/snugfit.toml"];
    assert_eq!(account.changes(), [&upload[..], &ASKING].concat());
    let settings = account.setup_file("release/snugfit.toml").unwrap();
    assert!(settings.contains("hourly_cost") && settings.contains("spot"), "{settings}");
    assert!(!settings.contains("endpoint"), "{settings}");
    assert_eq!((account.server().id, account.resources()), (server.id, resources));
    fs::write(account.home.path().join("empty.toml"), "").unwrap();
    account.run(&format!("{again} --config empty.toml --allow-from 198.51.100.7")).json();
    assert!(!account.setup_file("release/snugfit.toml").unwrap().contains("spot"));
    assert_eq!(account.mock.query::<Value>("open_to", json!({})), json!(["198.51.100.7/32:8000"]));
    for (more, fault) in [
        ("--server-type m5.large", "--replace-server"),
        ("--set cloud.aws.subnets=subnet-0000000a", "cannot move"),
    ] {
        assert_has(&account.refusal(&format!("{again} {more}")), fault);
    }
    assert_has(&account.refusal("connect"), "has not started yet");

    buy(&account, "snugfit-main");
    account.changes();
    assert_has(&account.refusal("destroy"), "1 node and 2 volumes");
    assert_eq!(account.changes(), [""; 0]);
    let removed = account.run("destroy --yes --json").json();
    assert_eq!((&removed["deleted_nodes"], &removed["kept_bucket"]), (&json!(1), &Value::Null));
    assert_eq!(account.resources(), others);
    assert_has(&account.run("destroy").out, "find nothing of snugfit-main in eu-west-1");
}

#[test]
#[ignore = "needs root, Python, moto and busybox"]
fn a_failed_or_interrupted_stack_is_resumed_and_a_bucket_with_data_is_kept() {
    let account = Account::new();
    let script = |steps: Value| account.mock.send("script", json!({"steps": steps}));
    let up = format!("{} --yes --json --set cloud.aws.key_pair=lab", first_up(&account));
    let failures = json!([
        ["Server", "CREATE_FAILED", "You have requested more vCPU capacity"],
        ["StateDisk", "CREATE_FAILED", "Resource creation cancelled"],
    ]);
    script(json!([
        {"status": "CREATE_IN_PROGRESS"},
        {"status": "ROLLBACK_IN_PROGRESS", "events": failures},
        {"status": "ROLLBACK_COMPLETE"},
    ]));
    let failed = account.refusal(&up);
    assert!(
        failed.ends_with("again\n  Server: You have requested more vCPU capacity\n"),
        "{failed}"
    );
    assert_eq!(account.changes(), ["CreateStack"]);

    let bucket = account.run(&up).json()["work_bucket"].as_str().unwrap().to_owned();
    assert!(
        account.changes().starts_with(&["DELETE", "DeleteStack", "CreateStack"].map(String::from))
    );
    assert_eq!(account.resources()["buckets"].len(), 2);
    let open_to: Vec<String> = account.mock.query("open_to", json!({}));
    assert_eq!(open_to, ["203.0.113.0/24:22", "203.0.113.0/24:8000"]);

    // An earlier command was interrupted while the stack was being made.
    let changing = json!({"status": "CREATE_IN_PROGRESS"});
    script(json!([changing, changing, {"status": "CREATE_COMPLETE"}]));
    account.run(&up).json();
    assert_eq!(account.changes(), ASKING);

    script(json!([{"status": "UPDATE_ROLLBACK_FAILED"}]));
    assert_has(&account.refusal(&up), "continue-update-rollback");
    let stuck =
        json!({"status": "DELETE_FAILED", "events": [["NodeGroup", "DELETE_FAILED", "In use"]]});
    script(vec![stuck; 20].into());
    assert_has(&account.refusal("destroy --yes"), "NodeGroup: In use");
    assert_has(&account.refusal(&up), "run `snugfit destroy` first");

    script(json!([]));
    account.mock.send("put", json!({"bucket": bucket, "key": "results/a.vcf", "text": "data"}));
    assert_has(
        &account.run("destroy --yes").out,
        &format!("s3://{bucket} has data, so it is kept"),
    );
    assert_eq!(account.resources(), [("buckets".to_owned(), vec![bucket])].into());

    account.mock.send("foreign_stack", json!({"name": "snugfit-main"}));
    account.changes();
    for line in [&*up, "destroy --yes"] {
        assert_has(&account.refusal(line), "is not snugfit's");
    }
    assert_eq!(account.changes(), [""; 0]);
}
