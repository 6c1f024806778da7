//! The certificate that a server makes for itself, as OpenSSL's strict checks and snugfit see it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    time::{SystemTime, UNIX_EPOCH},
};

use super::DRY_RUN;
use crate::{
    support::{Server, Setup, assert_has},
    wall_clock::{set_clock, with_a_wall_clock},
};

const DAY: i64 = 86_400;

fn exposed() -> Setup {
    let mut setup = Setup::new(DRY_RUN);
    setup.listen = "0.0.0.0:0".to_owned();
    setup
}

/// Whether a client whose clock is `days` ahead, and that trusts only the file `authority`, accepts
/// the server by this name.
fn is_trusted(server: &Server, authority: &str, name: &str, days: i64) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock").as_secs() as i64;
    let by = if name.parse::<std::net::IpAddr>().is_ok() { "ip" } else { "hostname" };
    let line = format!(
        "s_client -connect {} -CAfile {authority} -no-CApath -no-CAstore -x509_strict \
         -verify_return_error -verify_{by} {name} -attime {}",
        server.address(),
        now + days * DAY
    );
    let mut client = Command::new("openssl");
    client.args(line.split(' ')).current_dir(server.setup.path("")).stdin(Stdio::null());
    client.output().expect("openssl").status.success()
}

#[test]
fn the_authority_lasts_and_commands_on_the_same_machine_find_it() {
    let mut server = exposed().start();
    let file = server.setup.path("state/tls/ca.pem");
    assert_has(&server.log(), &[&format!("clients must trust {}", file.display())]);
    let first = fs::read(&file).unwrap();
    server.setup.listen = "0.0.0.0:0".to_owned();
    server.restart();
    assert_eq!(fs::read(&file).unwrap(), first);
    for (name, expected) in [("127.0.0.1", true), ("localhost", true), ("other.test", false)] {
        assert_eq!(is_trusted(&server, "state/tls/ca.pem", name, 0), expected, "{name}");
    }
    let key = fs::metadata(server.setup.path("state/tls/ca.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);

    let nodes = |folder: &str| {
        let mut nodes = server.setup.snugfit();
        nodes.args(["nodes", "--server", &server.url, "--state-dir", folder]);
        nodes.env("SNUGFIT_TOKEN", &server.token).output().unwrap()
    };
    assert!(nodes("state").status.success());
    let another = exposed().start();
    let refused = nodes(another.setup.path("state").to_str().unwrap());
    assert_has(&String::from_utf8(refused.stderr).unwrap(), &["certificate"]);
}

#[test]
fn both_certificates_are_renewed_while_the_server_runs_and_old_copies_stay_good() {
    let server = with_a_wall_clock(exposed());
    fs::copy(server.setup.path("state/tls/ca.pem"), server.setup.path("first.pem")).unwrap();
    assert!(!is_trusted(&server, "first.pem", "localhost", 100));
    for days in [100, 3000] {
        set_clock(&server, days * DAY);
        assert!(is_trusted(&server, "first.pem", "localhost", days));
    }
    set_clock(&server, 4000 * DAY);
    assert!(!is_trusted(&server, "first.pem", "localhost", 4000));
    assert!(is_trusted(&server, "state/tls/ca.pem", "localhost", 4000));
    set_clock(&server, 0);
    assert!(is_trusted(&server, "first.pem", "localhost", 0));
}

#[test]
fn a_damaged_key_is_never_replaced_unasked() {
    let setup = exposed();
    fs::create_dir_all(setup.path("state/tls")).unwrap();
    let setup = setup.file("state/tls/ca.key", "half a key");
    assert_has(&setup.refusal(), &["tls/ca.key", "restore it, or delete it"]);
    assert_eq!(fs::read(setup.path("state/tls/ca.key")).unwrap(), b"half a key");
}
