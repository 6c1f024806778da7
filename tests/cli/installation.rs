//! What `up`, `connect` and `destroy` do before they call a cloud.

use crate::support::{Outcome, Sandbox, assert_has};

/// The user's own state folder could remember a real installation.
fn run(line: &str) -> Outcome {
    let sandbox = Sandbox::new();
    Outcome::of(sandbox.command(line).env("XDG_STATE_HOME", sandbox.path()))
}

#[test]
fn each_cloud_has_a_template_and_a_way_to_apply_it() {
    for (cloud, region, command) in [
        ("aws", "eu-west-1", "aws cloudformation deploy"),
        ("gcp", "europe-west4", "terraform apply"),
        ("azure", "westeurope", "az deployment group create"),
    ] {
        let line = format!(
            "up --cloud {cloud} --region {region} --allow-from 203.0.113.7 --print-template --spot"
        );
        let printed = run(&line).exits(0);
        assert_has(&printed.stdout, &["203.0.113.7/32", "state_device()", "snugfit-update.timer"]);
        assert_has(&printed.stderr, &[command, "not in the template"]);
    }
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cure() {
    let gcp = "--cloud gcp --region europe-west4";
    for (line, cure) in [
        ("up --allow-from 203.0.113.7", "--region"),
        ("up --cloud local", "`snugfit serve`"),
        ("up --region eu-west-1 --print-template", "--allow-from"),
        ("up --region eu-west-1 --allow-from 203.0.113.7/24", "203.0.113.0/24"),
        ("up --region eu-west-1 --name Lab", "lower-case"),
        (
            "up --region eu-west-1 --engine kubernetes",
            "--engine: an installation runs its own Slurm",
        ),
        (
            "up --cloud azure --region west$europe --allow-from 203.0.113.7 --print-template",
            "--region",
        ),
        (&format!("up {gcp} --allow-from 203.0.113.7"), "--print-template"),
        (&format!("connect {gcp}"), "--address"),
        (&format!("destroy {gcp}"), "docs/reference/up.md"),
    ] {
        run(line).is_refused(&[cure]);
    }
}
