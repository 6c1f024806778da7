//! Following this user's jobs, as seldom as will do.

use std::{
    collections::BTreeMap,
    io,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{
    ending,
    folder::{Claimant, SharedFolder},
    limits,
    settings::FixedNodeSettings,
    submit,
};
use crate::{
    engine::{
        EngineError,
        cluster::{ActiveJob, Driver, JobTable, Pause, Stop},
        retry::STOP_TIMEOUT,
        slurm::{
            commands::Commands,
            names::Names,
            rows::{JobRow, Phase},
        },
    },
    host::{Locked, folder},
    model::{Attempt, Outcome},
    protocol::{AttemptLog, Job},
    units::Arch,
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pause is this part of the time since any job was submitted, started or ended.
const QUIET_DIVISOR: u32 = 10;
/// The pause is at least this many times as long as `squeue` took, to spare a busy controller.
const PAUSE_FACTOR: u32 = 4;
const LIMITS_INTERVAL: Duration = Duration::from_mins(5);
/// How long a network filesystem may take to show what a job wrote before it ended.
const FILE_DELAY: Duration = Duration::from_mins(1);

pub(crate) struct SlurmDriver {
    settings: FixedNodeSettings,
    has_cloud: bool,
    commands: Commands,
    names: Names,
    folder: SharedFolder,
    /// This is locked for the whole of a poll.
    state: Mutex<State>,
}

struct State {
    changed_at: Instant,
    limits_due_at: Instant,
    has_limits: bool,
    last_failure: Option<String>,
    /// When each job that is being stopped was first canceled.
    canceled_at: BTreeMap<Attempt, Instant>,
    /// Since when each of these jobs has been over with no record of its exit.
    unrecorded_since: BTreeMap<Attempt, Instant>,
    /// The attempts that have ended, and whose folders are still to be removed. There is no list
    /// until an earlier server's folders have been added.
    leftovers: Option<Vec<Attempt>>,
}

/// What one poll has yet to do, or has found.
#[derive(Default)]
struct Round {
    to_cancel: Vec<String>,
    /// The attempts that end once `to_cancel` has been canceled.
    taken_back: Vec<(Attempt, Outcome)>,
    /// Why Slurm takes no more jobs for now.
    refusal: Option<String>,
}

impl SlurmDriver {
    pub(crate) fn open(
        settings: FixedNodeSettings,
        store_id: &str,
        has_cloud: bool,
    ) -> Result<Self, EngineError> {
        let shared_dir = settings.shared_dir.as_deref().ok_or(io::ErrorKind::NotFound.into());
        let folder = shared_dir.and_then(|parent| SharedFolder::open(parent, store_id));
        let folder = folder.map_err(|error| {
            EngineError(format!("engine.slurm.shared_dir cannot be used: {error}"))
        })?;
        let state = State {
            changed_at: Instant::now(),
            limits_due_at: Instant::now(),
            has_limits: false,
            last_failure: None,
            canceled_at: BTreeMap::new(),
            unrecorded_since: BTreeMap::new(),
            leftovers: None,
        };
        let names = Names::new(store_id, rustix::process::geteuid().as_raw());
        Ok(Self {
            settings,
            has_cloud,
            commands: Commands::default(),
            names,
            folder,
            state: Mutex::new(state),
        })
    }

    /// Limits that are known stand while Slurm does not answer.
    fn read_limits(&self, jobs: &JobTable, state: &mut State) {
        let limits = match limits::read(&self.commands, &self.settings, self.has_cloud) {
            Err(_) if state.has_limits => return state.limits_due_at += LONGEST_PAUSE,
            read => read.unwrap_or_else(|error| Err(error.to_string())),
        };
        state.has_limits = limits.is_ok();
        let interval = if state.has_limits { LIMITS_INTERVAL } else { LONGEST_PAUSE };
        state.limits_due_at = Instant::now() + interval;
        if let Err(fault) = &limits {
            state.warn(format!("the cluster cannot be used: {fault}"));
        }
        jobs.report_limits(limits);
    }

    fn follow_all(
        &self,
        active: &[ActiveJob],
        rows: &[JobRow],
        jobs: &JobTable,
        state: &mut State,
    ) {
        let mut by_name = BTreeMap::<&str, Vec<&JobRow>>::new();
        for row in rows.iter().filter(|row| self.names.is_own_job(row)) {
            by_name.entry(&row.name).or_default().push(row);
        }
        let mut round = Round::default();
        for job in active {
            let attempt = job.wanted.attempt;
            let rows = by_name.get(&*self.names.job(attempt)).map_or(&[][..], Vec::as_slice);
            if let Err(error) = self.follow(job, rows, jobs, state, &mut round) {
                let fault = format!("the shared folder fails: {error}");
                jobs.mark_pending(attempt, &fault);
                state.warn(fault);
            }
        }
        match self.commands.cancel_all(&round.to_cancel) {
            Ok(()) => round.taken_back.into_iter().for_each(|(attempt, outcome)| {
                state.end(jobs, attempt, outcome, AttemptLog::default());
            }),
            Err(error) => {
                // The time that a job has to stop counts only from a cancel that Slurm has heard.
                state.canceled_at.clear();
                state.warn(error.to_string());
            }
        }
    }

    /// An attempt has several `rows` if the reply to a submission was lost.
    fn follow(
        &self,
        job: &ActiveJob,
        rows: &[&JobRow],
        jobs: &JobTable,
        state: &mut State,
        round: &mut Round,
    ) -> io::Result<()> {
        let attempt = job.wanted.attempt;
        let live: Vec<_> = rows.iter().filter(|row| row.phase() != Phase::Over).collect();
        let Some(first) = live.first() else { return self.conclude(job, rows, jobs, state, round) };
        jobs.mark_submitted(attempt);
        let is_placed = live.iter().any(|row| row.phase() == Phase::Placed);
        // A job that was taken back can get a node before it is canceled, and then does nothing.
        let is_taken_back = job.stop.is_some()
            && if is_placed {
                self.folder.is_taken_back(attempt)
            } else {
                // A cancel must reach Slurm even while the folder cannot be written.
                let is_final = job.stop == Some(Stop::Always);
                self.folder.take_back(attempt).or_else(|it| is_final.then_some(false).ok_or(it))?
            };
        if is_taken_back {
            round.to_cancel.extend(live.iter().map(|row| row.id.clone()));
            round.taken_back.push((attempt, Outcome::Canceled));
        } else if job.stop == Some(Stop::Always) {
            round.to_cancel.extend(live.iter().map(|row| row.id.clone()));
            state.changed_at = Instant::now();
            if state.canceled_at.entry(attempt).or_insert_with(Instant::now).elapsed()
                > STOP_TIMEOUT
            {
                state.end(jobs, attempt, Outcome::Canceled, self.live_log(attempt));
            }
        } else if !is_placed && ending::is_never_allowed(first) && self.folder.take_back(attempt)? {
            round.to_cancel.extend(live.iter().map(|row| row.id.clone()));
            let reason =
                format!("Slurm would never start its job, for the reason {}", first.reason);
            round.taken_back.push((attempt, Outcome::NotStarted(reason)));
        } else if !is_placed {
            jobs.mark_pending(
                attempt,
                &match first.reason.as_str() {
                    "None" => "Slurm has given no reason yet".to_owned(),
                    reason => format!("Slurm's reason is {reason}"),
                },
            );
        } else if !jobs.is_running(attempt) {
            jobs.mark_started(attempt);
            state.changed_at = Instant::now();
        }
        Ok(())
    }

    /// Deals with an attempt that has no live job: one that is over, or has yet to be submitted.
    fn conclude(
        &self,
        job: &ActiveJob,
        rows: &[&JobRow],
        jobs: &JobTable,
        state: &mut State,
        round: &mut Round,
    ) -> io::Result<()> {
        let (attempt, records) = (job.wanted.attempt, self.folder.read(job.wanted.attempt)?);
        let is_new = rows.is_empty() && !records.is_submitted && records.claimant.is_none();
        if let Some(work) = job.work.as_ref().filter(|_| is_new && job.stop.is_none()) {
            return self.submit(job, work, jobs, state, round);
        }
        // A submission that timed out may yet turn into a job.
        if job.stop.is_some() && records.claimant.is_none() {
            match self.folder.take_back(attempt) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                // A job could not claim the attempt in such a folder either.
                Err(_) if job.stop == Some(Stop::Always) => {}
                Err(error) => return Err(error),
            }
        }
        let ran_as = |row: &&JobRow| matches!(&records.claimant, Some(Claimant::Job { id, .. }) if *id == row.id);
        let row = rows.iter().copied().find(ran_as).or(rows.last().copied());
        let has_started = matches!(records.claimant, Some(Claimant::Job { .. }));
        let should_have_exit = match row.map(|row| row.state.as_str()) {
            Some("COMPLETED") => records.claimant != Some(Claimant::Server),
            Some("FAILED") => has_started && records.errors.is_empty(),
            _ => false,
        };
        if should_have_exit && records.exit.is_none() {
            let since = state.unrecorded_since.entry(attempt).or_insert_with(Instant::now);
            if since.elapsed() < FILE_DELAY {
                return Ok(());
            }
        }
        if has_started {
            jobs.mark_started(attempt);
        }
        let is_canceled = job.stop == Some(Stop::Always) || (job.stop.is_some() && !has_started);
        let outcome = ending::outcome_of(row, &records, is_canceled);
        state.end(jobs, attempt, outcome, ending::log_of(row, records));
        Ok(())
    }

    fn submit(
        &self,
        ActiveJob { wanted, .. }: &ActiveJob,
        work: &Job,
        jobs: &JobTable,
        state: &mut State,
        round: &mut Round,
    ) -> io::Result<()> {
        let attempt = wanted.attempt;
        if let Some(refusal) = &round.refusal {
            jobs.mark_pending(attempt, refusal);
            return Ok(());
        }
        let own_arch = std::env::consts::ARCH.parse::<Arch>().ok();
        if let Some(arch) = wanted.request.arch.filter(|&arch| Some(arch) != own_arch) {
            let reason = format!("it needs {arch}, and jobs run the server's own build of snugfit");
            state.end(jobs, attempt, Outcome::NotStarted(reason), AttemptLog::default());
            return Ok(());
        }
        let (program, own) = (self.folder.program()?, self.folder.of(attempt));
        self.folder.prepare(attempt, work)?;
        let options = submit::options(wanted, &self.names.job(attempt), own.path(), &self.settings);
        match self.commands.sbatch(&options, &submit::script(&program, own.path(), &self.settings)?)
        {
            Ok(()) => {
                jobs.mark_submitted(attempt);
                state.changed_at = Instant::now();
                return self.folder.mark_submitted(attempt);
            }
            Err(error) if submit::is_final_refusal(&error) => {
                state.end(
                    jobs,
                    attempt,
                    Outcome::NotStarted(error.to_string()),
                    Default::default(),
                );
            }
            Err(error) => jobs.mark_pending(attempt, round.refusal.insert(error.to_string())),
        }
        Ok(())
    }

    /// A folder that cannot be removed yet, as while its job still has a file open, is tried again.
    fn remove_leftovers(&self, jobs: &JobTable, state: &mut State) {
        let leftovers = state.leftovers.get_or_insert_with(|| self.folder.attempts());
        leftovers.retain(|&it| !jobs.is_forgotten(it) || self.folder.of(it).remove().is_err());
    }
}

impl State {
    fn end(&mut self, jobs: &JobTable, attempt: Attempt, outcome: Outcome, log: AttemptLog) {
        jobs.end(attempt, outcome, log);
        self.changed_at = Instant::now();
        self.canceled_at.remove(&attempt);
        self.unrecorded_since.remove(&attempt);
        self.leftovers.iter_mut().for_each(|leftovers| leftovers.push(attempt));
    }

    fn warn(&mut self, failure: String) {
        if self.last_failure.as_ref() != Some(&failure) {
            tracing::warn!("{failure}; `snugfit doctor` checks the set-up");
            self.last_failure = Some(failure);
        }
    }
}

impl Driver for SlurmDriver {
    fn poll(&self, jobs: &JobTable) -> Pause {
        let state = &mut *self.state.locked();
        if state.limits_due_at <= Instant::now() {
            self.read_limits(jobs, state);
        }
        self.remove_leftovers(jobs, state);
        // The table is read first, so that the rows show every job that it says was submitted.
        let (active, began) = (jobs.active(), Instant::now());
        if active.is_empty() {
            return Pause { least: Duration::ZERO, most: LONGEST_PAUSE };
        }
        let rows = self.commands.jobs_of(self.names.user);
        let least = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        match rows {
            Ok(rows) => self.follow_all(&active, &rows, jobs, state),
            Err(error) => {
                let fault = error.to_string();
                active.iter().for_each(|job| jobs.mark_pending(job.wanted.attempt, &fault));
                state.warn(fault);
            }
        }
        Pause {
            least,
            most: (state.changed_at.elapsed() / QUIET_DIVISOR).clamp(least, LONGEST_PAUSE),
        }
    }

    fn live_log(&self, attempt: Attempt) -> AttemptLog {
        ending::log_of(None, self.folder.read(attempt).unwrap_or_default())
    }

    fn clean_up(&self, jobs: &JobTable) {
        self.remove_leftovers(jobs, &mut self.state.locked());
        if jobs.is_empty()
            && let Err(error) = folder::remove(self.folder.path())
        {
            tracing::warn!("cannot clean up the shared folder: {error}");
        }
    }
}
