//! Real containers, from an image of busybox that is built on the spot.

mod consumption;
mod docker;
mod registry;
mod share;

use std::{fs, os::unix::process::CommandExt, path::Path};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::{
    common::{
        programs::write_script,
        wait::{shell_until, wait_until},
    },
    executors::conform_to_tes,
    mock::isolate,
    support::{Bench, IMAGE, NOBODY, assert_has, is_running, shell},
};

#[track_caller]
fn call(bench: &Bench, program: &str, arguments: &[&str]) -> String {
    let output = bench.command(program).args(arguments).current_dir(bench.path("")).output();
    let output = output.expect(program);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Puts a shell script first on the bench's `PATH`, in place of `program`.
fn fake_program(bench: &mut Bench, program: &str, script: &str) {
    fs::create_dir_all(bench.path("bin")).expect("a folder");
    write_script(&bench.path("bin").join(program), &format!("#!/bin/sh\n{script}"));
    let path = format!("{}:{}", bench.path("bin").display(), env!("PATH"));
    bench.environment.push(("PATH", path.into()));
}

/// Returns `snugfit doctor`'s check of the runtime.
fn doctor(bench: &Bench) -> Value {
    let runtime = bench.settings["runtime"].as_str().expect("a runtime");
    let mut doctor = bench.command(env!("CARGO_BIN_EXE_snugfit"));
    doctor.args(["doctor", "--json", "--set=cloud.local.isolate=false", "--runtime", runtime]);
    let before = bench.names("data");
    let output = doctor.env("TMPDIR", bench.path("data")).output().expect("snugfit");
    assert_eq!(bench.names("data"), before);
    let report: Value = serde_json::from_slice(&output.stdout).expect("JSON");
    let mut checks = report["checks"].as_array().into_iter().flatten();
    checks.find(|check| check["subject"] == "runtime").expect("a check").clone()
}

fn doctor_starts_a_container(bench: &Bench) {
    let check = doctor(bench);
    assert_eq!(check["status"], "ok", "{check}");
}

/// A bench for `runtime`, with the image's files in the folder `image`.
fn bench_for(runtime: &str) -> Bench {
    isolate();
    let mut bench = Bench::new();
    bench.settings["runtime"] = json!(runtime);
    bench.environment.push(("AWS_KEY", "hush".into()));
    bench.write("image/app/own", "the image's ");
    bench.write("image/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
    bench.write("image/etc/group", "root:x:0:\n");
    for name in call(&bench, "busybox", &["--list"]).lines().filter(|name| *name != "busybox") {
        bench.link(&format!("image/bin/{name}"), "busybox");
    }
    fs::copy("/bin/busybox", bench.path("image/bin/busybox")).expect("busybox-static");
    bench
}

/// A bench whose podman has an empty store of its own, with the image in `image.tar`.
fn bare_podman() -> Bench {
    let mut bench = bench_for("podman");
    let [store, run, temp] = ["store", "run", "temp"].map(|name| json!(bench.path(name)));
    let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = {store}\nrunroot = {run}\n");
    let containers = format!(
        "[containers]\nnetns = 'none'\ndefault_ulimits = []\n\
         [engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\ntmp_dir = {temp}\n"
    );
    for (name, text) in [("CONTAINERS_STORAGE_CONF", storage), ("CONTAINERS_CONF", containers)] {
        bench.write(name, text);
        bench.environment.push((name, bench.path(name).into()));
    }
    call(&bench, "tar", &["-C", "image", "-cf", "image.tar", "."]);
    bench
}

fn podman() -> Bench {
    let bench = bare_podman();
    call(&bench, "podman", &["import", "--change=ENTRYPOINT=[\"false\"]", "image.tar", IMAGE]);
    bench
}

fn containers(bench: &Bench) -> usize {
    call(bench, "podman", &["ps", "--all", "--quiet"]).lines().count()
}

/// The task runs in the image, whose files its own paths do not hide, and in the runner's cgroups.
fn the_container_is_the_images_and_within_the_tasks_limits(bench: &Bench) {
    let line = "cat own added; ! test -e /usr/bin/env && cat /proc/self/cgroup > /out/cgroup";
    let ended = bench.run(json!({
        "inputs": [{"path": "/app/added", "content": "the task's"}],
        "outputs": [{"path": "/out/cgroup", "url": bench.path("data/cgroup")}],
        "executors": [{"command": ["sh", "-c", line], "workdir": "/app"}],
    }));
    assert_eq!(ended.exited(0).stdout(0), "the image's the task's");
    let (outside, inside) = (fs::read_to_string("/proc/self/cgroup"), bench.read("data/cgroup"));
    let outside = outside.expect("this process's cgroups");
    assert_eq!(outside.lines().count(), inside.lines().count());
    for (outside, inside) in outside.lines().zip(inside.lines()) {
        assert!(Path::new(inside).starts_with(outside), "{inside} is not in {outside}");
    }
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn podman_conforms_to_tes() {
    let bench = podman();
    conform_to_tes(&bench);
    the_container_is_the_images_and_within_the_tasks_limits(&bench);
    share::programs_count_the_tasks_cpus(&bench);
    consumption::is_measured(&bench);
    assert_eq!(containers(&bench), 0);

    bench.write("data/store/deep/job", "");
    for folder in ["data", "data/store/deep"].map(|name| bench.path(name)) {
        let inputs = json!([{"path": folder, "url": folder, "type": "DIRECTORY"}]);
        bench.run(json!({"inputs": inputs})).failed(&["directly in an allowed folder"]);
    }
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn podman_is_found_and_any_user_can_write_outputs() {
    let mut bench = podman();
    bench.settings["runtime"] = json!(null);
    call(&bench, "podman", &["import", "--change=USER=1234", "image.tar", "localhost/user:1"]);
    let input = |number| json!({"path": format!("/in/{number}/x"), "content": "x"});
    let line = "(id -u; cat /in/*/x | wc -c) > /out/x; touch /tmp/x";
    let ended = bench.run(json!({
        "inputs": (0..300).map(input).collect::<Vec<_>>(),
        "outputs": [{"path": "/out/x", "url": bench.path("data/x")}],
        "executors": [{"image": "user:1", "command": ["sh", "-c", line]}],
    }));
    ended.exited(0);
    assert_eq!(bench.read("data/x"), "1234\n300\n");
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn a_container_that_runs_out_of_memory_is_distinguished_from_one_that_is_killed() {
    let bench = podman();
    fs::create_dir(bench.path("work")).expect("a folder");
    let complaints = |line: &str| {
        let mut run = bench.command(env!("CARGO_BIN_EXE_snugfit"));
        run.env("TMPDIR", bench.path("data"));
        run.args(["run", "--runtime=podman", "--memory=200MiB", "--disk=0", "--image", IMAGE]);
        let output = run.args(["--", "sh", "-c", line]).current_dir(bench.path("work")).output();
        let output = output.expect("snugfit");
        assert_eq!(output.status.code(), Some(137), "{output:?}");
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    assert_has(&complaints("dd if=/dev/zero of=/dev/null bs=900M count=1"), &["out of memory"]);
    for rest in ["true", "sleep 3600"] {
        let line = format!("dd if=/dev/zero bs=900M count=1 | wc -c; {rest}");
        assert_has(&complaints(&line), &["out of memory"]);
    }
    assert!(!complaints("sh -c 'kill -KILL $$'; exit $?").contains("out of memory"));
    assert!(bench.names("work").is_empty());
}

#[test]
fn docker_is_given_the_limits_and_asked_about_memory() {
    let mut bench = Bench::new();
    bench.settings["runtime"] = json!("docker");
    let script = r#"case "$*" in
        run*) echo "$*"; exit 137 ;;
        *OOMKilled*) echo "$VERDICT" ;;
        *) echo sha256:0 ;;
        esac"#;
    fake_program(&mut bench, "docker", script);
    for verdict in [true, false] {
        bench.environment.push(("VERDICT", verdict.to_string().into()));
        let ended = bench.run(json!({}));
        assert_has(ended.exited(137).stdout(0), &["--memory=268435456", "--cpu-quota=100000"]);
        assert_eq!(ended.report["was_out_of_memory"], verdict);
    }
    let sized = bench.run_sized(json!({}));
    assert_has(sized.stdout(0), &["--memory=268435456", "--cpu-shares=256"]);
    assert!(!sized.stdout(0).contains("--cpu-quota"), "{sized:?}");
}

#[test]
#[ignore = "needs root, user namespaces, podman, runc and busybox-static"]
fn podman_needs_no_root() {
    let mut bench = bare_podman();
    fs::create_dir(bench.path("session")).expect("a folder");
    bench.environment.push(("XDG_RUNTIME_DIR", bench.path("session").into()));
    bench.give(json!({
        "inputs": [{"path": "/in/x", "content": "the task's"}],
        "outputs": [{"path": "/out/x", "url": bench.path("data/x")}],
        "executors": [shell("cat /app/own /in/x > /out/x")],
    }));
    bench.give_to_nobody();
    let podman = |arguments: &[&str]| {
        let mut command = bench.command("podman");
        command.args(arguments).current_dir(bench.path("")).uid(NOBODY).gid(NOBODY);
        command.output().expect("podman")
    };
    let imported = podman(&["import", "image.tar", IMAGE]);
    let ended = bench.run_without_root();
    // This ends the process with which podman keeps its user namespace.
    podman(&["system", "migrate"]);
    assert!(imported.status.success(), "{imported:?}");
    ended.exited(0);
    assert_eq!(bench.read("data/x"), "the image's the task's");
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn an_images_name_cannot_lead_to_a_file() {
    let bench = podman();
    let archive = format!("docker-archive:{}", bench.path("image.tar").display());
    let with = |image: &str| json!({"executors": [{"image": image, "command": ["true"]}]});
    bench.run(with(&archive)).failed(&["cannot get the image", "not a name in a registry"]);
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn the_container_of_a_killed_runner_is_cleaned_up() {
    let bench = podman();
    let mark = bench.path("mark").display().to_string();
    bench.give(json!({"executors": [shell(&format!("echo started; sleep 600; : {mark}"))]}));
    let runner = bench.runner().process_group(0).spawn().expect("the runner starts");
    bench.await_stdout("started");
    kill_process_group(Pid::from_child(&runner), Signal::KILL).expect("a runner");
    assert_eq!(bench.finish(runner).status, None);
    // An engine kills podman's monitor too, which has left the process group.
    let monitor = call(&bench, "podman", &["inspect", "--latest", "--format={{.State.ConmonPid}}"]);
    let monitor = monitor.trim().parse().ok().and_then(Pid::from_raw).expect("a process");
    kill_process(monitor, Signal::KILL).expect("the monitor");
    let id = call(&bench, "podman", &["ps", "--all", "--quiet", "--no-trunc"]);
    assert_eq!(id.lines().count(), 1);
    bench.stage("clean-up").exited(0);
    assert_eq!(containers(&bench), 0);
    wait_until("the container to end", || !is_running(&mark));
    assert!(!call(&bench, "runc", &["list", "--quiet"]).contains(&id));
}

#[test]
#[ignore = "needs root, apptainer and busybox-static"]
fn apptainer_conforms_to_tes() {
    let mut bench = bench_for("apptainer");
    call(&bench, "apptainer", &["build", "data/image.sif", "image"]);
    bench.image = bench.path("data/image.sif").display().to_string();
    conform_to_tes(&bench);
    the_container_is_the_images_and_within_the_tasks_limits(&bench);
    share::programs_count_the_tasks_cpus(&bench);
    consumption::is_measured(&bench);
    doctor_starts_a_container(&bench);
    let line = "grep -E ' /(proc/sys|sys[^ ]*) ' /proc/mounts | cut -d ' ' -f 2,4 | cut -d , -f 1";
    let ended = bench.run(json!({"executors": [{"command": ["sh", "-c", line]}]}));
    assert_eq!(
        ended.exited(0).stdout(0),
        "/proc/sys ro\n/sys/devices ro\n/sys/devices/system/cpu/online ro\n"
    );
    bench.image = bench.path("secret/key").display().to_string();
    bench.run(json!({})).failed(&["cannot get the image", "outside the allowed folders"]);
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn podman_waits_for_a_registry() {
    registry::transient_faults_are_retried_and_a_refusal_is_not(&mut bare_podman());
}

#[test]
#[ignore = "needs root, apptainer and busybox-static"]
fn apptainer_waits_for_a_registry() {
    registry::transient_faults_are_retried_and_a_refusal_is_not(&mut bench_for("apptainer"));
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn a_node_removes_old_images_that_it_pulled_and_no_task_needs() {
    let mut bench = podman();
    bench.environment.push(("SNUGFIT_IMAGES", bench.path("images").into()));
    assert_eq!(images_left_by(bench), ["b", "c", "d", "e", "needed", "snugfit-test"]);
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn a_users_machine_removes_images_only_if_told_to() {
    assert_eq!(images_left_by(podman()), ["b", "c", "d", "e", "needed", "old", "snugfit-test"]);
    let mut bench = podman();
    bench.settings["prunes_images"] = json!(true);
    assert_eq!(images_left_by(bench), ["b", "c", "d", "e", "needed", "snugfit-test"]);
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn an_image_that_the_user_has_built_under_a_tasks_name_is_kept() {
    let mut bench = podman();
    let registry = registry::Registry::start(&mut bench);
    bench.settings["prunes_images"] = json!(true);
    let rebuilt = registry.push(&bench, "rebuilt");
    let absent = rebuilt.replace("rebuilt", "absent");
    bench.image.clone_from(&absent);
    bench.run(json!({})).failed(&["cannot get the image"]);
    bench.image.clone_from(&rebuilt);
    bench.run(json!({})).exited(0);
    for name in [&rebuilt, &absent] {
        call(&bench, "podman", &["tag", IMAGE, name]);
    }
    for repository in ["a", "b", "c", "d", "e"] {
        bench.image = registry.push(&bench, repository);
        bench.run(json!({})).exited(0);
    }
    let left = call(&bench, "podman", &["images"]);
    assert_has(&left, &["/rebuilt ", "/absent "]);
    assert!(!left.contains("/a "), "{left}");
}

/// Pulls five images, one after another, beside a task that goes on running.
fn images_left_by(mut bench: Bench) -> Vec<String> {
    let registry = registry::Registry::start(&mut bench);
    bench.run(json!({})).exited(0);
    let mut needed = registry::beside(&bench, registry.push(&bench, "needed"));
    needed.settings = bench.settings.clone();
    needed.environment.push(("XDG_CACHE_HOME", bench.path(".cache").into()));
    let runner = needed.start(json!({"executors": [shell("echo started; sleep 600")]}));
    needed.await_stdout("started");
    for repository in ["old", "b", "c", "d", "e"] {
        bench.image = registry.push(&bench, repository);
        bench.run(json!({})).exited(0);
    }
    let left = call(&bench, "podman", &["images", "--format={{.Repository}}"]);
    kill_process(Pid::from_child(&runner), Signal::TERM).expect("a runner");
    needed.finish(runner);
    let mut left: Vec<_> = left.lines().filter_map(|name| name.rsplit('/').next()).collect();
    left.sort_unstable();
    left.into_iter().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn doctor_finds_a_podman_that_answers_and_cannot_start_a_container() {
    let bench = bare_podman();
    doctor_starts_a_container(&bench);
    let settings = bench.read("CONTAINERS_CONF");
    bench.write(
        "CONTAINERS_CONF",
        settings.replace("[containers]", "[containers]\ndevices = ['/dev/absent']"),
    );
    let check = doctor(&bench);
    assert_eq!(check["status"], "failed");
    assert_has(&check["message"].to_string(), &["cannot start a container", "/dev/absent"]);
    assert_eq!(
        (containers(&bench), call(&bench, "podman", &["images", "--quiet"])),
        (0, String::new())
    );
}

#[test]
#[ignore = "needs root, podman, runc and busybox-static"]
fn a_container_is_bound_to_its_cpus_and_keeps_its_images_variables() {
    let bench = bare_podman();
    call(&bench, "podman", &["import", "--change=ENV=GOMAXPROCS=5", "image.tar", IMAGE]);
    fs::create_dir(bench.path("work")).expect("a folder");
    let mut run = bench.command(env!("CARGO_BIN_EXE_snugfit"));
    run.env("TMPDIR", bench.path("data")).current_dir(bench.path("work"));
    run.args(["run", "--runtime=podman", "--memory=200MiB", "--disk=0", "--image", IMAGE]);
    // Busybox's `nproc` reads no variable.
    let output =
        run.args(["--", "sh", "-c", "echo $(nproc) $GOMAXPROCS"]).output().expect("snugfit");
    assert_eq!(output.stdout, b"1 5\n", "{output:?}");
}

#[test]
#[ignore = "needs root, two cpus and busybox-static"]
fn commands_that_run_together_are_bound_to_different_cpus() {
    let bench = bench_for("host");
    let cpus = "echo $(busybox nproc) $(grep Cpus_allowed_list /proc/self/status | cut -f2)";
    let line = format!("{cpus} >> seen; {}", shell_until("[ $(wc -l < seen) = 2 ]"));
    bench.write("tasks.csv", format!("count,memory,disk,command\n2,100MiB,0,{line}\n"));
    let mut run = bench.command(env!("CARGO_BIN_EXE_snugfit"));
    run.env("TMPDIR", bench.path("data")).current_dir(bench.path(""));
    let output = run.args(["run", "tasks.csv"]).output().expect("snugfit");
    assert!(output.status.success(), "{output:?}");
    let seen = bench.read("seen");
    let seen: Vec<_> = seen.lines().collect();
    assert!(seen[0] != seen[1] && seen.iter().all(|it| it.starts_with("1 ")), "{seen:?}");
}

#[test]
fn with_no_runtime_the_task_fails_and_does_not_run_on_the_host() {
    let mut bench = Bench::new();
    bench.settings["runtime"] = json!(null);
    bench.environment.push(("PATH", bench.path("data").into()));
    let ended = bench.run(json!({}));
    assert!(ended.failed(&["no container runtime", "--runtime host"]).exit_codes().is_empty());
}
