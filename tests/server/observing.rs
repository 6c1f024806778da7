//! Metrics, the log, and the API's description.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::wait::poll,
    support::{Reply, Server, TASKS, shell_task},
};

/// The samples, by name and labels, without the common prefix.
fn metrics(server: &Server) -> BTreeMap<String, f64> {
    let reply = server.get("/metrics");
    assert!(reply.text.ends_with("# EOF\n"), "{reply:?}");
    let samples =
        reply.text.lines().filter_map(|line| line.strip_prefix("snugfit_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.to_owned(), value.parse().expect("a number"))).collect()
}

#[test]
fn metrics_follow_tasks_nodes_money_and_requests() {
    let mut server = Server::start(
        "--dry-run --catalog aws --node-types m5.large --max-hourly-cost 5 --set scale.batch_window=0s",
    );
    let launched = r#"events_total{kind="node-launched"}"#;
    let empty = metrics(&server);
    assert_eq!([empty[launched], empty["longest_wait_seconds"], empty["buying"]], [0.0, 0.0, 1.0]);
    server.await_dry_run_node(&server.create(&shell_task("small", "true")));
    let mut huge = shell_task("huge", "true");
    huge["resources"]["cpu_cores"] = 9999.into();
    server.await_state(&server.create(&huge), "SYSTEM_ERROR");
    let overview = server.post("/api/v1/pause", &json!({})).ok();
    server.get("/made-up/route").is_refused(404, &[]);

    let ready = r#"nodes{type="m5.large",market="on-demand",state="ready"}"#;
    let now = poll(|| Some(metrics(&server)).filter(|it| it.contains_key(ready))).unwrap();
    for (name, value) in [
        (ready, 1.0),
        (launched, 1.0),
        (r#"tasks{state="SYSTEM_ERROR"}"#, 1.0),
        (r#"tasks{state="COMPLETE"}"#, 0.0),
        ("waiting_tasks", 1.0),
        ("usable_cpus", 2.0),
        ("reserved_cpus", 1.0),
        ("reserved_memory_bytes", f64::from(256 << 20)),
        ("hourly_cost_dollars", overview["hourly_cost"].as_f64().unwrap()),
        ("hourly_cost_limit_dollars", 5.0),
        ("buying", 0.0),
        (r#"http_requests_total{method="POST",route="/ga4gh/tes/v1/tasks",status="200"}"#, 2.0),
        (r#"http_requests_total{method="GET",route="other",status="404"}"#, 1.0),
    ] {
        assert_eq!(now.get(name), Some(&value), "{name} in {now:#?}");
    }
    assert!(now["cost_dollars_total"] > 0.0 && now["longest_wait_seconds"] > 0.0, "{now:#?}");
    server.restart();
    assert_eq!(metrics(&server)[launched], 1.0);
}

#[test]
fn the_json_log_is_one_object_a_line_with_ids_as_fields() {
    let mut server = Server::start(
        "--dry-run --catalog aws --log-format json --log-level debug --set scale.batch_window=0s",
    );
    let id = server.create(&shell_task("two\nlines", "true"));
    server.await_dry_run_node(&id);
    server.cancel(&id);
    assert!(server.end(Signal::TERM).unwrap().success());
    let lines: Vec<Value> =
        server.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    for wanted in [
        json!({"message": "listening", "url": server.url}),
        json!({"message": "request", "method": "POST", "route": TASKS, "status": 200}),
        json!({"message": "created", "task": id}),
        json!({"event": "node-launched", "node": "n1"}),
        json!({"message": "canceled by its client", "task": id}),
        json!({"message": "stopped"}),
    ] {
        let fields = wanted.as_object().unwrap();
        let has_them = |line: &Value| fields.iter().all(|(key, value)| line[key] == *value);
        assert!(lines.iter().any(has_them), "no line has {wanted}");
    }
}

#[test]
fn the_description_covers_each_route_and_names_only_what_exists() {
    let server = Server::dry_run();
    let reply = server.get("/api/v1/openapi.json");
    let (description, id) = (reply.ok(), server.create(&shell_task("a", "true")));
    let paths = description["paths"].as_object().unwrap();
    let tes = ["service-info", "tasks", "tasks/service-info", "tasks/{id}", "tasks/{id}:cancel"];
    let tes =
        tes.iter().flat_map(|route| [format!("/ga4gh/tes/v1/{route}"), format!("/v1/{route}")]);
    let others = ["/service-info", "/api/v1/openapi.json", "/", "/metrics", "/healthz"];
    for path in tes.chain(others.map(String::from)) {
        assert!(paths.contains_key(&path), "{path} is not described");
    }
    let mut names = BTreeSet::new();
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            assert!(names.insert(operation["operationId"].to_string()), "{operation}");
            assert!(operation["summary"].is_string(), "{operation}");
            let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
            let reply = Reply::to(server.request(method, &path.replace("{id}", &id)));
            assert!([200, 400].contains(&reply.status), "{path}: {reply:?}");
        }
    }
    for after in reply.text.split("#/components/schemas/").skip(1) {
        let name = after.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "no schema {name}");
    }
}
