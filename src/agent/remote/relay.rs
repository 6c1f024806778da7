//! Carrying orders from the server to the node's daemon, and its answers and news back.
//!
//! Nothing here can stop the daemon from watching and holding: it never waits for the network.

use std::{
    collections::BTreeSet,
    fs, io,
    path::Path,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use super::{
    Worker,
    orphan::Contact,
    outbox::Outbox,
    server::{Address, CallError, Outage, Server},
};
use crate::{
    host::{Locked, at},
    model::{CloudError, Space},
    protocol::{
        AgentCommand, node,
        node::{CommandEnvelope, Join, Message, Poll, PollResponse, Takeover, token},
    },
};

/// The shortest notice that a cloud gives is 30 s.
const SPOT_ROUND: Duration = Duration::from_secs(2);

/// A node's end of its link.
#[derive(Default)]
pub(super) struct Relay {
    desk: Mutex<Desk>,
    changed: Condvar,
}

#[derive(Default)]
struct Desk {
    outbox: Outbox,
    taken: BTreeSet<u64>,
}

/// Has `token` accepted in exchange for `join_token`, however long that takes.
pub(super) fn join(address: &Address, join_token: &str, token: &str) -> io::Result<()> {
    let server = Server::new(address, join_token).map_err(io::Error::other)?;
    let mut outage = Outage::none("join");
    while let Err(error) = server.call(node::JOIN, &Join { token_hash: token::hash(token) }) {
        outage.sit_out(&error);
    }
    Ok(())
}

/// Has the pod's token in `file` accepted in exchange for the node's, however long that takes.
pub(super) fn relieve(address: &Address, file: &Path) -> io::Result<Takeover> {
    let mut outage = Outage::none("take the node over");
    loop {
        // The kubelet renews it.
        let token = fs::read_to_string(file).map_err(at(file))?;
        let server = Server::new(address, token.trim()).map_err(io::Error::other)?;
        match server.call(node::TAKEOVER, &()) {
            Ok(reply) => return Ok(serde_json::from_slice(&reply)?),
            Err(error) => outage.sit_out(&error),
        }
    }
}

impl Relay {
    pub(super) fn tell(&self, message: Message) {
        self.desk.locked().outbox.push(message);
        self.changed.notify_all();
    }

    /// Returns only if it cannot begin.
    pub(super) fn run(
        self: &Arc<Self>,
        address: &Address,
        token: &str,
        worker: &Arc<Worker>,
        contact: &Contact,
    ) -> io::Result<()> {
        let server = Server::new(address, token).map_err(io::Error::other)?;
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || self.send_messages(&server))?;
            self.take_commands(&server, worker, contact)
        })
    }

    /// Returns once it has passed on the cloud's notice.
    pub(super) fn await_spot_notice(&self, is_interrupted: impl Fn() -> Result<bool, CloudError>) {
        let mut outage = Outage::none("look for a spot notice");
        loop {
            match is_interrupted() {
                Ok(true) => {
                    tracing::warn!("the cloud is taking this node back");
                    return self.tell(Message::Interrupted);
                }
                Ok(false) => {
                    outage.end();
                    thread::sleep(SPOT_ROUND);
                }
                Err(error) => outage.sit_out(&error),
            }
        }
    }

    fn take_commands(
        self: &Arc<Self>,
        server: &Server,
        worker: &Arc<Worker>,
        contact: &Contact,
    ) -> ! {
        let mut outage = Outage::none("fetch orders");
        let mut settings_version = None;
        loop {
            let poll = Poll {
                taken: self.desk.locked().taken.iter().copied().collect(),
                settings_version,
            };
            let delivery = server.call(node::COMMANDS, &poll).and_then(|body| {
                let unreadable = |error| CallError::Failed(format!("what is no delivery: {error}"));
                serde_json::from_slice::<PollResponse>(&body).map_err(unreadable)
            });
            contact.set(delivery.is_ok());
            let Ok(delivery) = delivery.inspect_err(|error| outage.sit_out(error)) else {
                continue;
            };
            outage.end();
            if settings_version.replace(delivery.settings_version) != settings_version {
                worker.set_growth(delivery.growth);
                self.desk.locked().outbox.repeat_standing();
                self.changed.notify_all();
            }
            delivery.envelopes.into_iter().for_each(|envelope| self.begin(envelope, worker));
        }
    }

    fn begin(self: &Arc<Self>, envelope: CommandEnvelope, worker: &Arc<Worker>) {
        let (id, relay, worker) = (envelope.id, Arc::clone(self), Arc::clone(worker));
        self.desk.locked().taken.insert(id);
        let started = thread::Builder::new().spawn(move || {
            let command = envelope.command.clone();
            let result = worker.carry_out(envelope);
            if let AgentCommand::RemoveScratch(scratch) = command {
                relay.desk.locked().outbox.forget(Space::Scratch(scratch));
            }
            relay.tell(Message::Reply { id, result });
        });
        if let Err(error) = started {
            self.tell(Message::Reply { id, result: Err(error.into()) });
        }
    }

    fn send_messages(&self, server: &Server) {
        let mut outage = Outage::none("report");
        loop {
            let batch = self.next_batch();
            match server.call(node::MESSAGES, &batch) {
                Ok(_) => outage.end(),
                // It must not stand in the way of all that follows.
                Err(error @ CallError::Rejected(_)) => outage.sit_out(&error),
                Err(error) => {
                    outage.sit_out(&error);
                    self.desk.locked().outbox.put_back(batch);
                    continue;
                }
            }
            for message in batch {
                if let Message::Reply { id, .. } = message {
                    self.desk.locked().taken.remove(&id);
                }
            }
        }
    }

    fn next_batch(&self) -> Vec<Message> {
        let woken = self.changed.wait_while(self.desk.locked(), |desk| desk.outbox.is_empty());
        woken.unwrap_or_else(PoisonError::into_inner).outbox.take_batch()
    }
}
