//! `snugfit doctor --live`: one real task that outgrows its scratch, from its node's launch to the
//! clean-up.

mod evidence;
mod own_run;
mod through_server;

pub(super) use own_run::in_own_run;
pub(super) use through_server::through_server;

use std::time::Duration;

use crate::{cli::run::USUAL_IMAGE, units::Bytes};

/// The trial is given up after this long, so that nodes that never join cannot run up a bill.
const TIME_LIMIT: Duration = Duration::from_mins(25);
const MEMORY: Bytes = Bytes::mib(512);
const DISK: Bytes = Bytes::gib(1);
const FILE: Bytes = Bytes::mib(64);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A live trial")]
pub(super) struct LiveOptions {
    /// Also buy one small node, run a task that outgrows its disk, and see the node go. With no
    /// cloud in the settings, this goes through the server that the other commands find
    #[arg(long)]
    pub live: bool,

    /// Agree to the trial's price without being asked
    #[arg(long, short, requires = "live")]
    pub yes: bool,

    /// How much the task writes. The default outgrows every cloud's smallest scratch
    #[arg(long, value_name = "SIZE", default_value = "8GiB", requires = "live")]
    write: Bytes,

    /// The task's image, which needs sh, dd and cmp
    #[arg(long, value_name = "NAME", default_value = USUAL_IMAGE, requires = "live")]
    image: String,
}

impl LiveOptions {
    fn files(&self) -> u64 {
        self.write.get().div_ceil(FILE.get()).max(1)
    }

    fn written(&self) -> Bytes {
        FILE * self.files()
    }

    /// Unlike `cp` and `cat`, `dd` never shares blocks between the copies.
    fn command(&self) -> Vec<String> {
        let (files, mib) = (self.files(), FILE.get() >> 20);
        let script = format!(
            "cd /tmp; dd if=/dev/urandom of=1 bs=1M count={mib} status=none
             for n in $(seq 2 {files}); do dd if=1 of=$n bs=1M conv=fsync status=none; done
             for n in $(seq 2 {files}); do cmp 1 $n; done"
        );
        ["sh".to_owned(), "-ec".to_owned(), script].into()
    }
}
