//! What the next server makes of the tasks that it finds.

use super::{machine::cgroups, *};
use crate::support::{assert_has, shell_task};

fn exit_code(task: &Value) -> &Value {
    let attempts = task["logs"].as_array().expect("a list of attempts");
    &attempts.last().expect("an attempt")["logs"][0]["exit_code"]
}

#[test]
#[ignore = "needs bubblewrap"]
fn tasks_keep_their_status_whether_they_end_before_the_next_server_or_after() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut server = plain("").start();
        let early = server.begin("early", "await down; exit 7");
        let late = server.begin("late", "echo before; await up; echo after");
        let endless = server.begin("endless", "sleep 600");
        server.end(signal);
        server.setup.touch("down");
        wait_until("one task to end", || server.setup.keepers() == 2);

        server.restart();
        assert_eq!(exit_code(&server.await_state(&early, "EXECUTOR_ERROR")), 7);
        server.await_state(&late, "RUNNING");
        server.setup.touch("up");
        let log = &server.await_state(&late, "COMPLETE")["logs"][0]["logs"][0];
        assert_eq!(log["stdout"], "before\nafter\n");
        server.cancel(&endless);
        server.await_state(&endless, "CANCELED");
        assert_eq!(server.setup.executions(), ["early", "endless", "late"]);
        server.stop_and_assert_nothing_is_left();
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_that_has_just_been_canceled_is_not_left_for_the_next_server() {
    let mut server = plain("").start();
    server.cancel(&server.begin("endless", "sleep 600"));
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs bubblewrap"]
fn down_now_cancels_no_task_that_had_failed_while_there_was_no_server() {
    let mut server = plain("").start();
    let failed = server.begin("failed", "await down; exit 7");
    let endless = server.begin("endless", "sleep 600");
    server.kill();
    server.setup.touch("down");
    wait_until("one task to end", || server.setup.keepers() == 1);
    let down = server.setup.snugfit().args(["down", "--now", "--state-dir", "state"]).output();
    assert!(down.as_ref().is_ok_and(|down| down.status.success()), "{down:?}");

    server.restart();
    assert_eq!(exit_code(&server.await_state(&failed, "EXECUTOR_ERROR")), 7);
    server.await_state(&endless, "CANCELED");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_whose_keeper_is_killed_is_ended_before_it_is_tried_again() {
    let mut server = plain("").start();
    let id = server.begin("only", "exec 9> lock; flock -n 9; touch locked; await go");
    server.setup.await_file("locked");
    server.kill();
    server.setup.kill_processes("snugfit keep");
    server.restart();
    wait_until("a second attempt", || server.setup.executions().len() == 2);
    server.setup.touch("go");
    server.await_state(&id, "COMPLETE");
    server.stop_and_assert_nothing_is_left();
}

fn survive_reboot(setup: Setup) {
    let mut server = setup.start();
    let done = server.begin("done", "await down; exit 3");
    let cut_off = server.begin("cut-off", "await up");
    let old_host = server.setup.host_id();
    server.kill();
    server.setup.touch("down");
    wait_until("one task to end", || server.setup.keepers() == 1);
    server.setup.kill_processes("");
    let saved_host = server.setup.path("state/site/bequest.json");
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").expect("the boot's id");
    let earlier =
        fs::read_to_string(&saved_host).expect("a record").replace(boot.trim(), "earlier");
    fs::write(saved_host, earlier).expect("a record");
    // A power cut can leave a file that was not synced empty.
    fs::write(server.setup.path("state/site/agent/record.json"), "").expect("a record");

    server.setup.touch("up");
    server.restart();
    assert_eq!(exit_code(&server.await_state(&done, "EXECUTOR_ERROR")), 3);
    server.await_state(&cut_off, "COMPLETE");
    assert_eq!(server.setup.executions(), ["cut-off", "cut-off", "done"]);
    assert_has(&server.log(), &["have not survived", "lost its node n1"]);
    assert!(cgroups(&format!("*/{old_host}")).is_empty());
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs bubblewrap"]
fn after_a_reboot_only_the_task_that_was_cut_off_runs_again() {
    survive_reboot(plain(""));
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn after_a_reboot_old_volumes_and_cgroups_are_cleared() {
    survive_reboot(isolated(""));
}

#[test]
#[ignore = "needs bubblewrap"]
fn neither_a_run_nor_a_server_on_a_copy_touches_a_dead_servers_tasks() {
    let mut server = plain("").start();
    let id = server.begin("only", "await go");
    server.kill();
    for folder in ["", "state", "state/site"] {
        let mut run = server.setup.snugfit();
        run.args(["run", "--set", "cloud.local.isolate=false", "--memory", "10MiB", "--", "true"]);
        let outcome = run.env("TMPDIR", server.setup.path(folder)).output().unwrap();
        assert!(outcome.status.success(), "{outcome:?}");
    }
    let copy = plain("");
    fs::create_dir(copy.path("state")).unwrap();
    let mut cp = std::process::Command::new("cp");
    cp.arg("-a").arg(server.setup.path("state/site")).arg(copy.path("state"));
    assert!(cp.status().unwrap().success());
    copy.start().stop_and_assert_nothing_is_left();

    server.restart();
    server.setup.touch("go");
    server.await_state(&id, "COMPLETE");
    assert_eq!(server.setup.executions(), ["only"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn learned_capacities_remain() {
    let vast = "name,vcpus,memory_mib,price_on_demand\nvast,4,40000000,1\n";
    let mut server = plain("").file("nodes.csv", vast).start();
    let mut task = shell_task("huge", "true");
    task["resources"]["ram_gb"] = json!(20_000);
    server.await_state(&server.create(&task), "SYSTEM_ERROR");
    assert_has(&server.log(), &["capacity-learned"]);
    // The second start has no node that it could measure again.
    for signal in [Signal::KILL, Signal::TERM] {
        server.end(signal);
        server.restart();
        server.await_state(&server.create(&task), "SYSTEM_ERROR");
    }
    assert_eq!(server.log().matches("node-launched").count(), 1);
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_gpu_that_a_task_has_is_not_given_to_another_by_the_next_server() {
    let nodes = "name,vcpus,memory_mib,usable_memory_mib,price_on_demand,gpus\ngpu,3,500,400,1,2\n";
    let mut server = plain("").file("nodes.csv", nodes).env("CUDA_VISIBLE_DEVICES", "3,6").start();
    let begin = |server: &Server, name: &str| {
        let line = format!("echo $CUDA_VISIBLE_DEVICES > new; mv new {name}; await {name}-ends");
        let mut task = counted(&server.setup, name, &line);
        task["resources"]["backend_parameters"] = json!({"gpus": "1"});
        let id = server.create(&task);
        server.setup.await_file(name);
        (id, fs::read_to_string(server.setup.path("data").join(name)).unwrap())
    };
    let (first, firsts) = begin(&server, "first");
    server.kill();
    server.restart();
    let (_, seconds) = begin(&server, "second");
    server.setup.touch("first-ends");
    server.await_state(&first, "COMPLETE");
    assert_eq!([firsts, seconds, begin(&server, "third").1], ["3\n", "6\n", "3\n"]);
}
