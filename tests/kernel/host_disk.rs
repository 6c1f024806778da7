//! Sparse volumes can be larger than the disk that holds them, and must never fill it.

use std::{
    fs::File,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::{
    common::wait::shell_until,
    support::{Outcome, Rig},
};

const MIB: u64 = 1 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(1);

/// A rig whose `TMPDIR` is a filesystem of 2 GiB.
struct SmallDisk(Rig);

impl SmallDisk {
    fn of_ext4() -> Self {
        let rig = Rig::new();
        File::create(rig.path().join("disk"))
            .and_then(|disk| disk.set_len(2048 * MIB))
            .expect("a file");
        Outcome::of(&mut rig.program("mkfs.ext4", "-q -m 0 disk")).exits(0);
        Outcome::of(&mut rig.program("mount", "-o loop disk tmp")).exits(0);
        Self(rig)
    }

    fn of_tmpfs() -> Self {
        let rig = Rig::new();
        Outcome::of(&mut rig.program("mount", "-t tmpfs -o size=2G tmpfs tmp")).exits(0);
        Self(rig)
    }

    fn free(&self) -> u64 {
        let stat = rustix::fs::statvfs(self.0.temp()).expect("the disk's size");
        stat.f_bavail * stat.f_frsize
    }

    /// Runs `command`, and asserts that a tenth of the disk stays free throughout.
    fn keeps_its_reserve(&self, command: &mut Command) -> Outcome {
        let (reserve, is_over) = (self.free() / 10, AtomicBool::new(false));
        let (outcome, least) = thread::scope(|scope| {
            let sampler = scope.spawn(|| {
                let mut least = u64::MAX;
                while !is_over.load(Ordering::Relaxed) {
                    least = least.min(self.free());
                    thread::sleep(SAMPLE_INTERVAL);
                }
                least
            });
            let outcome = self.0.run_logged(command);
            is_over.store(true, Ordering::Relaxed);
            (outcome, sampler.join().expect("the least free space"))
        });
        println!("least free: {} MiB; reserve: {} MiB", least / MIB, reserve / MIB);
        assert!(least >= reserve, "{}", outcome.stderr);
        self.0.assert_nothing_is_left();
        outcome
    }

    fn ends_only_the_hog(&self, options: &str) -> Outcome {
        let hog_failed = shell_until("grep -q hog: log");
        let table = format!(
            "name,cpus,memory,command\n\
             hog,0.9,1GiB,dd if=/dev/zero of=$TMPDIR/data bs=1M count=8000\n\
             bystander,0.1,64MiB,echo x > $TMPDIR/x; {hog_failed}\n"
        );
        let outcome = self.keeps_its_reserve(&mut self.0.table(options, &table)).exits(1);
        assert_eq!(outcome.states(), ["failed", "complete"], "{}", outcome.stderr);
        outcome.says(&["hog: ", "nearly full", "set TMPDIR"])
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.0.script("--disk 0", "true").output();
        let _ = self.0.program("umount", "--lazy tmp").output();
    }
}

#[test]
#[ignore = "needs root"]
fn a_writer_at_full_speed_is_ended_before_the_reserve() {
    SmallDisk::of_ext4().ends_only_the_hog("");
}

#[test]
#[ignore = "needs root"]
fn plain_folders_are_guarded_too() {
    SmallDisk::of_ext4().ends_only_the_hog("--set cloud.local.isolate=false");
}

#[test]
#[ignore = "needs root"]
fn a_temp_folder_in_memory_is_guarded_and_mentioned() {
    for options in ["", "--set cloud.local.isolate=false"] {
        SmallDisk::of_tmpfs().ends_only_the_hog(options).says(&["scratch takes memory"]);
    }
}

#[test]
#[ignore = "needs root"]
fn tasks_in_turn_can_write_more_than_the_disk_holds() {
    let disk = SmallDisk::of_ext4();
    let table = "name,count,cpus,memory,command\n\
        write,5,1,256MiB,dd if=/dev/zero of=$TMPDIR/data bs=1M count=800 conv=fsync\n";
    let catalog = "name,vcpus,memory_mib,price_on_demand\none,1,1024,1\n";
    std::fs::write(disk.0.path().join("nodes.csv"), catalog).unwrap();
    disk.keeps_its_reserve(&mut disk.0.table("--catalog nodes.csv --max-nodes 1", table)).exits(0);
}
