import shlex
import socket

import pytest

PLACE = ("job", "--project=mine", "--zone=us-east5-b")
TPU = ("tpu", *PLACE, "--accelerator-type=v4-16")
ONE_TPU = ("tpu", *PLACE, "--accelerator-type=v6e-8")
GCE = ("gce", *PLACE, "--machine-type=ct6e-standard-4t", "--topology=2x4")
HOST = ("ssh", "job", "--host=me@a")
SLURM = ("slurm", "job", "--nodes=2")
TRAIN = ("--", "train", "--gin.MODEL_DIR=gs://bucket/run")
AWKWARD = (
    "--gin.TASK_FEATURE_LENGTHS={'inputs': 256,  \"targets\": 64}",
    "--gin_bindings=A = 'it''s $HOME `true` $(true); \\ * ! %j é'\nB = 2",
    "",
    "--",
)


def runs(world):
    return sorted(world.read("runs"), key=lambda run: run["host"])


@pytest.mark.parametrize(
    "route, joining", [(TPU, "--multihost"), (GCE, "--multihost"), (SLURM, "--multiprocess_gpu")]
)
def test_one_command_runs_on_every_worker_with_its_words_intact(world, route, joining):
    status, output = world.launch(route, "--env=NOTE=a 'b'", *TRAIN, *AWKWARD)
    assert status == 0, output
    assert [run["words"] for run in runs(world)] == [[*TRAIN[1:], *AWKWARD, joining]] * 2
    for run in runs(world):
        assert run["env"]["NOTE"] == "a 'b'" and "LD_LIBRARY_PATH" not in run["env"]
        assert output.count(f"{run['host']} began") == output.count(f"{run['host']} ended") == 1
    assert "banner" not in output
    assert world.count("uv", ".[cuda]" if route is SLURM else ".[tpu]")


def test_gpu_hosts_meet_at_their_coordinator(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    status, output = world.launch(HOST, "--host=b", "--host=c", f"--coordinator={address}", *TRAIN, *AWKWARD)
    assert status == 0 and "[0] met [1, 2]" in output
    assert runs(world)[2]["words"][:-3] == [*TRAIN[1:], *AWKWARD, "--multiprocess_gpu"]


@pytest.mark.parametrize("route", [TPU, SLURM])
def test_each_worker_infers_one_shard_alone(world, route):
    assert world.launch(route, "--", "infer")[0] == 0
    for number, run in zip((0, 1), runs(world), strict=True):
        assert run["words"] == ["infer", "--gin.NUM_SHARDS=2", f"--shard_id={number}"]
        assert ("TPU_PROCESS_BOUNDS" in run["env"]) == (route is TPU)


@pytest.mark.parametrize("route", [ONE_TPU, GCE[:-1]])
def test_a_preempted_spot_machine_is_made_again_and_deleted_at_the_end(world, route):
    world.arrange("plan-job-0", ["preempted"])
    status, output = world.launch(route, "--spot", "--delete-after", *TRAIN, answer="y\n")
    assert status == 0 and "Restart 1 of 20" in output and output.count("[y/N]") == 1
    assert [run["words"] for run in runs(world)] == [list(TRAIN[1:])] * 2
    assert world.count("create", "--spot") + world.count("create", "--provisioning-model=SPOT") == 2
    assert not [*world.root.glob("tpus*"), *world.root.glob("instance-*")]


@pytest.mark.parametrize(
    "flags, initiator, message",
    [((), "SERVICE", "Nothing was deleted"), (("--spot",), "USER", "no preemption")],
)
def test_other_losses_delete_nothing_unasked(world, flags, initiator, message):
    world.arrange("plan-job-0", ["preempted"])
    world.arrange("initiator", initiator)
    status, output = world.launch(ONE_TPU, *flags, *TRAIN)
    assert status == 2 and message in output and "billed" in output
    assert not world.count("delete")


@pytest.mark.parametrize("status", [1, 2])
def test_a_failure_ends_the_other_workers_and_is_not_restarted(world, status):
    world.arrange("plan-job-0", ["wait"])
    world.arrange("plan-job-1", [status])
    found, output = world.launch(TPU, "--spot", *TRAIN)
    assert found == status and f"halted, {status}" in output
    assert len(runs(world)) <= 2 and "Restart" not in output


def test_bad_input_on_one_worker_outweighs_another_s_termination(world):
    world.arrange("plan-job-0", [143])
    world.arrange("plan-job-1", [2])
    status, output = world.launch(TPU, "--poll=10", *TRAIN)
    assert status == 2 and "Restart" not in output


def test_terminations_and_reboots_restart_up_to_the_limit(world):
    world.arrange("plan-a", [143, "reboot", 143])
    status, output = world.launch(HOST, "--restarts=2", *TRAIN)
    assert status == 143 and len(runs(world)) == 3 and "No restarts left" in output


def test_a_dropped_connection_loses_and_repeats_nothing(world):
    world.arrange("drop")
    world.arrange("plan-a", ["drop"])
    status, output = world.launch(HOST, *TRAIN)
    assert status == 0 and "timed out" in output and output.count("a began") == len(runs(world)) == 1


@pytest.mark.parametrize("route, host", [(HOST, "a"), (SLURM[:2], "task-0")])
def test_a_job_outlives_its_launcher_and_can_be_rejoined_and_stopped(world, route, host):
    world.arrange(f"plan-{host}", ["wait"])
    first = world.start(route, *TRAIN)
    world.await_runs(1)
    first.kill()

    status, output = world.launch(route, *TRAIN, "--gin.TRAIN_STEPS=5")
    assert status == 2 and "another command" in output
    second = world.start(route, *TRAIN)
    assert "already running" in second.stdout.readline()
    assert world.launch(route, "--stop")[0] == 0
    assert world.finish(second)[0] == 143 and len(runs(world)) == 1
    assert f"{host} began\n{host} saved\n" in world.launch(route, "--logs")[1]


@pytest.mark.parametrize("plan, status, count", [([143, 0], 0, 2), ([143] * 3, 143, 2), ([2], 2, 1)])
def test_slurm_requeues_only_a_terminated_job(world, plan, status, count):
    world.arrange("plan-task-0", plan)
    found, output = world.launch(SLURM[:2], "--restarts=1", "--sbatch-flag=--time=1:00:00", *TRAIN)
    assert found == status and output.count("task-0 began") == count
    assert world.count("sbatch", "--time=1:00:00") == 1


def test_the_checkout_is_sent_as_it_is_and_outputs_are_spared(world):
    for name in ("my run.gin", "old.gin", "out/data/table", "out/private"):
        (world.checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (world.checkout / name).write_text(name)
    (world.checkout / "link").symlink_to("launch")
    assert world.launch(HOST, *TRAIN)[0] == 0
    sent = world.root / "homes/a/p5-jobs/job/0"
    assert (sent / "old.gin").exists() and (sent / "link").is_symlink()

    (sent / "out/weights").touch()
    (world.checkout / "old.gin").unlink()
    assert world.launch(HOST, "--send=out/data", *TRAIN)[0] == 0
    assert all((sent / name).exists() for name in ("my run.gin", "out/data/table", "out/weights"))
    assert not any((sent / name).exists() for name in ("old.gin", "out/private", ".git"))


def test_deleting_asks_first_and_lets_the_job_save(world):
    world.arrange("plan-job-0", ["wait"])
    running = world.start(GCE, "--spot", *TRAIN)
    world.await_runs(2)
    for answer in ("", "n\n"):
        status, output = world.launch(GCE[:4], "--delete", answer=answer)
        assert status == 2 and "[y/N]" in output and not world.count("delete")
    assert world.launch(GCE[:4], "--delete", "--yes")[0] == 0
    world.finish(running)
    calls = [" ".join(call) for call in world.read("calls")]
    assert next(n for n, x in enumerate(calls) if "for-good" in x) < next(
        n for n, x in enumerate(calls) if " delete " in x
    )
    assert world.count("delete") == world.count("create") == 3 and len(runs(world)) == 2


@pytest.mark.parametrize("route", [TPU, GCE, HOST, SLURM])
def test_a_dry_run_prints_commands_and_runs_none(world, route):
    cloud = ("--delete-after",) if route in (TPU, GCE) else ()
    status, output = world.launch(route, "--dry-run", *cloud, *TRAIN, AWKWARD[0])
    assert status == 0 and not world.read("calls") and not (world.checkout / "out").exists()
    commands = [shlex.split(line) for line in output.splitlines()]
    assert {command[0] for command in commands} <= {"gcloud", "ssh", "bash", "squeue", "sbatch"}
    started = [command for command in commands if "venv/bin/p5" in " ".join(command)]
    assert len(started) == (2 if cloud else 1) and "launch/setup.sh" in output
    assert any(AWKWARD[0] in word or shlex.quote(AWKWARD[0]) in word for word in started[0])
    assert all(any(verb in command for command in commands) == bool(cloud) for verb in ("create", "delete"))


@pytest.mark.parametrize(
    "mishap, value, route, message",
    [
        ("no-wheel", True, HOST, "No solution found"),
        ("down-a", True, (*HOST, "--patience=0"), "Connection timed out"),
        ("refuse", {"state": "FAILED", "failedData": {"error": {"message": "no quota"}}}, TPU, "no quota"),
        ("tpus tpu-vm", {"name": "job", "accelerator-type": "v6e-8"}, TPU, "is a v6e-8, not a v4-16"),
        ("nothing", True, (*TPU, "--create-flag=--colour=red"), "unrecognized arguments: --colour=red"),
    ],
)
def test_what_cannot_start_says_why(world, mishap, value, route, message):
    world.arrange(mishap, value)
    status, output = world.launch(route, *TRAIN)
    assert status == 2 and message in output and not runs(world)


@pytest.mark.parametrize(
    "route, words, message",
    [
        (ONE_TPU, ("--spot", "--", "train", "--gin.MODEL_DIR=/data/run"), "MODEL_DIR must be a gs://"),
        (GCE, ("--", "infer", "--gin_bindings", "INFER_OUTPUT_DIR = 'out'"), "that all workers share"),
        (TPU[:-1], TRAIN, "needs --accelerator-type"),
        (GCE, ("--topology=3x3", *TRAIN), "not a whole number"),
        (HOST, ("--send=..", *TRAIN), "inside"),
        (HOST, ("--host=-v", *TRAIN), "[USER@]HOST"),
        (HOST, ("--", "p5", "train"), "must begin with"),
        (HOST, (), "Give either"),
        (("ssh", "my job", "--host=a"), TRAIN, "lower-case"),
    ],
)
def test_bad_input_is_refused_before_anything_is_called(world, route, words, message):
    status, output = world.launch(route, *words)
    assert status == 2 and message in output and not world.read("calls")


def test_a_tpu_with_several_networks_is_reached_through_a_tunnel(world):
    world.arrange("networks", 2)
    status, output = world.launch(TPU, "--patience=0", "--login-flag=--tunnel-through-iap", *TRAIN)
    assert status == 0, output
    assert [run["host"] for run in runs(world)] == ["job-0", "job-1"]
    assert world.count("alpha") == world.count("ssh")


@pytest.mark.parametrize(
    ("flag", "cpus"), [("time=9", "4"), ("cpus-per-task=9", "9"), ("cpus-per-gpu=9", None)]
)
def test_a_slurm_task_gets_several_cpus(world, flag, cpus):
    assert world.launch(SLURM[:2], f"--sbatch-flag=--{flag}", *TRAIN)[0] == 0
    assert runs(world)[0]["env"].get("SRUN_CPUS_PER_TASK") == cpus


# What each route makes, in the order in which it is deleted.
MADE = {
    ONE_TPU: ["tpus queued-resources", "tpus tpu-vm"],
    GCE: ["instance-groups managed", "instance-templates", "resource-policies"],
}
FAULTS = ["error", "silence"]
FOR_GOOD = 1000


def left(world):
    return [kind for kinds in MADE.values() for kind in kinds if (world.root / kind).exists()]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("verb", ["list", "delete"])
@pytest.mark.parametrize(("route", "kind"), [(route, kind) for route in MADE for kind in MADE[route]])
def test_a_deletion_that_is_not_seen_to_work_is_a_failure(world, route, kind, verb, fault):
    name = "job" if kind.startswith(("tpus", "instance-groups")) else "p5-jax-job"
    world.arrange(kind, {"name": name, "accelerator-type": "v6e-8", "size": 2})
    world.arrange("preempted")  # so there is no job to stop
    world.arrange("fault", [f"{kind} {verb}", fault, 0, FOR_GOOD])
    status, output = world.launch(route, "--delete", "--yes", "--patience=0")
    assert status == 2 and "Deleted" not in output and "billed until" in output, output
    assert left(world) == [kind]


def test_deleting_what_is_not_there_says_so(world):
    status, output = world.launch(GCE, "--delete", "--yes")
    assert status == 0 and "Nothing was deleted: mine has no job" in output and "Deleted" not in output


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("route", "step"),
    [
        *((ONE_TPU, step) for step in ("queued-resources list", "queued-resources create", "tpu-vm list")),
        *((GCE, step) for step in ("managed list", "instance-templates create", "create workload-policy")),
        *((GCE, step) for step in ("managed create", "list-instances")),
        (ONE_TPU, "ssh"),
        (SLURM, "sbatch"),
    ],
)
def test_a_step_that_keeps_failing_starts_nothing(world, route, step, fault):
    world.arrange("fault", [step, fault, 0, FOR_GOOD])
    status, output = world.launch(route, "--patience=0", *TRAIN)
    assert status == 2 and "Started" not in output and "Submitted" not in output, output
    assert not runs(world) and not world.count("delete") and ("billed until" in output) == (route != SLURM)


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        (GCE[:-1], ["managed list", "error", 3, 2]),  # while it asks why a worker is silent
        (GCE[:-1], ["managed create", "error", 1, 1]),
        (ONE_TPU, ["queued-resources list", "silence", 3, 2]),
        (ONE_TPU, ["queued-resources delete", "error", 1, 1]),
    ],
)
def test_a_spot_job_outlasts_a_passing_fault(world, route, fault):
    world.arrange("plan-job-0", ["preempted"])
    world.arrange("fault", fault)
    status, output = world.launch(route, "--spot", "--delete-after", "--yes", *TRAIN)
    assert status == 0 and "Trying again" in output and "Deleted job." in output, output
    assert len(runs(world)) == 2 and not left(world)


def test_a_ready_tpu_without_workers_is_no_success(world):
    world.arrange("tpus tpu-vm", {"name": "job", "accelerator-type": "v6e-8"})
    world.arrange("networks", 0)
    status, output = world.launch(ONE_TPU, *TRAIN)
    assert status == 2 and "lists no workers" in output


@pytest.mark.parametrize(
    ("step", "fault"), [("scancel", "silence"), ("scancel", "error"), ("squeue", "error")]
)
def test_a_slurm_job_is_stopped_only_once_it_has_left_the_queue(world, step, fault):
    world.arrange("plan-task-0", ["wait"])
    first = world.start(SLURM[:2], *TRAIN)
    world.await_runs(1)
    first.kill()
    world.arrange("fault", [step, fault, 0, FOR_GOOD])
    status, output = world.launch(SLURM[:2], "--stop", "--patience=0")
    assert status == 2 and ("503" if fault == "error" else "may not have been stopped") in output
