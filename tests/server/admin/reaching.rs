//! How a command finds its server and proves who it is.

use rustix::process::Signal;

use super::{Outcome, run};
use crate::support::Server;

#[test]
fn the_environment_names_a_server_and_its_token() {
    let mut server = Server::dry_run();
    let nodes = |server: &Server, token: &str| {
        let mut command = server.setup.snugfit();
        command.arg("nodes").env("XDG_STATE_HOME", server.setup.path("data"));
        Outcome::by(command.env("SNUGFIT_SERVER", &server.url).env("SNUGFIT_TOKEN", token))
    };
    nodes(&server, &server.token).prints(&["no nodes"]);
    nodes(&server, "guess").is_refused(&["does not accept the token", "SNUGFIT_TOKEN"]);
    nodes(&server, "").is_refused(&["wants a token"]);
    server.end(Signal::TERM);
    run(&server, "nodes").is_refused(&["no server is running in state", "snugfit serve"]);
}
