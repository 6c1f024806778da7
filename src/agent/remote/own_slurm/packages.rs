//! Installing what a node lacks, from the packages of Debian or Ubuntu.

use std::{
    fs,
    fs::File,
    io,
    io::Write,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use crate::{host::tool, units::listed};

/// The packages of each program, with those that it only recommends but that tasks need.
const PACKAGES: [(&str, &[&str]); 10] = [
    ("slurmd", &["slurmd"]),
    ("srun", &["slurm-client"]),
    ("munged", &["munge"]),
    ("mkfs.xfs", &["xfsprogs"]),
    ("mkfs.btrfs", &["btrfs-progs"]),
    ("podman", &["podman", "crun", "iptables", "nftables", "ca-certificates"]),
    // Only Debian 13 has the client in a package of its own.
    ("docker", &["?or(?exact-name(docker.io),?exact-name(docker-cli))", "ca-certificates"]),
    ("apptainer", &["apptainer"]),
    ("bwrap", &["bubblewrap"]),
    ("newuidmap", &["uidmap", "slirp4netns", "passt", "fuse-overlayfs"]),
];
/// A node is deleted rather than rebooted, so its disk need not survive a crash.
const OPTIONS: [&str; 5] = [
    "-oDPkg::Lock::Timeout=300",
    "-oDPkg::Options::=--force-unsafe-io",
    "-oAcquire::Retries=3",
    "-oAcquire::Languages=none",
    "-qq",
];
/// While this file exists, each install rebuilds the index of manuals, which takes many seconds.
const MANUAL_INDEXING: &str = "/var/lib/man-db/auto-update";
/// Installing xfsprogs would rebuild the initramfs, which takes a quarter of the whole install.
const INITRAMFS_SETTINGS: &str = "/etc/initramfs-tools/update-initramfs.conf";
/// A mirror may be between two updates, or another program may have the lists locked.
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];

pub(super) fn install(programs: &[String]) -> io::Result<()> {
    let lacking = lacking(programs, |program| tool::find(program).is_ok());
    if lacking.is_empty() {
        tracing::info!("the image has everything");
        return Ok(());
    }
    let packages = packages_of(&lacking);
    tracing::info!("installing {}", packages.join(" "));
    let _ = fs::remove_file(MANUAL_INDEXING);
    let _ = (File::options().append(true).open(INITRAMFS_SETTINGS))
        .and_then(|mut file| writeln!(file, "\nupdate_initramfs=no"));
    let install = [&["install", "--yes", "--no-install-recommends"], &packages[..]].concat();
    let attempt = || apt_get(&["update", "--error-on=any"]).and_then(|()| apt_get(&install));
    let mut outcome = attempt();
    for pause in PAUSES {
        if outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            thread::sleep(pause);
            outcome = attempt();
        }
    }
    outcome.map_err(|error| {
        io::Error::other(format!(
            "cannot install {}; give nodes a way to their distribution's packages, or use an image \
             that has everything: {error}",
            listed(lacking, "and")
        ))
    })
}

/// The first choice of each need that no installed program meets.
fn lacking(needs: &[String], is_installed: impl Fn(&str) -> bool) -> Vec<&str> {
    let unmet = needs.iter().filter(|need| !need.split('|').any(&is_installed));
    unmet.filter_map(|need| need.split('|').next()).collect()
}

fn packages_of(programs: &[&str]) -> Vec<&'static str> {
    let wanted = PACKAGES.iter().filter(|(program, _)| programs.contains(program));
    wanted.flat_map(|(_, packages)| packages.iter().copied()).collect()
}

fn apt_get(arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new(tool::find("apt-get")?);
    command.args(OPTIONS).args(arguments).env("DEBIAN_FRONTEND", "noninteractive");
    // Ubuntu would otherwise restart services, the one that runs the boot script among them.
    command.env("NEEDRESTART_SUSPEND", "1").stdin(Stdio::null()).stdout(Stdio::inherit());
    tool::stdout_or_error("apt-get", &command.output()?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_lacking_is_installed_and_any_runtime_will_do() {
        let needs = ["slurmd", "mkfs.xfs", "podman|docker|apptainer"].map(String::from);
        let to_install = |has: &[&str]| packages_of(&lacking(&needs, |it| has.contains(&it)));
        assert_eq!(to_install(&["slurmd", "mkfs.xfs", "docker"]), [] as [&str; 0]);
        assert_eq!(to_install(&["slurmd", "apptainer"]), ["xfsprogs"]);
        assert_eq!(to_install(&["mkfs.xfs"])[..2], ["slurmd", "podman"]);
    }
}
