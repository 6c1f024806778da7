//! What a run takes of this machine, and what each task is shown of it.

use super::*;

#[test]
fn inside_a_batch_job_the_machine_is_only_the_allocation() {
    let sandbox = sandbox();
    for variables in [
        &[("SLURM_MEM_PER_NODE", "300"), ("SLURM_CPUS_ON_NODE", "1")],
        &[("SLURM_MEM_PER_CPU", "300"), ("SLURM_JOB_CPUS_PER_NODE", "1(x2)")],
    ] {
        for (options, is_run) in [("", true), ("--memory 301MiB", false), ("--cpus 2", false)] {
            let mut command = command(&sandbox, &format!("{options} -- echo ran"));
            let outcome = finish(&sandbox, command.envs(variables.iter().copied()));
            assert_eq!(outcome.stdout == "ran\n", is_run, "{options}: {outcome:?}");
        }
    }
}

#[test]
fn a_command_is_told_its_cpus_unless_its_own_variables_say_otherwise() {
    let sandbox = sandbox();
    let mut command = command(&sandbox, &format!("{SMALL_TASKS} --cpus 0.5 -- sh -c"));
    command.arg("echo $(nproc) $PYTHON_CPU_COUNT $MC_CORES $GOMAXPROCS");
    command.env_remove("OMP_NUM_THREADS").env("GOMAXPROCS", "9");
    assert_eq!(finish(&sandbox, &mut command).exits(0).stdout, "1 1 1 9\n");
}

#[test]
fn commands_that_run_together_have_gpus_of_their_own_among_those_that_the_run_was_given() {
    let both_started = shell_until("[ $(wc -l < seen) = 2 ]");
    let line = format!("echo $CUDA_VISIBLE_DEVICES >> seen; {both_started}");
    let table = format!("gpus,command\n1,{line}\n2,{line}\n");
    let nodes = "name,vcpus,memory_mib,usable_memory_mib,price_on_demand,gpus\ngpu,2,128,100,1,3\n";
    let sandbox = sandbox().with("nodes.csv", nodes).with("tasks.csv", table);
    let mut command = command(&sandbox, &format!("tasks.csv {SMALL_TASKS}"));
    finish(&sandbox, command.env("CUDA_VISIBLE_DEVICES", "4,5,7")).exits(0);
    let seen = fs::read_to_string(sandbox.path().join("seen")).unwrap();
    let mut gpus: Vec<&str> = seen.trim().split([',', '\n']).collect();
    gpus.sort_unstable();
    assert_eq!(gpus, ["4", "5", "7"]);
}
