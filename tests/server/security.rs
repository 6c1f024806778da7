//! Authentication, and the limits on what clients send.

mod own_authority;
mod slow_readers;

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use reqwest::{
    Certificate, Method,
    blocking::{Body, Client},
};
use serde_json::{Value, json};

use crate::support::{Reply, Server, Setup, TASKS, assert_has, shell_task};

const DRY_RUN: &str = "--dry-run --catalog aws";

#[test]
fn by_default_the_server_listens_on_loopback_with_a_private_token_that_lasts() {
    let mut server = Server::dry_run();
    let help = server.setup.snugfit().args(["serve", "--help"]).output().unwrap();
    assert_has(&String::from_utf8(help.stdout).unwrap(), &["127.0.0.1:8000]"]);
    let token = server.token.clone();
    server.restart();
    assert_eq!((server.token.as_str(), token.len()), (token.as_str(), 64));
    assert_ne!(Server::dry_run().token, token);
    assert!(!server.log().contains(&token));
    let state = server.setup.path("state");
    let files = fs::read_dir(&state).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([state.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn the_token_is_a_bearer_token_or_a_basic_password() {
    let server = Setup::new(DRY_RUN).env("SNUGFIT_TOKEN", "open:sesame").start();
    assert!(!server.setup.path("state/token").exists());
    let ask = || server.anonymous(Method::GET, TASKS);
    Reply::to(ask().bearer_auth("open:sesame")).ok();
    Reply::to(ask().basic_auth("anyone", Some("open:sesame"))).ok();
    for request in [
        ask().bearer_auth("open:sesam"),
        ask().bearer_auth("open:sesame2"),
        ask().basic_auth("open", Some("sesame")),
        ask().header("authorization", "open:sesame"),
        ask().query(&[("token", "open:sesame")]),
    ] {
        let reply = Reply::to(request);
        reply.is_refused(401, &["SNUGFIT_TOKEN"]);
        assert_eq!(reply.headers.get_all("www-authenticate").iter().count(), 2);
    }
    let spaced = Setup::new(DRY_RUN).env("SNUGFIT_TOKEN", "two words").refusal();
    assert!(spaced.contains("one word") && !spaced.contains("two words"), "{spaced}");
}

#[test]
fn every_route_but_healthz_requires_the_token() {
    let server = Server::dry_run();
    let description = server.get("/api/v1/openapi.json").ok();
    for (path, operations) in description["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
            let reply = Reply::to(server.anonymous(method, &path.replace("{id}", "t1")));
            assert_eq!(reply.status, if path == "/healthz" { 200 } else { 401 }, "{path}");
        }
    }
    for path in ["/dashboard/main.js", "/no/such/route"] {
        Reply::to(server.anonymous(Method::GET, path)).is_refused(401, &["no token"]);
    }
}

#[test]
fn no_auth_is_for_loopback_and_its_own_names_only() {
    let mut exposed = Setup::new(&format!("{DRY_RUN} --no-auth"));
    exposed.listen = "0.0.0.0:0".to_owned();
    assert_has(&exposed.refusal(), &["--no-auth is for loopback only"]);

    let server = Server::start(&format!("{DRY_RUN} --no-auth"));
    let named = |host| Reply::to(server.anonymous(Method::GET, TASKS).header("host", host));
    for host in [server.address(), "localhost:8000", "[::1]:8000"] {
        named(host).ok();
    }
    for host in ["rebound.example", "localhost.example:8000", "127.0.0.1.example"] {
        named(host).is_refused(403, &["Host"]);
    }
}

#[test]
fn beyond_loopback_the_server_does_without_tls_only_if_told_to() {
    let exposed = |options: &str, address: &str| {
        let mut setup = Setup::new(&format!("{DRY_RUN} {options}"));
        setup.listen = address.to_owned();
        setup
    };
    assert!(exposed("", "0.0.0.0:0").start().url.starts_with("https://"));
    let both = exposed("--plain-http --tls-cert cert.pem --tls-key key.pem", "0.0.0.0:0");
    assert_has(&both.refusal(), &["--plain-http", "cannot be used with"]);
    let open = exposed("--plain-http --no-auth", "0.0.0.0:0");
    assert_has(&open.refusal(), &["--no-auth is for loopback only"]);

    let server = exposed("--plain-http", "0.0.0.0:0").start();
    assert_eq!(server.get(TASKS).ok(), json!({"tasks": []}));
    Reply::to(server.anonymous(Method::GET, TASKS)).is_refused(401, &["no token"]);
}

#[test]
fn another_sites_page_cannot_use_a_browsers_access() {
    for options in ["", "--no-auth"] {
        let server = Server::start(&format!("{DRY_RUN} {options}"));
        let send = |method, path, headers: &[(&str, &str)]| {
            let request = server.request(method, path).body(shell_task("a", "").to_string());
            Reply::to(headers.iter().fold(request, |it, &(name, value)| it.header(name, value)))
        };
        let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        let foreign: [&[_]; _] = [
            &link,
            &[("sec-fetch-site", "same-site")],
            &[("origin", "http://other.example")],
            &[("origin", "null")],
        ];
        for headers in foreign {
            for path in [TASKS, "/api/v1/down"] {
                send(Method::POST, path, headers).is_refused(403, &["another site"]);
            }
        }
        let script = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "script")];
        send(Method::GET, TASKS, &script).is_refused(403, &["another site"]);
        let followed = send(Method::GET, TASKS, &link);
        assert_eq!(followed.ok(), json!({"tasks": []}));
        assert_eq!(followed.headers["x-frame-options"], "DENY");
        assert_eq!(followed.headers["cache-control"], "no-store");
        assert!(!followed.headers.contains_key("access-control-allow-origin"));
        send(Method::POST, TASKS, &[("origin", &server.url)]).ok();
        send(Method::POST, TASKS, &[("sec-fetch-site", "same-origin")]).ok();
    }
}

#[test]
#[ignore = "needs openssl"]
fn tls_comes_from_the_given_certificate_which_commands_trust_only_when_told_to() {
    let setup = Setup::new(&format!("{DRY_RUN} --tls-cert cert.pem --tls-key key.pem"));
    for prefix in ["", "other-"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=snugfit \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
             -keyout {prefix}key.pem -out {prefix}cert.pem"
        );
        let mut openssl = Command::new("openssl");
        let made = openssl.args(request.split(' ')).current_dir(setup.path("")).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let read = |name| fs::read(setup.path(name)).unwrap();
    let (certificate, other_key) = (read("cert.pem"), read("other-key.pem"));
    let mismatched = Setup::new(&format!("{DRY_RUN} --tls-cert cert.pem --tls-key key.pem"));
    let mismatched = mismatched.file("cert.pem", &certificate).file("key.pem", other_key);
    assert_has(&mismatched.refusal(), &["cannot use cert.pem with key.pem"]);

    let mut server = setup.start();
    let trusted = [Certificate::from_pem(&certificate).unwrap()];
    server.http = Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap();
    assert!(server.url.starts_with("https://"));
    server.create(&shell_task("private", "true"));
    assert!(server.http.get(format!("http://{}/healthz", server.address())).send().is_err());
    for (options, part) in [
        (&[][..], "--ca-cert"),
        (&["--ca-cert", "other-cert.pem"], "--ca-cert"),
        (&["--ca-cert", "key.pem"], "no certificate"),
        (&["--ca-cert", "cert.pem"], "private"),
    ] {
        let mut command = server.setup.snugfit();
        let said = command.args(["tasks", "--state-dir", "state"]).args(options).output().unwrap();
        assert_eq!(said.status.success(), part == "private", "{said:?}");
        assert_has(&String::from_utf8([said.stdout, said.stderr].concat()).unwrap(), &[part]);
    }
}

#[test]
fn a_body_past_a_limit_is_refused_and_the_server_carries_on() {
    let server = Server::dry_run();
    let post = |path, body: Body| Reply::to(server.request(Method::POST, path).body(body));
    let too_long = (16 << 20) + 1;
    post(TASKS, vec![b' '; too_long].into()).is_refused(413, &["16 MiB"]);
    let unannounced = Body::new(io::repeat(b' ').take(too_long as u64));
    post(TASKS, unannounced).is_refused(413, &["16 MiB"]);
    post("/api/v1/cancel", vec![b' '; (1 << 20) + 1].into()).is_refused(413, &["1 MiB"]);
    post(TASKS, "[".repeat(100_000).into()).is_refused(400, &["16 levels"]);
    post("/api/v1/cancel", "[".repeat(100_000).into()).is_refused(400, &["not as expected"]);
    post(TASKS, format!("[{}0]", "0,".repeat(250_000)).into()).is_refused(400, &["250000"]);
    for length in [66_000, 70_000, 100_000] {
        let padded = server.request(Method::GET, TASKS).header("padding", "x".repeat(length));
        assert_eq!(Reply::to(padded).status, 431);
    }
    let long_name = shell_task(&"x".repeat(4097), "").to_string();
    post(TASKS, long_name.into()).is_refused(400, &["name", "limit of 4 KiB"]);
    assert_eq!(server.get(TASKS).ok(), json!({"tasks": []}));
    post(TASKS, format!("\u{feff}{}\r\n", shell_task("saved on Windows", "")).into()).ok();
}

#[test]
fn each_count_and_length_is_taken_at_its_limit_and_refused_past_it() {
    fn executor(key: &str, value: Value) -> Value {
        let mut executor = json!({"image": "ubuntu", "command": ["true"]});
        executor[key] = value;
        executor
    }
    fn entries(count: usize) -> Value {
        (0..count).map(|index| (format!("k{index}"), "v")).collect()
    }
    fn files(count: usize) -> Value {
        (0..count)
            .map(|index| json!({"path": format!("/{index}"), "url": "s3://bucket/k"}))
            .collect()
    }
    type Make = fn(usize) -> Value;
    let cases: [(_, _, Make); _] = [
        ("executors", 64, |count| vec![executor("image", json!("a")); count].into()),
        ("executors", 50_000, |count| json!([executor("command", json!(vec!["a"; count]))])),
        ("executors", 1000, |count| json!([executor("env", entries(count))])),
        ("inputs", 20_000, files),
        ("inputs", 8 << 20, |size| json!([{"path": "/in", "content": "x".repeat(size)}])),
        ("tags", 256, entries),
        ("name", 4096, |size| "x".repeat(size).into()),
    ];
    let server = Server::dry_run();
    for (key, limit, make) in cases {
        let mut task = shell_task("large", "true");
        task[key] = make(limit);
        server.create(&task);
        task[key] = make(limit + 1);
        server.post(TASKS, &task).is_refused(400, &[key, "limit"]);
    }
}

#[test]
fn the_servers_own_files_are_out_of_reach_even_in_an_allowed_folder() {
    let setup = Setup::new(&format!("{DRY_RUN} --allow-path . --config settings.toml"));
    let server = setup.file("settings.toml", "").start();
    let reading = |name: &str| {
        let mut task = shell_task("nosy", "true");
        task["inputs"] = json!([{"path": "/in", "url": server.setup.path(name)}]);
        server.post(TASKS, &task)
    };
    reading("data/reads").ok();
    reading("state/token").is_refused(400, &["the server's own files"]);
    reading("settings.toml").is_refused(400, &["the server's own files"]);
    reading("data/../state/token").is_refused(400, &[".."]);
}
