//! `snugfit doctor` on this machine. Its checks of a cloud are tested with that cloud's mock.

use std::fs;

use serde_json::Value;

use crate::{
    common::programs::write_script,
    support::{Outcome, Sandbox, assert_has, entries},
};

/// The only programs on the `PATH` are those of the sandbox, and no cgroup or device is made.
fn doctor(sandbox: &Sandbox, options: &str) -> Outcome {
    let mut command = sandbox.command(&format!("doctor --set cloud.local.isolate=false {options}"));
    command.env("PATH", sandbox.path()).env("TMPDIR", sandbox.path());
    Outcome::of(command.env("XDG_STATE_HOME", sandbox.path().join("state")))
}

fn check<'a>(report: &'a Value, subject: &str) -> &'a Value {
    let found = entries(&report["checks"]).iter().find(|check| check["subject"] == subject);
    found.unwrap_or_else(|| panic!("no {subject} in {report}"))
}

#[test]
fn a_missing_optional_feature_is_a_warning_with_a_cure_and_nothing_is_left_behind() {
    let sandbox = Sandbox::new();
    let report = doctor(&sandbox, "--json").exits(0).json();
    assert_eq!(
        (&report["ok"], &check(&report, "settings")["status"]),
        (&true.into(), &"ok".into())
    );
    for subject in ["runtime", "bubblewrap", "cgroups", "loop devices"] {
        assert_eq!(check(&report, subject)["status"], "warning", "{subject}");
    }
    let text = doctor(&sandbox, "").exits(0).stdout;
    assert_has(&text, &["install podman", "cure: run as root", "state/snugfit", "0 failed"]);
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 0);
}

#[test]
fn a_runtime_that_is_named_must_work() {
    let options = "--json --runtime podman";
    let report = doctor(&Sandbox::new(), options).exits(1).json();
    assert_eq!(
        (&report["ok"], &check(&report, "runtime")["status"]),
        (&false.into(), &"failed".into())
    );

    let sandbox = Sandbox::new();
    write_script(&sandbox.path().join("podman"), "#!/bin/sh\necho 4.3.1\n");
    let report = doctor(&sandbox, options).exits(0).json();
    assert_eq!(check(&report, "runtime")["message"], "podman 4.3.1");
}

#[test]
fn a_state_folder_that_cannot_be_made_fails() {
    let text = doctor(&Sandbox::new().with("file", ""), "--state-dir file/state").exits(1).stdout;
    assert_has(&text, &["FAILED", "file is not a folder", "cure: mend that", "1 failed"]);
}

#[test]
fn refused_settings_are_bad_input_and_still_one_document() {
    for (options, part) in [("--set task.retires=1", "task.retries"), ("--node-types m9", "m9")] {
        let report = doctor(&Sandbox::new(), &format!("--json {options}")).exits(2).json();
        assert_has(check(&report, "settings")["message"].as_str().unwrap(), &[part]);
    }
}

#[test]
fn spot_with_no_prices_and_an_engine_with_no_nodes_warn() {
    let report = doctor(&Sandbox::new(), "--json --spot --engine slurm").exits(0).json();
    for (subject, field, part) in [("spot", "cure", "refresh"), ("engine", "message", "slurm")] {
        assert_eq!(check(&report, subject)["status"], "warning");
        assert_has(check(&report, subject)[field].as_str().unwrap(), &[part]);
    }
}
