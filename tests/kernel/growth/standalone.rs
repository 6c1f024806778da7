//! `snugfit agent --standalone`, on filesystems that it did not make.

use std::process::Command;

use rustix::process::Signal;

use super::GROWTH_OFF;
use crate::{
    common::wait::{shell_until, wait_until},
    support::{Background, Outcome, Rig, SNUGFIT},
};

/// A filesystem in the file `image`, mounted on the folder `mount`.
struct Mounted(Rig);

impl Mounted {
    fn new(mkfs: &str, mib: u64) -> Self {
        let mounted = Self(Rig::new());
        mounted.shell(&format!(
            "truncate -s {mib}M image; {mkfs} -q image; mkdir mount; mount -o loop image mount"
        ));
        mounted
    }

    #[track_caller]
    fn shell(&self, script: &str) {
        Outcome::of(self.0.program("sh", "-ec").arg(script)).exits(0);
    }

    fn watch(&self, options: &str) -> Background {
        let line = format!("agent --standalone --mount mount {options}");
        let agent = self.0.start_logged(&mut self.0.program(SNUGFIT, &line));
        self.0.line_in("log");
        agent
    }

    fn await_log(&self, part: &str) {
        wait_until(part, || self.0.line_in("log").contains(part));
    }

    fn mib(&self) -> u64 {
        let found = rustix::fs::statvfs(self.0.path().join("mount")).expect("a filesystem");
        (found.f_blocks * found.f_frsize) >> 20
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path().join("mount")).output();
    }
}

#[test]
#[ignore = "needs root"]
fn xfs_and_btrfs_grow_under_a_writer_up_to_the_largest_size() {
    for mkfs in ["mkfs.xfs", "mkfs.btrfs"] {
        let mounted = Mounted::new(mkfs, 512);
        let agent = mounted.watch("--set cluster.instance.hdd.scale.max.size=1");
        // A standalone agent holds no writer, so this one waits whenever space has nearly run out.
        let has_room = shell_until("[ $(($(stat -fc '%a * %S' mount) >> 20)) -ge 48 ]");
        let write = "head -c 10M /dev/zero > mount/$n; sync mount/$n";
        mounted.shell(&format!("for n in $(seq 80); do {has_room}; {write}; done"));
        mounted.await_log("cannot grow: more would pass cluster.instance.hdd.scale.max.size");
        assert!((950..=1024).contains(&mounted.mib()), "{mkfs}: {}", mounted.mib());
        agent.signal(Signal::TERM);
        agent.wait().exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn inodes_that_run_out_with_bytes_free_count_as_full() {
    let mounted = Mounted::new("mkfs.xfs -i maxpct=5", 320);
    mounted.shell("if (cd mount; seq 60000 | xargs touch) 2> /dev/null; then exit 1; fi");
    let _agent = mounted.watch("");
    mounted.await_log("grew");
    // A standalone agent holds no writer, so this one waits whenever inodes have nearly run out.
    let has_inodes = shell_until("[ $(stat -fc %d .) -gt 1000 ]");
    let create = "seq $n $((n + 999)) | xargs touch";
    mounted
        .shell(&format!("cd mount; for n in $(seq 1 1000 60000); do {has_inodes}; {create}; done"));
}

#[test]
#[ignore = "needs root"]
fn btrfs_metadata_that_runs_out_with_most_bytes_free_counts_as_full() {
    let mounted = Mounted::new("mkfs.btrfs -m single", 1024);
    // A file is left in every chunk of data, so none can be given to metadata.
    mounted.shell(
        "cd mount; n=0; while fallocate -l 4M $n 2> /dev/null; do n=$((n + 1)); done
        rm *[1-9]; sync -f .
        if head -c 300M /dev/zero | split -b 2000 -a 5 - first 2> /dev/null; then exit 1; fi
        test $(du -sm --apparent-size . | cut -f1) -lt 300",
    );
    let _agent = mounted.watch("");
    mounted.await_log("grew from 1 GiB to 1.5 GiB");
    mounted.shell("head -c 10M /dev/zero | split -b 2000 -a 5 - mount/more");
}

#[test]
#[ignore = "needs root"]
fn a_device_that_someone_else_enlarges_is_followed_and_an_unmount_ends_the_watch() {
    let mounted = Mounted::new("mkfs.xfs", 320);
    let agent = mounted.watch(GROWTH_OFF);
    mounted.shell("truncate -s 1G image; losetup -c $(findmnt -no SOURCE mount)");
    mounted.await_log("grew");
    assert!(mounted.mib() > 900);
    mounted.shell("umount mount");
    agent.wait().exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_folder_that_is_no_mount_or_cannot_grow_is_refused() {
    let rig = Rig::new();
    for (folder, reason) in [("tmp", "nothing is mounted"), ("/proc", "proc cannot grow")] {
        let mut agent = rig.program(SNUGFIT, &format!("agent --standalone --mount {folder}"));
        Outcome::of(&mut agent).exits(2).says(&[folder, reason]);
    }
}
