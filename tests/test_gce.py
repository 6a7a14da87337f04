import io
import itertools
import json
import signal
import subprocess
import time
import zipfile
from types import SimpleNamespace

import dagster as dg
import pytest
import requests
from gcp_storage_emulator.server import create_server
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from ctxq_assets.assets.work import model as model_work
from ctxq_assets.catalogue import open_project
from ctxq_assets.commands.run import run
from ctxq_resources.compute import batch as batch_module
from ctxq_resources.compute.job_spec import job_spec
from ctxq_resources.compute.ledger import START_UP_HOURS, hours_used
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.errors import CtxqError, StoreError
from ctxq_resources.gates import GateFailed
from ctxq_resources.store import lease
from tests.support.batch_stand_in import BatchStandIn
from tests.support.lab import assert_same_tables
from tests.support.ports import free_port, wait_for
from tests.support.ui import check_statuses

pytestmark = pytest.mark.gce
GCE = {"project": "tiny", "region": "us-central1", "bucket": "lab/study"}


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


@pytest.mark.parametrize(
    ("event", "advice"),
    [("CODE_GCE_QUOTA_EXCEEDED", "lacks quota"), ("CODE_GCE_ZONE_RESOURCE_POOL_EXHAUSTED", "out of stock")],
)
def test_a_job_that_stays_queued_is_cancelled_and_explained(lab, batch, event, advice):
    batch.stuck = event
    with pytest.raises(CtxqError, match=f"still queued.*{advice}"):
        lab.edit(gce={"queue_minutes": 0.005}).build()
    assert hours_used(lab.project.store) < 1e-3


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
    assert failed == {"feature_packs_last/parent/chat mask", "feature_packs_pool/pooled/chat mask"}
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


@pytest.mark.parametrize(
    ("provisioning", "reservation"), [("spot", ""), ("standard", ""), ("flex_start", "NO_RESERVATION")]
)
def test_each_provisioning_model_makes_a_valid_job(batch, provisioning, reservation):
    spec = job_spec(GceSettings(**GCE, provisioning=provisioning), "gs://lab", "code.zip", "job", 4, 600)
    batch.stuck = "waiting"
    batch.create("jobs/job", type(spec).to_json(spec))
    policy = batch.jobs.pop("jobs/job")["allocationPolicy"]["instances"][0]["policy"]
    assert (policy["provisioningModel"], policy.get("reservation", "")) == (provisioning.upper(), reservation)
