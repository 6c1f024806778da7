use serde_json::{Value, json};

use super::*;

fn assert_reads_and_writes<T: Serialize + serde::de::DeserializeOwned>(text: Value) {
    let message: T = serde_json::from_value(text.clone()).unwrap();
    assert_eq!(serde_json::to_value(message).unwrap(), text);
}

/// Running nodes say and expect exactly this. A change that fails here needs `/nodes/v2`.
#[test]
fn version_1_stays_as_it_is() {
    let volume = json!({"id": 4, "size": 1024});
    let scratch = json!({"id": 2, "backing": {"Volume": volume}});
    let attempt = json!({"task": 7, "number": 1});
    let cgroup = json!({"freezer": "/a", "memory": "/b"});
    let task = json!({
        "attempt": attempt, "node": 1, "scratch": null, "cgroup": null,
        "allotment": {"disk": 9, "folder": "t7-1", "has_runner": true},
    });
    let growth = json!({
        "enabled": true, "threshold": 0.75, "delta": 0.5, "max_size": 9, "max_devices": 4,
        "min_volume": null, "max_volume": 9, "swap_threshold": 0.75, "eviction_share": 0.1,
        "hold_limit": {"secs": 900, "nanos": 0},
    });
    let job = json!({
        "document": {"executors": []},
        "request": {
            "cpus": 1000, "memory": 9, "disk": 9, "gpus": 0, "gpu_model": null, "arch": null,
            "spot": null,
        },
        "settings": {"runtime": "podman", "allowed_paths": [], "host_paths": [], "hidden_paths": []},
        "attached_to": null,
        "retries": {
            "task": "a", "is_retry": false, "stored": [], "follows_memory": true,
            "follows_disk_up_to": 9,
        },
    });
    for command in [
        json!({"SetUpNode": {"node": 1, "scratch": {"id": 1, "backing": {"LocalDisk": 9}}, "swap": volume}}),
        json!({"MakeScratch": {"node": 1, "scratch": scratch}}),
        json!({"RemoveScratch": 2}),
        json!({"Enter": {"attempt": attempt, "node": 1, "scratch": 2, "cgroup": cgroup}}),
        json!({"Enter": task}),
        json!({"EnterPod": {"tenant": task, "uid": "ab-12"}}),
        json!({"TearDownNode": 1}),
        json!({"SetGrowth": growth}),
        json!({"Slurm": {"Lodge": {"attempt": attempt, "scratch": 2, "user": 1000, "job": job}}}),
        json!({"Leave": attempt}),
        json!({"Usage": attempt}),
        json!({"Slurm": {"Look": attempt}}),
        json!({"Slurm": {"Conclude": attempt}}),
        json!({"Slurm": {"Discard": attempt}}),
        json!({"Slurm": {"Enlist": {
            "node": 1, "name": "n", "scratch": 2, "cpus": 2000, "memory": 9, "disk": 9, "gpus": 0,
            "features": ["spot"],
        }}}),
        json!({"Supply": {"node": 1, "space": "Swap", "supply": {"Volumes": [volume]}}}),
        json!({"Supply": {"node": 1, "space": {"Scratch": 2}, "supply": {"Refused": "no"}}}),
    ] {
        let devices = json!([[4, {"Ebs": "vol-1"}], [5, {"Google": "a"}], [6, {"AzureLun": 0}]]);
        assert_reads_and_writes::<CommandEnvelope>(
            json!({"id": 3, "order": command, "devices": devices}),
        );
    }
    assert_reads_and_writes::<PollResponse>(json!({"edition": 1, "growth": growth, "errands": []}));
    assert_reads_and_writes::<Poll>(json!({"taken": [3], "edition": 1}));
    assert_reads_and_writes::<Join>(json!({"token_hash": "00"}));
    assert_reads_and_writes::<Takeover>(json!({"token": "n1.00", "is_spot": true}));
    let second = json!({"secs": 1, "nanos": 0});
    let usage = json!({
        "held_for": second, "peak_memory": 9, "peak_swap": 9, "peak_scratch": 9, "out_of_disk": "a",
        "was_denied_disk": true, "activity": {"cpu": second, "io": 9}, "out_of_swap": "b",
    });
    let report = json!({
        "executors": [], "outputs": [], "types": {"inputs": {}, "outputs": {}}, "began_at": second,
        "ran_for": second, "notes": ["a"], "failure": "b", "was_out_of_memory": true,
        "was_out_of_disk": true, "was_out_of_time": true, "wrapped_status": 1,
        "complaint": {"resource": "Disk", "words": "disk full"},
    });
    let on_slurm = json!({
        "is_claimed": true, "departure": {"status": 1, "was_told": true, "oom_kills": 1},
        "is_concluded": true, "complaints": "a", "log": {"report": report, "usage": usage},
    });
    assert_reads_and_writes::<Vec<Message>>(json!([
        {"Answer": {"id": 3, "result": {"Ok": {"Usage": usage}}}},
        {"Answer": {"id": 3, "result": {"Ok": {"Lodger": on_slurm}}}},
        {"Answer": {"id": 3, "result": {"Ok": {"Lodger": null}}}},
        {"Answer": {"id": 3, "result": {"Ok": "Done"}}},
        {"Answer": {"id": 3, "result": {"Ok": {"Mounted": "/s2"}}}},
        {"Answer": {"id": 3, "result": {"Ok": {"Measured": {"mount": "/s1", "memory": 9}}}}},
        {"Answer": {"id": 3, "result": {"Err": "no"}}},
        {"News": {"space": "Swap", "news": {"Wanted": 9}}},
        {"News": {"space": "Swap", "news": {"Usable": 9}}},
        {"News": {"space": "Swap", "news": {"Stuck": "no"}}},
        {"News": {"space": "Swap", "news": {"Held": true}}},
        "Interrupted",
        {"Use": {
            "attempt": attempt, "ran_for": second, "held_for": second, "cpu_time": second,
            "peak_memory": 9, "peak_scratch": null,
        }},
    ]));
}
