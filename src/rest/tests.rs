use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use reqwest::Method;

use super::*;

/// Sends a request to a local server that gives one of `answers` to each connection, and then stops
/// listening. An empty answer is a lost reply.
fn send_to_server(answers: &'static [&'static str]) -> Result<Reply, RestError> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}/secret?sig=secret", listener.local_addr().unwrap());
    let listener = Some(listener).filter(|_| !answers.is_empty());
    thread::spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.as_ref().unwrap().accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            if !answer.is_empty() {
                write!(stream, "HTTP/1.1 {answer}\r\nconnection: close\r\n\r\n").unwrap();
            }
        }
    });
    let request = Request::new(Method::GET, url.parse().unwrap());
    let deadline = Deadline::after(Duration::from_secs(30));
    Client::for_metadata().unwrap().send(&request, deadline, Reply::is_transient)
}

fn outcome(answers: &'static [&'static str]) -> (u16, bool) {
    let reply = send_to_server(answers).unwrap();
    (reply.status.as_u16(), reply.may_have_acted)
}

#[test]
fn a_refusal_says_whether_an_earlier_try_may_have_acted() {
    assert_eq!(outcome(&["429 Slow", "400 Bad"]), (400, false));
    assert_eq!(outcome(&["500 Oops", "400 Bad"]), (400, true));
    assert_eq!(outcome(&["", "400 Bad"]), (400, true));
}

#[test]
fn tries_are_bounded() {
    assert_eq!(outcome(&["429 A", "429 B", "429 C", "429 D", "200 OK"]), (429, false));
}

#[test]
fn a_wait_past_the_deadline_is_left_to_the_caller() {
    assert_eq!(outcome(&["429 Slow\r\nretry-after: 60", "200 OK"]), (429, false));
}

#[test]
fn redirects_are_not_followed() {
    assert_eq!(outcome(&["307 Moved\r\nlocation: /elsewhere", "200 OK"]), (307, false));
}

#[test]
fn errors_say_whether_anything_was_sent_and_hold_no_secret() {
    let (unsent, lost) = (send_to_server(&[]).err().unwrap(), send_to_server(&[""]).err().unwrap());
    assert!(matches!((&unsent, &lost), (RestError::Unreachable(_), RestError::Unanswered(_))));
    assert!(!format!("{unsent} {lost}").contains("secret"), "{unsent} {lost}");
}

#[test]
fn waiting_ends_at_the_deadline() {
    let deadline = Deadline::after(Duration::from_millis(1));
    assert_eq!(deadline.poll(|| Ok::<Option<()>, ()>(None)), Ok(None));
    assert_eq!(deadline.block_on(std::future::pending::<()>()), None);
}
