//! What standard error shows while tasks run: a bar on a terminal, and plain lines elsewhere.

use std::{
    collections::BTreeSet,
    io,
    io::{BufRead, BufReader, IsTerminal, PipeReader, Read, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{mpsc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    cli::output,
    engine::local::Streams,
    model::{Event, EventKind, Totals},
    protocol::JobReport,
    report::printable_lines,
    service::{RunObserver, TaskList},
    units::Elapsed,
};

const BAR: &str = "{elapsed:>4} [{bar:15}] {pos}/{len} {wide_msg}";
const REDRAW_EVERY: Duration = Duration::from_millis(500);
/// The least time between plain lines of progress, so that logs stay short.
const LINE_EVERY: Duration = Duration::from_secs(5);
/// Output without line ends is passed on in pieces of this many bytes.
const LONGEST_LINE: u64 = 1 << 16;
/// A process that could not be killed may keep the tasks' output open for good.
const RELAY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Progress<'a> {
    tasks: &'a TaskList,
    style: Style,
    is_json: bool,
    shows_nodes: bool,
    notes_shown: BTreeSet<String>,
    start: Instant,
    events: Vec<Event>,
}

enum Style {
    /// A lone command has the terminal to itself.
    EventsOnly,
    Lines {
        last: Option<(Instant, Totals)>,
    },
    /// Tasks' output passes through a relay, which keeps it off the bar and disconnects at the end.
    Bar {
        bar: ProgressBar,
        relay: Receiver<()>,
    },
}

impl<'a> Progress<'a> {
    /// Also gives the streams that tasks must have to go with it.
    pub(super) fn new(
        tasks: &'a TaskList,
        is_command: bool,
        is_json: bool,
    ) -> io::Result<(Self, Streams)> {
        let stderr = || io::stderr().as_fd().try_clone_to_owned();
        let output = is_json.then(stderr).transpose()?;
        let mut streams = Streams { has_input: is_command, output, errors: None };
        let bar = ProgressBar::new(tasks.len() as u64);
        let style = if is_command {
            Style::EventsOnly
        } else if bar.is_hidden() {
            Style::Lines { last: None }
        } else {
            let (reader, writer) = io::pipe()?;
            if is_json || io::stdout().is_terminal() {
                streams.output = Some(writer.try_clone()?.into());
            }
            streams.errors = Some(OwnedFd::from(writer));
            let look = ProgressStyle::with_template(BAR).map_err(io::Error::other)?;
            bar.set_style(look.progress_chars("=> "));
            bar.enable_steady_tick(REDRAW_EVERY);
            Style::Bar { relay: relay(reader, bar.clone())?, bar }
        };
        let (shows_nodes, notes_shown, events) = Default::default();
        let start = Instant::now();
        Ok((Self { tasks, style, is_json, shows_nodes, notes_shown, start, events }, streams))
    }

    /// Also shows routine events of nodes, for nodes that take minutes to boot and cost money.
    pub(super) fn show_nodes(&mut self) {
        self.shows_nodes = true;
    }

    /// Call this once the streams are closed. Returns every event of the run.
    pub(super) fn finish(self) -> Vec<Event> {
        if let Style::Bar { bar, relay } = self.style {
            // The relay has either ended or timed out, and neither is an error.
            let _ = relay.recv_timeout(RELAY_TIMEOUT);
            bar.finish_and_clear();
        }
        self.events
    }

    /// The text to show for an event. A message that the summary repeats is shortened or left out.
    fn text_to_show<'e>(&self, event: &'e Event) -> Option<&'e str> {
        let is_in_summary = matches!(event.kind, EventKind::TaskUnfit | EventKind::TaskFailed);
        match self.style {
            _ if event.kind.is_routine() && !self.shows_nodes => None,
            _ if self.is_json || !is_in_summary => Some(&event.message),
            Style::EventsOnly => None,
            Style::Lines { .. } | Style::Bar { .. } => event.message.lines().next(),
        }
    }

    fn above_bar(&self, write: impl FnOnce()) {
        match &self.style {
            Style::Bar { bar, .. } => bar.suspend(write),
            Style::EventsOnly | Style::Lines { .. } => write(),
        }
    }

    fn print_line(&self, at: Duration, text: &str) {
        let line = format!("[{:>6}] {}\n", Elapsed(at), printable_lines(text));
        self.above_bar(|| write_to_stderr(line.as_bytes()));
    }
}

impl RunObserver for Progress<'_> {
    fn event(&mut self, event: Event) {
        if let Some(message) = self.text_to_show(&event) {
            let task = event.task.map(|task| format!("{}: ", self.tasks.name(task)));
            self.print_line(event.at, &format!("{}{}", task.unwrap_or_default(), message));
        }
        self.events.push(event);
    }

    fn progress(&mut self, totals: Totals) {
        let Totals { running, waiting, ended, nodes, .. } = totals;
        let plural = if nodes == 1 { "" } else { "s" };
        let text = || format!("ended, {running} running, {waiting} waiting, {nodes} node{plural}");
        match &mut self.style {
            Style::EventsOnly => {}
            Style::Bar { bar, .. } => {
                bar.set_position(ended as u64);
                bar.set_message(text());
            }
            Style::Lines { last } => {
                let is_due =
                    |(at, shown): (Instant, _)| shown != totals && at.elapsed() >= LINE_EVERY;
                if running > 0 && last.is_none_or(is_due) {
                    *last = Some((Instant::now(), totals));
                    self.print_line(
                        self.start.elapsed(),
                        &format!("{ended}/{} {}", self.tasks.len(), text()),
                    );
                }
            }
        }
    }

    fn output(&mut self, report: JobReport) {
        for note in report.notes {
            if self.notes_shown.insert(note.clone()) {
                self.notice(&note);
            }
        }
        for executor in report.executors {
            self.above_bar(|| {
                if self.is_json {
                    write_to_stderr(executor.stdout.as_bytes());
                } else {
                    // Printing the summary will report a standard output that is broken.
                    let _ = output::print(|out| out.write_all(executor.stdout.as_bytes()));
                }
                write_to_stderr(executor.stderr.as_bytes());
            });
        }
    }

    fn notice(&mut self, message: &str) {
        self.above_bar(|| output::notice(message));
    }
}

fn relay(reader: PipeReader, bar: ProgressBar) -> io::Result<Receiver<()>> {
    let (alive, done) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut reader = BufReader::with_capacity(LONGEST_LINE as usize, reader);
        let mut lines = Vec::new();
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut lines).is_ok_and(|n| n > 0)
        {
            // The bar is redrawn after each write, so lines that came together go out together.
            if !reader.buffer().contains(&b'\n') {
                if !lines.ends_with(b"\n") {
                    lines.push(b'\n');
                }
                bar.suspend(|| write_to_stderr(&lines));
                lines.clear();
            }
        }
        drop(alive);
    })?;
    Ok(done)
}

fn write_to_stderr(bytes: &[u8]) {
    // A closed standard error cannot be reported anywhere.
    let _ = io::stderr().write_all(bytes);
}
