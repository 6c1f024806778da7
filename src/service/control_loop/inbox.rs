//! The channel by which other threads reach the loop.

use std::{
    sync::{
        Arc, mpsc,
        mpsc::{Receiver, Sender},
    },
    time::Duration,
};

use crate::{engine::FactCallback, model::Fact};

pub(super) enum Message {
    Fact(Fact),
    Notice(String),
    Interrupt,
    Receipt(Sender<()>),
}

/// The loop's end of the channel. It is made before the loop, so that no early message is lost.
pub(crate) struct Inbox {
    sender: FactSender,
    receiver: Receiver<Message>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender: FactSender(sender), receiver }
    }

    pub(crate) fn sender(&self) -> FactSender {
        self.sender.clone()
    }

    /// Sleeps until there is a message or the time is up, and then yields all that have come.
    pub(super) fn receive(&self, timeout: Duration) -> impl Iterator<Item = Message> {
        self.receiver.recv_timeout(timeout).into_iter().chain(self.receiver.try_iter())
    }
}

/// Wakes the loop from any thread. A message that is sent after the loop has ended is dropped.
#[derive(Clone)]
pub(crate) struct FactSender(Sender<Message>);

impl FactSender {
    pub(crate) fn send(&self, fact: Fact) {
        self.send_message(Message::Fact(fact));
    }

    /// The callback by which engines and agents send their facts.
    pub(crate) fn reporter(&self) -> FactCallback {
        let sender = self.clone();
        Arc::new(move |fact| sender.send(fact))
    }

    /// Asks the loop to end. Its mode decides how, and what a second interrupt does.
    pub(crate) fn interrupt(&self) {
        self.send_message(Message::Interrupt);
    }

    /// The receipt arrives once the step's answer to every earlier fact is recorded. The receiver is
    /// disconnected instead if recording fails or the loop has ended.
    pub(crate) fn request_receipt(&self) -> Receiver<()> {
        let (sender, receiver) = mpsc::channel();
        self.send_message(Message::Receipt(sender));
        receiver
    }

    pub(super) fn notice(&self, message: String) {
        self.send_message(Message::Notice(message));
    }

    fn send_message(&self, message: Message) {
        let _ = self.0.send(message);
    }
}
