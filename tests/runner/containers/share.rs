//! What an executor is shown of the machine's cpus and GPUs.

use serde_json::json;

use super::fake_program;
use crate::support::{Bench, assert_has, shell};

/// The bench's tasks ask for one cpu.
pub(super) fn programs_count_the_tasks_cpus(bench: &Bench) {
    let line = "echo $OMP_NUM_THREADS $GOMAXPROCS $PYTHON_CPU_COUNT $(grep -c ^processor /proc/cpuinfo) \
                $(tr ,- '\\n\\n' < /sys/devices/system/cpu/online | wc -l)";
    let mut own = shell(line);
    own["env"] = json!({"OMP_NUM_THREADS": "7"});
    let ended = bench.run(json!({"executors": [shell(line), own]}));
    assert_eq!([0, 1].map(|it| ended.exited(0).stdout(it)), ["1 1 1 1 1\n", "7 1 1 1 1\n"]);

    let line = "echo $OMP_NUM_THREADS $(grep -c ^processor /proc/cpuinfo)";
    assert_eq!(bench.run_sized(json!({"executors": [shell(line)]})).exited(0).stdout(0), "1 1\n");
}

#[test]
#[ignore = "needs root, two cpus, bubblewrap and Java 11 or later"]
fn a_right_sized_task_may_use_every_cpu_and_java_prints_what_it_does_elsewhere() {
    let bench = Bench::new();
    let line = "grep Cpus_allowed_list /proc/self/status | cut -f2; java -version 2>&1";
    let version = std::process::Command::new("java").arg("-version").output().expect("java").stderr;
    for options in [&[][..], &["--runtime=host", "--image=any"]] {
        std::fs::create_dir_all(bench.path("work")).expect("a folder");
        let mut run = bench.command(env!("CARGO_BIN_EXE_snugfit"));
        run.env("TMPDIR", bench.path("data")).current_dir(bench.path("work"));
        run.args(["run", "--set=sizing.enabled=true", "--memory=200MiB", "--disk=0"]).args(options);
        let output = run.args(["--", "sh", "-c", line]).output().expect("snugfit");
        let all_cpus = std::fs::read_to_string("/sys/devices/system/cpu/online").expect("a list");
        let said = String::from_utf8_lossy(&output.stdout);
        assert_eq!(said, all_cpus + &String::from_utf8_lossy(&version), "{output:?}");
    }
}

#[test]
#[ignore = "needs bubblewrap and python3"]
fn the_machines_own_programs_count_the_tasks_cpus() {
    let bench = Bench::new();
    programs_count_the_tasks_cpus(&bench);
    let line =
        "nproc; getconf _NPROCESSORS_ONLN; /usr/bin/python3 -c 'import os; print(os.cpu_count())'";
    assert_eq!(bench.run(json!({"executors": [shell(line)]})).exited(0).stdout(0), "1\n1\n1\n");
}

/// What the first executor of a task with `gpus` prints.
fn with_gpus(bench: &Bench, gpus: u64, executor: &str) -> String {
    bench.give(json!({"executors": [shell(executor)]}));
    let job =
        bench.read("job/job.json").replace("\"gpus\":0", &format!("\"gpus\":{}", gpus * 1000));
    bench.write("job/job.json", job);
    bench.finish(bench.runner().spawn().expect("the runner starts")).exited(0).stdout(0).to_owned()
}

/// Sets the variables that Slurm sets when it hides the other GPUs from a job.
fn give_gpus(bench: &mut Bench) {
    bench.environment.push(("CUDA_VISIBLE_DEVICES", "0,1".into()));
    bench.environment.push(("SLURM_JOB_GPUS", "2,5".into()));
}

#[test]
fn each_container_runtime_is_told_just_the_tasks_gpus() {
    for (runtime, any, these) in [
        ("docker", " --gpus=1 ", " --gpus=\"device=2,5\" "),
        ("podman", "/gpu=all ", " --device=nvidia.com/gpu=2 --device=nvidia.com/gpu=5 "),
        ("apptainer", " --nv ", " visible=0,1\n"),
    ] {
        let mut bench = Bench::new();
        bench.settings["runtime"] = json!(runtime);
        let script = r#"case "$*" in
            run* | *" exec "*) echo "$* visible=$APPTAINERENV_CUDA_VISIBLE_DEVICES" ;;
            *) echo sha256:0 ;;
            esac"#;
        fake_program(&mut bench, runtime, script);
        if !std::path::Path::new("/dev/nvidia0").exists() {
            assert_has(&with_gpus(&bench, 1, "true"), &[any]);
        }
        give_gpus(&mut bench);
        assert_has(&with_gpus(&bench, 2, "true"), &[these]);
        let none = with_gpus(&bench, 0, "true");
        assert!(!none.contains("gpu") && !none.contains("--nv"), "{none}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_machines_own_programs_are_told_the_tasks_gpus() {
    let mut bench = Bench::new();
    give_gpus(&mut bench);
    assert_eq!(with_gpus(&bench, 2, "echo $CUDA_VISIBLE_DEVICES"), "0,1\n");
}
