//! Giving the server's user an account on a node, since TES tasks are that user's jobs.

use std::{fs, fs::File, io, io::Write, os::unix::fs::chown, path::Path};

use crate::{
    host::{at, tool},
    protocol::slurm::User,
};

const NAME: &str = "snugfit";
/// The ids that a container of the user's has besides the user's own. They are above those that
/// `useradd` hands out.
const SUBORDINATE_IDS: &str = "700000000:65536";

pub(super) fn add(User { id, group, home }: &User) -> io::Result<()> {
    if *id == 0 {
        return Ok(());
    }
    let (uid, gid) = (id.to_string(), group.to_string());
    if entry("group", &gid).is_none() {
        tool::run("groupadd", &[&"--gid", &gid, &NAME])?;
    }
    let account = entry("passwd", &uid);
    let name = account.as_ref().map_or(NAME, |fields| &fields[0]);
    match &account {
        None => tool::run("useradd", &[&"--uid", &uid, &"--gid", &gid, &"--no-create-home", &NAME]),
        // A user namespace is refused to a process whose group is not its user's first.
        Some(fields) if fields.get(3) != Some(&gid) => {
            tool::run("usermod", &[&"--gid", &gid, &name])
        }
        Some(_) => Ok(String::new()),
    }?;
    for file in ["/etc/subuid", "/etc/subgid"].map(Path::new) {
        let ranges = fs::read_to_string(file).unwrap_or_default();
        if !ranges.lines().any(|line| line.split(':').next() == Some(name)) {
            let mut out = File::options().append(true).create(true).open(file).map_err(at(file))?;
            writeln!(out, "{name}:{SUBORDINATE_IDS}").map_err(at(file))?;
        }
    }
    // Jobs have the server's `HOME`. One that exists may be a mount of the real one.
    match home.as_deref().filter(|home| !home.exists()) {
        Some(home) => fs::create_dir_all(home)
            .and_then(|()| chown(home, Some(*id), Some(*group)))
            .map_err(at(home)),
        None => Ok(()),
    }
}

fn entry(database: &str, id: &str) -> Option<Vec<String>> {
    let line = tool::run("getent", &[&database, &id]).ok()?;
    Some(line.split(':').map(str::to_owned).collect())
}
