import io
import itertools
import json
import signal
import subprocess
import threading
import time
import zipfile
from collections import Counter
from types import SimpleNamespace

import dagster as dg
import pytest
import requests
from gcp_storage_emulator.server import create_server
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from ctxq_assets.assets.work import model as model_work
from ctxq_assets.assets.work.estimate import estimate
from ctxq_assets.catalogue import open_project
from ctxq_assets.commands import doctor
from ctxq_assets.commands.run import run
from ctxq_assets.commands.status import describe
from ctxq_assets.graph.assets import study_assets
from ctxq_assets.graph.resources import resources
from ctxq_assets.lineage.plan import Plan
from ctxq_resources.compute.gce import batch as batch_module
from ctxq_resources.compute.gce import preflight
from ctxq_resources.compute.gce.access import check_bucket
from ctxq_resources.compute.gce.job_spec import job_spec
from ctxq_resources.compute.ledger import hours_used
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import GateFailed
from ctxq_resources.model import engines
from ctxq_resources.progress import listening
from ctxq_resources.store import lease
from ctxq_resources.store.backends import Bucket
from ctxq_resources.store.opening import open_store
from tests.support.batch_stand_in import BatchStandIn
from tests.support.errands import Errand
from tests.support.lab import assert_same_tables
from tests.support.ports import free_port, wait_for
from tests.support.ui import check_statuses

pytestmark = pytest.mark.gce
GCE = {"project": "tiny", "region": "us-central1", "bucket": "lab/study"}
START_UP_HOURS = GceSettings.start_up_hours


@pytest.fixture
def batch(lab, monkeypatch):
    port, batch = free_port(), BatchStandIn()
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="lab")
    emulator.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("CTXQ_BATCH_ENDPOINT", f"http://127.0.0.1:{batch.server_port}")
    monkeypatch.setenv("CTXQ_POLL_SECONDS", "0.2")
    batch.bucket = storage.Client("tiny", AnonymousCredentials()).bucket("lab")
    lab.edit(gce=GCE)
    yield batch
    batch.shutdown()
    emulator.stop()
    assert not batch.unfinished


def shards(batch, kind=""):
    """When each was written."""
    return {blob.name: blob.updated for blob in batch.bucket.list_blobs(prefix=f"study/shards/{kind}")}


def test_a_study_runs_to_its_report_on_two_vms_and_equals_a_local_run(
    lab, batch, reference, monkeypatch, calls, one_figure
):
    monkeypatch.setattr(model_work, "CELLS_WORTH_A_VM", 8)
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    secret = "projects/tiny/secrets/hub/versions/latest"
    lab.with_transfer().edit(gce={"gpus": 2, "readout": True, "token_secret": secret})
    with pytest.raises(CtxqError, match="nothing more was rented.*--yes"):
        run(lab.project, [], [], None, yes=False)
    assert not batch.jobs
    run(lab.project, [], [], None, yes=True)
    assert not calls and (lab.home / "report" / "index.html").exists()
    assert [job["taskGroups"][0]["taskCount"] for job in batch.jobs.values()] == ["2", "2"]  # the model, the read-out
    assert "hf_private" not in json.dumps(batch.jobs) and secret in json.dumps(batch.jobs)
    assert_same_tables(lab, reference, genre="chat")
    assert 0 < hours_used(lab.project.store) < 4 * (START_UP_HOURS + 0.1)


def test_preemption_and_flaky_replies_redo_no_finished_shard(lab, batch, reference, monkeypatch):
    finished, real, count = {}, requests.adapters.HTTPAdapter.send, itertools.count()

    def preempt_once():
        if not finished and shards(batch, "answers"):
            finished.update(shards(batch))
            return 50001

    def flaky_storage(self, request, **options):
        if "/storage/" in request.url and (number := next(count)) in (5, 30, 60):
            request.url = f"http://127.0.0.1:{batch.server_port}/v1/nothing"
            batch.replies.append(429 if number == 5 else 503)
        return real(self, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", flaky_storage)
    lab.build("prompts")
    batch.interference, batch.replies, batch.lose_reply = preempt_once, [429, 503], True
    lab.build()
    assert (len(batch.jobs), batch.attempts) == (1, 2)
    assert finished.items() <= shards(batch).items() and len(shards(batch, "answers")) == 2
    assert_same_tables(lab, reference)


def rent(**settings):
    """Sends a job that needs no study."""
    store = open_store("gs://lab/study", "tiny")
    batch_module.Batch(store, GceSettings(**GCE | settings), poll_seconds=0.05).run(Errand(most_shares=4))


def charged():
    return hours_used(open_store("gs://lab/study", "tiny"))


@pytest.mark.parametrize(
    ("state", "event", "advice"),
    [
        ("QUEUED", "Quota checking process decided to delay scheduling", "did not say which"),
        ("QUEUED", "due to inadequate quotas for SSD_TOTAL_GB", "SSD_TOTAL_GB in us-central1, .*`gce.disk_gb`"),
        ("SCHEDULED", "CODE_GCE_QUOTA_EXCEEDED: Quota 'GPUS_ALL_REGIONS' exceeded", "GPUS_ALL_REGIONS over all"),
        ("SCHEDULED", "CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED", "out of stock"),
        ("FAILED", "CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED", "out of stock"),
    ],
)
def test_a_job_that_gets_no_vm_is_explained_and_costs_nothing(batch, state, event, advice):
    batch.stuck, batch.stuck_in, heard = event, state, []
    with listening(heard.append, every=60), pytest.raises(CtxqError, match=f"(still queued|FAILED).*{advice}"):
        rent(gpus=4, queue_minutes=0.005)
    assert [str(update).partition(": ")[2] for update in heard] == [event]
    assert charged() == 0


def test_a_wait_before_or_between_spells_of_running_is_not_charged(batch, monkeypatch):
    batch.stuck, clock = "waiting", SimpleNamespace(now=0.0)
    states = iter(["SCHEDULED", "RUNNING", "SCHEDULED", "SCHEDULED", "SCHEDULED", "SUCCEEDED"])

    def five_minutes_pass(_):
        clock.now += 300
        next(iter(batch.jobs.values()))["status"]["state"] = next(states)

    monkeypatch.setattr(batch_module, "time", SimpleNamespace(time=lambda: clock.now, sleep=five_minutes_pass))
    rent(gpus=2)
    # It was seen running once, so it ran for at most the five minutes on either side.
    assert charged() == pytest.approx(2 * (10 / 60 + START_UP_HOURS))


def test_a_vm_that_fails_to_start_is_charged_its_start_up_and_its_logs_are_named(batch):
    batch.stuck, batch.stuck_in = "Failed to install the GPU driver", "FAILED"
    with pytest.raises(CtxqError, match="`gce.driver`.*while starting up.*gcloud logging read .*uid-7.*logging.viewer"):
        rent()
    assert charged() == pytest.approx(START_UP_HOURS)


def test_a_vm_with_no_cuda_stops_at_once_with_torchs_reason(batch):
    batch.vm_variables = {"PIP_NO_INDEX": "1", "CUDA_VISIBLE_DEVICES": ""}
    with pytest.raises(CtxqError, match="worker 0 .* cannot use the GPU: .*(CUDA|NVIDIA)"):
        rent()
    assert batch.attempts == 1 and not list(batch.bucket.list_blobs(prefix="study/errands"))


def test_a_transformers_that_the_images_vllm_rejects_is_refused_before_renting(lab, batch, monkeypatch):
    monkeypatch.setattr(preflight, "metadata", SimpleNamespace(version=lambda _: "5.28.0"))
    with pytest.raises(CtxqError, match="nothing was rented.*Transformers 5.28.0.*<5.28"):
        lab.edit(model={"engine": "vllm"}).build()
    assert not batch.jobs and charged() == 0


def test_one_partition_from_the_ui_rents_only_for_itself(lab, batch, instance):
    lab.with_transfer().build("prompts")
    batch.stuck, project = "waiting", lab.edit(gce={"queue_minutes": 0.001}).project
    chosen = dg.materialize(
        study_assets(Plan(project)),
        selection=["completions"],
        partition_key="parent/tasks",
        resources=resources(project),
        instance=instance,
        raise_on_error=False,
    )
    (job,) = project.store.records("jobs").values()
    assert not chosen.success and [order["owner"] for order in job["task"]["orders"]] == ["completions/parent/tasks"]


def test_the_doctor_tries_the_cloud_and_rents_nothing(lab, batch, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_gates", lambda *_: "tried elsewhere")
    monkeypatch.setattr(doctor, "_rates", lambda *_: "tried elsewhere")
    doctor.doctor(lab.project)
    assert "ok      bucket: gs://lab/study can be written" in capsys.readouterr().out
    batch.denied, batch.refusal = {"batch.jobs.create"}, "Batch API has not been used in project"
    with pytest.raises(CtxqError, match="failed: Batch, permissions$"):
        doctor.doctor(lab.project)
    assert "you lack roles/batch.jobsEditor" in capsys.readouterr().out
    with pytest.raises(CtxqError, match="cannot use gs://absent.*Create the bucket"):
        check_bucket(open_store("gs://absent", "tiny"))
    assert not batch.jobs and not list(batch.bucket.list_blobs())


def test_a_refused_job_costs_nothing(lab, batch):
    batch.refusal = "Quota exceeded"
    with pytest.raises(CtxqError, match="refused.*lacks quota"):
        lab.build()
    assert hours_used(lab.project.store) < 1e-3


def test_a_crash_is_not_retried_and_the_workers_error_is_shown(lab, batch):
    batch.interference = lambda: 137
    with pytest.raises(CtxqError, match="FAILED.*exit code 137"):
        lab.with_transfer().build()
    assert (
        batch.attempts == 1 and lab.state("completions/parent/tasks").status == "failed"
    )  # so no schedule rents again
    batch.interference = lambda: None
    for blob in batch.bucket.list_blobs(prefix="study/weights/"):
        blob.upload_from_string(b"damaged")
    with pytest.raises(CtxqError, match="worker 0 .* failed: the bucket's copy"):
        lab.build()
    assert "worker 0" in lab.state("completions/parent/chat").reason


def started_run(lab, batch):
    lab.build("prompts")
    process = subprocess.Popen(lab.command("run", "--yes"), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    wait_for(lambda: batch.jobs)
    return process


def test_an_interrupt_cancels_the_job(lab, batch):
    batch.stuck = "waiting"
    process = started_run(lab, batch)
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 130
    assert [job["status"]["state"] for job in batch.jobs.values()] == ["CANCELLED"]


def test_a_restart_reattaches_rather_than_pays_twice(lab, batch):
    process = started_run(lab, batch)
    process.kill()
    process.wait()
    lab.build("feature_packs_mix")
    assert (len(batch.jobs), batch.attempts) == (1, 1)
    lab.edit(regeneration=6).build("feature_packs_mix")  # a gate alone starts no VM
    assert len(batch.jobs) == 1


def test_the_cap_covers_every_retry_and_earlier_jobs(lab, batch):
    batch.interference = lambda: 50001
    with pytest.raises(CtxqError, match="preempted"):
        lab.edit(gce={"max_gpu_hours": 1.1, "retries": 2}).build()
    limit = float(next(iter(batch.jobs.values()))["taskGroups"][0]["taskSpec"]["maxRunDuration"][:-1]) / 3600
    assert batch.attempts == 3 and 3 * (limit + START_UP_HOURS) <= 1.1
    with pytest.raises(CtxqError, match="nothing was rented: 0.2 of the cap of 1.1"):
        lab.build()
    assert len(batch.jobs) == 1


def test_a_bucket_takes_one_writer_until_its_lease_ends_or_lapses(lab, batch, tmp_path, monkeypatch):
    other = open_project(str(lab.path), tmp_path / "another home")
    with lab.project.lock():
        with pytest.raises(StoreError, match=f"{lab.home} on .* takes one writer at a time"), other.lock():
            pass
        project = lab.project
    with other.lock():
        later = time.time() + lease.LAPSE_SECONDS
        monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: later))
        with project.lock(), pytest.raises(StoreError, match="one writer"):
            other.store.put_json("too late")


def test_a_gate_that_fails_on_a_vm_is_laid_to_its_own_partition(lab, batch, monkeypatch):
    real = batch_module.code_archive

    def with_a_leaking_mask():
        with zipfile.ZipFile(buffer := io.BytesIO(real()), "a") as archive:
            source = archive.read("ctxq_resources/model/masking.py").decode()
            with pytest.warns(UserWarning, match="Duplicate name"):
                fault = "\nMaskProbe.gate = Gate('mask', 'failed', 'it leaks')\n"
                archive.writestr("ctxq_resources/model/masking.py", source + fault)
        return buffer.getvalue()

    monkeypatch.setattr(batch_module, "code_archive", with_a_leaking_mask)
    with pytest.raises(GateFailed):
        run(lab.project, [], [], None, yes=True)
    with dg.DagsterInstance.from_config(str(lab.home / "dagster")) as instance:
        shown = check_statuses(instance, lab)
    failed = {name for name, status in shown.items() if "FAILED" in status}
    assert failed == {"feature_packs_last/parent/chat mask"}
    assert lab.state("feature_packs_pool/pooled/chat").status == "blocked"
    assert len(batch.jobs) == 1


def test_a_bucket_is_read_a_layer_at_a_time(lab, batch, reference, monkeypatch):
    lab.path.write_text(reference.path.read_text())
    lab.edit(store="gs://lab/study").build("target_packs")
    real, read = storage.Blob.download_as_bytes, []

    def download(blob, **options):
        read.append((blob.name, len(data := real(blob, **options))))
        return data

    monkeypatch.setattr(storage.Blob, "download_as_bytes", download)
    assert lab.results.activations("parent/chat", "target", 1).shape == (7, 8, 32)
    assert sum(size for name, size in read if name.endswith("safetensors")) < 0.25 * max(
        lab.project.store.blobs().values()
    )


def test_the_readout_downloads_each_row_once_in_parallel_as_status_says(lab, batch, reference, monkeypatch):
    lab.path.write_text(reference.path.read_text())
    monkeypatch.setattr(engines, "shard_cells", lambda *_: 16)  # so that a layer's rows lie in several files
    lab.edit(store="gs://lab/study").with_transfer().build("feature_packs_mix")
    plan = Plan(lab.project)
    cost = estimate(plan, plan.nodes)
    assert any(line.startswith("To download from the bucket") for line in describe(lab.project, cost))
    rows = {shard["files"]["rows"] for shard in lab.project.store.records("shards/rows").values()}
    real, requests_made, threads = Bucket.read, Counter(), set()

    def read(bucket, path, start=0, stop=None):
        if stop and start > 8:  # a tensor, and no header
            requests_made[path.removeprefix("blobs/"), start, stop] += 1
            threads.add(threading.current_thread().name.rpartition("_")[2])
        return real(bucket, path, start, stop)

    monkeypatch.setattr(Bucket, "read", read)
    lab.build("nulls")
    assert {count for (file, *_), count in requests_made.items() if file in rows} == {1}
    assert {"0", "1"} <= threads
    downloaded = sum((stop - start) * count for (_, start, stop), count in requests_made.items())
    assert cost.downloaded_bytes / 2 < downloaded < cost.downloaded_bytes
    plan = Plan(lab.edit(readout={"permutations": 21}).project)  # nulls alone read the rows too
    assert estimate(plan, plan.nodes).downloaded_bytes == cost.downloaded_bytes


@pytest.mark.parametrize(
    ("settings", "interface"),
    [
        ({}, None),
        (
            {"external_address": False},
            ("projects/tiny/global/networks/default", "projects/tiny/regions/us-central1/subnetworks/default", True),
        ),
        (
            {"network": "projects/host/global/networks/lab", "subnetwork": "gpus"},
            ("projects/host/global/networks/lab", "projects/host/regions/us-central1/subnetworks/gpus", False),
        ),
    ],
)
def test_a_job_asks_for_its_driver_and_its_network(batch, settings, interface):
    batch.stuck, batch.stuck_in = "done", "SUCCEEDED"
    rent(**settings)
    policy = next(iter(batch.jobs.values()))["allocationPolicy"]
    assert policy["instances"][0]["policy"]["accelerators"][0]["driverVersion"].startswith("580.")
    interfaces = policy.get("network", {}).get("networkInterfaces", [])
    found = [(one["network"], one["subnetwork"], one.get("noExternalIpAddress", False)) for one in interfaces]
    assert found == ([interface] if interface else [])


@pytest.mark.parametrize(
    ("provisioning", "reservation"), [("spot", ""), ("standard", ""), ("flex_start", "NO_RESERVATION")]
)
def test_each_provisioning_model_makes_a_valid_job(batch, provisioning, reservation):
    spec = job_spec(GceSettings(**GCE, provisioning=provisioning), "gs://lab", "code.zip", "job", 4, 600)
    batch.stuck = "waiting"
    batch.create("jobs/job", type(spec).to_json(spec))
    policy = batch.jobs.pop("jobs/job")["allocationPolicy"]["instances"][0]["policy"]
    assert (policy["provisioningModel"], policy.get("reservation", "")) == (provisioning.upper(), reservation)
