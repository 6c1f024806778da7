//! A real Docker daemon, which each test starts for itself in namespaces of its own.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Output, Stdio},
};

use super::{bench_for, call, consumption, fake_program, registry, share};
use crate::{
    common::wait::shell_until,
    executors::conform_to_tes,
    support::{Bench, IMAGE, assert_has},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runner/containers/dockerd.sh");

struct Docker {
    bench: Bench,
    daemon: Child,
    client: PathBuf,
}

impl Docker {
    fn start() -> Self {
        let mut bench = bench_for("docker");
        let package = env::var("SNUGFIT_TEST_DOCKER").expect("SNUGFIT_TEST_DOCKER");
        let folder = bench.path("docker");
        let path = format!("{package}/usr/bin:{}", env::var("PATH").expect("a PATH"));
        let socket = format!("unix://{}/docker.sock", folder.display());
        bench.environment.extend([("PATH", path.into()), ("DOCKER_HOST", socket.into())]);
        let mut command = bench.command("unshare");
        command.args(["--mount", SCRIPT]).arg(folder).env("SNUGFIT_TEST_DOCKER", &package);
        let mut daemon =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare");
        let mut line = String::new();
        BufReader::new(daemon.stdout.as_mut().expect("a pipe"))
            .read_line(&mut line)
            .expect("a line");
        let docker = Self { bench, daemon, client: format!("{package}/usr/bin/docker").into() };
        assert_eq!(line, "up\n");
        call(&docker.bench, "tar", &["-C", "image", "-cf", "image.tar", "."]);
        call(&docker.bench, "docker", &["import", "image.tar", IMAGE]);
        docker
    }

    /// Runs `snugfit run` in the daemon's mount namespace, so that the daemon sees the task's
    /// scratch.
    fn run(&self, line: &str) -> Output {
        let work = self.bench.path("work");
        fs::create_dir_all(&work).expect("a folder");
        let mut run = self.bench.command("nsenter");
        run.arg(format!("--mount=/proc/{}/ns/mnt", self.daemon.id()));
        run.args(["env", "--chdir"]).arg(work).arg(env!("CARGO_BIN_EXE_snugfit"));
        run.args([
            "run",
            "--json",
            "--runtime=docker",
            "--memory=200MiB",
            "--disk=0",
            "--image",
            IMAGE,
        ]);
        run.args(["--", "sh", "-c", line]).env("TMPDIR", self.bench.path("data"));
        run.output().expect("snugfit")
    }

    fn its_containers_are_the_tasks(&self) {
        // The container must join the task's freezer cgroup to be held, and its memory cgroup to be
        // measured.
        let is_moved = "grep -q 'freezer:.*/snugfit-run-[^/]*/n1/t[0-9]*-1$' /proc/self/cgroup";
        let report = "cp /proc/self/cgroup cgroups; nproc > cpus";
        let ran = self.run(&format!("{}; {report}", shell_until(is_moved)));
        assert!(ran.status.success(), "{ran:?}");
        let cgroups = self.bench.read("work/cgroups");
        let path = |name| cgroups.lines().find(|line| line.contains(name)).expect("a hierarchy");
        let task = &path(":freezer:")[path(":freezer:").find("snugfit-run-").expect(&cgroups)..];
        assert!(task.ends_with("-1") && path(":memory:").contains(task), "{cgroups}");
        assert_eq!(self.bench.read("work/cpus"), "1\n");
        consumption::a_worker_that_nothing_waits_for_is_counted(|line| {
            self.run(&format!("{}; {line}", shell_until(is_moved)))
        });

        consumption::the_peak_is_the_containers_without_its_cache(|line| self.run(line));

        let run = task.split('/').next().expect("the run");
        let mut left = walkdir::WalkDir::new("/sys/fs/cgroup").into_iter().flatten();
        assert!(left.all(|entry| entry.file_name() != run), "{run} is left");
        let killed = self.run("dd if=/dev/zero of=/dev/null bs=900M count=1 | cat");
        assert_has(&format!("{killed:?}"), &["out of memory"]);
        assert_eq!(call(&self.bench, "docker", &["ps", "--all", "--quiet"]), "");
    }
}

impl Drop for Docker {
    /// The script stops the daemon when its input ends.
    fn drop(&mut self) {
        let _ = self.daemon.wait();
    }
}

#[test]
#[ignore = "needs root, cgroup v1, Docker's daemon, containerd, runc and busybox-static"]
fn docker_conforms_to_tes_in_the_tasks_cgroups() {
    let mut docker = Docker::start();
    conform_to_tes(&docker.bench);
    share::programs_count_the_tasks_cpus(&docker.bench);
    super::doctor_starts_a_container(&docker.bench);
    docker.its_containers_are_the_tasks();

    // The daemon is the same, but reports the systemd cgroup driver, which takes no path as a
    // parent.
    let client = docker.client.display();
    let script = format!("[ $1 != info ] || exec echo systemd; exec {client} \"$@\"");
    fake_program(&mut docker.bench, "docker", &script);
    docker.its_containers_are_the_tasks();
}

#[test]
#[ignore = "needs root, Docker's daemon, containerd, runc and busybox-static"]
fn docker_waits_for_a_registry() {
    registry::transient_faults_are_retried_and_a_refusal_is_not(&mut Docker::start().bench);
}
