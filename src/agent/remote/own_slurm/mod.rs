//! Making a stock machine a node of snugfit's own Slurm. The boot script calls each step.

mod packages;
mod user;

use std::{fs, io, path::Path};

use super::{
    Address, TOKEN,
    server::{Backoff, CallError, Server},
};
use crate::{
    host::{at, gpus, tool, write_atomically, write_private},
    protocol::{
        node,
        slurm::{DEFAULT_CONF, Membership, NODE_MUNGE_SOCKET, Release, SLURMD},
    },
};

const CGROUP_CONF: &str = "ConstrainRAMSpace=yes\nConstrainSwapSpace=no\n";
/// `slurmd` logs an error if this is missing.
const SPOOL: &str = "/var/spool/slurmd";
/// This folder exists on a machine that systemd has booted.
const SYSTEMD: &str = "/run/systemd/system";

pub(crate) struct BootingNode<'a> {
    pub server: Address,
    /// The agent's folder, which has the node's tokens and does not outlast a reboot.
    pub state: &'a Path,
}

impl BootingNode<'_> {
    /// Installs the packages of those `programs` that the image lacks. `a|b` is met by either.
    pub(crate) fn install(&self, programs: &[String]) -> io::Result<()> {
        // Until it is spent, the join token in the user data could be exchanged for the key.
        super::join(&self.server, self.state)?;
        if Path::new(SYSTEMD).exists() {
            // The packages' own services would start with another key and configuration.
            tool::run("systemctl", &[&"mask", &"--now", &"slurmd.service", &"munge.service"])?;
        }
        packages::install(programs)
    }

    /// Fetches the cluster's configuration and key with the node's token, and starts `slurmd`.
    pub(crate) fn join(&self, gpus: usize) -> io::Result<()> {
        let Membership { conf, key, release, user } = self.fetch()?;
        let version = tool::run("slurmd", &[&"-V"])?;
        if Release::in_version(&version) != Some(release) {
            return Err(io::Error::other(format!(
                "the image has {version}, and the server {release}; use an image of the server's \
                 distribution"
            )));
        }
        user::add(&user)?;
        let folder = Path::new(DEFAULT_CONF).with_file_name("");
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        write_atomically(Path::new(DEFAULT_CONF), conf.as_bytes())?;
        write_atomically(&folder.join("cgroup.conf"), CGROUP_CONF.as_bytes())?;
        write_atomically(&folder.join("gres.conf"), gres_conf(gpus)?.as_bytes())?;
        fs::create_dir_all(SPOOL).map_err(at(Path::new(SPOOL)))?;
        self.start_munged(&key)?;
        tool::run(SLURMD, &[]).map(drop)
    }

    /// Tells the server why a step failed, since nobody reads the console of a node that is deleted.
    pub(crate) fn report(&self, error: &io::Error) {
        let server = self.token().ok().and_then(|token| Server::new(&self.server, &token).ok());
        let text = error.to_string();
        let line = &text[..text.floor_char_boundary(node::LONGEST_TEXT)];
        // The boot script reports the step's name too, so this may be lost.
        let _ = server.map(|it| it.send(node::FAILURE, "text/plain", line.into()));
    }

    fn token(&self) -> io::Result<String> {
        let file = self.state.join(TOKEN);
        fs::read_to_string(&file).map_err(at(&file))
    }

    /// Waits out a restart of the server. The boot deadline ends a node that waits too long.
    fn fetch(&self) -> io::Result<Membership> {
        let server = Server::new(&self.server, &self.token()?).map_err(io::Error::other)?;
        let mut backoff = Backoff::new("fetch Slurm's key");
        loop {
            match server.call(node::SLURM, &()) {
                Ok(reply) => return Ok(serde_json::from_slice(&reply)?),
                Err(error @ CallError::Rejected(_)) => return Err(io::Error::other(error)),
                Err(error) => backoff.wait_after(&error),
            }
        }
    }

    /// The key is kept in memory, so no disk or snapshot of the node holds it.
    fn start_munged(&self, key: &[u8]) -> io::Result<()> {
        let (socket, key_file) = (Path::new(NODE_MUNGE_SOCKET), self.state.join("munge.key"));
        let folder = socket.with_file_name("");
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        write_private(&key_file, key)?;
        let file = |kind| self.state.join(format!("munge.{kind}"));
        let options =
            ["key", "pid", "seed", "log"].map(|it| format!("--{it}-file={}", file(it).display()));
        let munged = tool::find("munged")?.display().to_string();
        let unit = ["systemd-run", "--quiet", "--unit=snugfit-munge", "--service-type=forking"];
        let care = ["--property=Restart=always", "--property=OOMScoreAdjust=-900"];
        let mut words = match Path::new(SYSTEMD).exists() {
            true => [&unit[..], &care].concat(),
            false => Vec::new(),
        };
        words.extend([&munged, "--socket", NODE_MUNGE_SOCKET]);
        words.extend(options.iter().map(String::as_str));
        tool::run_briefly(&words).map(drop)
    }
}

fn gres_conf(wanted: usize) -> io::Result<String> {
    if wanted == 0 {
        return Ok(String::new());
    }
    // The driver makes its device files when it is first used.
    let _ = tool::run_briefly(&["nvidia-smi", "--list-gpus"]);
    let mut files = gpus::device_files();
    files.retain(|file| gpus::minor_of(file).is_some());
    files.sort_by_key(|file| gpus::minor_of(file));
    if files.len() < wanted {
        return Err(io::Error::other(format!(
            "the node's type has {wanted} GPUs, and its image shows {}; stock images have no GPU \
             driver, so set an image that has one, or install it in node.setup_script",
            files.len()
        )));
    }
    Ok(files[..wanted].iter().map(|file| format!("Name=gpu File={}\n", file.display())).collect())
}
