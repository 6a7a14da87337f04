import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ctxq_assets.assets.work import model as model_work
from ctxq_resources.compute.ledger import hours_used, open_jobs
from ctxq_resources.compute.settings import SlurmSettings
from ctxq_resources.compute.slurm.cluster import Cluster
from ctxq_resources.compute.slurm.request import check_request
from ctxq_resources.compute.slurm.usage import usage_of
from ctxq_resources.errors import CtxqError
from ctxq_resources.progress import listening
from ctxq_resources.store.opening import open_store
from tests.support.errands import Errand
from tests.support.lab import assert_same_tables
from tests.support.ports import wait_for
from tests.support.slurm import loopback_slurm, slurm_says, why_no_slurm

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.xdist_group("slurm"),
    pytest.mark.skipif(bool(why_no_slurm()), reason=str(why_no_slurm())),
]
ON_CPUS = {"gpus_per_task": 0, "cpus": 1}


@pytest.fixture(scope="module")
def daemons():
    with loopback_slurm():
        yield


@pytest.fixture(autouse=True)
def slurm(daemons, monkeypatch):
    monkeypatch.setenv("CTXQ_POLL_SECONDS", "0.2")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    yield
    try:
        wait_for(lambda: not queue(), 30)
    finally:
        slurm_says("scancel", "--user=root")


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "a store"))


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(1)
    yield pool.submit
    slurm_says("scancel", "--user=root")
    pool.shutdown()


def queue(state="PENDING,RUNNING,COMPLETING"):
    return slurm_says("squeue", "--noheader", "--all", "--array", f"--states={state}", "--format=%i").split()


def jobs(store):
    return sorted(store.records("jobs").values(), key=lambda job: job["created"])


def cluster(store, **settings):
    return Cluster(store, SlurmSettings(**ON_CPUS | settings), poll_seconds=0.2)


def release_requeued():
    """Slurm holds a requeued job back for two minutes, as a node refuses a credential that it has just revoked."""
    for element in queue("PENDING"):
        time.sleep(3)
        slurm_says("scontrol", "update", f"JobId={element}", "StartTime=now")


def attempt(store, number):
    """Waits until an errand is in this attempt, from 1, and returns its element's id."""

    def has_begun():
        release_requeued()
        return len(store.records("errands")) == number

    wait_for(has_begun, 60)
    return queue("RUNNING")[0]


def test_a_study_runs_as_arrays_by_context_and_by_layer_and_equals_a_local_run(lab, reference, calls, monkeypatch):
    monkeypatch.setattr(model_work, "CELLS_WORTH_A_VM", 8)
    heard = []
    with listening(lambda update: heard.append(str(update))):
        lab.edit(slurm=ON_CPUS | {"gpus": 2}).build()
    store = lab.project.store
    assert [(job["entry_point"].partition(":")[2], job["shares"]) for job in jobs(store)] == [
        ("ModelTask", 2),
        ("ReadoutTask", 2),
    ]
    assert not calls and not store.backend.sizes("weights")
    assert any("2 running" in line for line in heard) and any("%" in line for line in heard)
    assert 0 < hours_used(store) < 0.2 and not open_jobs(store)
    assert_same_tables(lab, reference)


def test_after_scancel_the_next_run_resumes(lab, reference, background):
    running = background(lab.edit(slurm=ON_CPUS | {"readout": False}).build)
    slurm_says("scancel", wait_for(lambda: queue("RUNNING"))[0])
    with pytest.raises(CtxqError, match="CANCELLED.*Run again"):
        running.result(60)
    assert lab.state("completions/parent/chat").status == "failed" and not open_jobs(lab.project.store)
    lab.build()
    assert len(jobs(lab.project.store)) == 2  # the second takes on all that the first one's failure had blocked
    assert_same_tables(lab, reference)


def test_a_killed_command_is_reattached_to_and_submits_nothing_twice(lab, reference):
    lab.edit(slurm=ON_CPUS | {"readout": False}).build("prompts")
    with subprocess.Popen(lab.command("run"), stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: queue("RUNNING") and lab.project.store.backend.sizes("reports/usage"))
        process.kill()
    assert "may still be running" in lab.cli("status").stdout
    lab.build()
    assert len(jobs(lab.project.store)) == 1
    assert_same_tables(lab, reference)


def test_the_cap_refuses_and_once_raised_covers_every_requeue(lab, reference):
    with pytest.raises(CtxqError, match="nothing was submitted.*`slurm.max_gpu_hours` to 0.6"):
        lab.edit(slurm=ON_CPUS | {"readout": False, "max_gpu_hours": 0.3}).build()
    assert not jobs(lab.project.store)
    lab.edit(slurm={"max_gpu_hours": 0.61}).build()
    (job,) = jobs(lab.project.store)
    assert slurm_says("squeue", "--noheader", "--states=all", f"--name={job['name']}", "--format=%l") == "12:00"
    assert_same_tables(lab, reference)


def test_an_element_is_requeued_near_its_time_limit_and_after_preemption(store, background):
    running = background(cluster(store).run, Errand())
    slurm_says("scancel", "--signal=USR2", attempt(store, 1))  # as Slurm does 90 seconds before the limit
    attempt(store, 2)
    slurm_says("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    attempt(store, 3)
    store.put_record("go", True)
    running.result(60)
    (job,) = jobs(store)
    usage = usage_of(store, job["name"])
    assert [one.attempt for one in usage] == [0, 1, 2]
    assert hours_used(store) == pytest.approx(sum(one.seconds for one in usage) / 3600)


def test_no_element_makes_more_attempts_than_the_cap_set_aside(store, background):
    running = background(cluster(store, retries=0).run, Errand())
    slurm_says("scontrol", "requeue", attempt(store, 1))
    wait_for(lambda: release_requeued() or not queue())
    with pytest.raises(CtxqError, match="more often than `slurm.retries`"):
        running.result(60)
    assert len(store.records("errands")) == 1


def test_an_interrupt_cancels_the_array_and_waiting_costs_nothing(store):
    def interrupt(update):
        if "2 pending (PartitionDown)" in str(update):
            signal.default_int_handler(signal.SIGINT, None)

    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        cluster(store, partition="closed", gpus=2).run(Errand(most_shares=2))
    assert not queue() and not open_jobs(store) and hours_used(store) == 0


def test_a_node_whose_gpu_torch_cannot_use_stops_at_once(store, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(CtxqError, match="worker 0 .* torch .* cannot use the GPU: .+"):
        cluster(store, gpus_per_task=1).run(Errand())
    assert not store.records("errands")


def test_the_doctor_has_slurm_judge_a_job_without_submitting_it():
    assert "--gres=gpu:pretend:1 for 30 minutes" in check_request(SlurmSettings(gpu_type="pretend"))
    with pytest.raises(CtxqError, match="sbatch.*failed"):
        check_request(SlurmSettings(gpus=2, gpus_per_task=2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"partition": "gpu"}, "no partition `gpu`, only main, urgent, closed"),
        ({"gpus_per_task": 1, "gpu_type": "a100"}, "default partition has no `a100` GPUs"),
        ({"memory_gb": 500}, "(?s)Slurm refused the job.*Memory"),
    ],
)
def test_what_the_cluster_cannot_give_is_refused_and_costs_nothing(store, settings, message):
    with pytest.raises(CtxqError, match=message):
        cluster(store, **settings).run(Errand())
    assert hours_used(store) == 0
