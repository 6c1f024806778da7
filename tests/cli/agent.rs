//! The parts of `snugfit agent` that need no root.

use crate::support::Sandbox;

#[test]
fn an_agent_with_nothing_to_watch_says_how_to_use_it() {
    Sandbox::new().run("agent").is_refused(&["--standalone --mount DIR"]);
    Sandbox::new().run("agent --standalone").is_refused(&["--mount"]);
}

#[test]
fn a_standalone_agent_checks_its_settings_before_it_touches_anything() {
    let line = "agent --standalone --mount . --set cluster.instance.hdd.scale.threshold.ratio=80";
    Sandbox::new().run(line).is_refused(&["threshold.ratio"]);
}

#[test]
fn a_nodes_daemon_takes_commands_only_over_tls_or_loopback() {
    Sandbox::new().run("agent --server http://server.test").is_refused(&["must be https://"]);
    let line = "agent --server https://127.0.0.1:1 --ca-file ca.pem";
    Sandbox::new().with("ca.pem", "text").run(line).is_refused(&["ca.pem holds no certificate"]);
}
