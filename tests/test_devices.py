import re

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ctxq_assets.cli import app
from ctxq_assets.commands import doctor
from ctxq_assets.commands.run import run
from ctxq_assets.commands.status import status
from ctxq_assets.readout import evaluate, fold
from ctxq_assets.readout.parallel import computing_on, default_device, each
from ctxq_resources.compute import device
from ctxq_resources.compute.rates import ASSUMED, Rates, keep_rates, rates_for
from ctxq_resources.compute.settings import GceSettings, SlurmSettings
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.model import rehearsal
from tests.support.faults import layer_off_by_one, plant_in_capture
from tests.support.lab import assert_same_tables

needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_a_card])]


def evaluated(**options):
    rng = np.random.default_rng(0)
    features = {"ctx": rng.normal(size=(9, 1, 12)), "full": rng.normal(size=(9, 12, 12))}
    targets = features["ctx"] + features["full"] + rng.normal(size=(9, 12, 12))
    labels = {"families": np.arange(9) % 3, "query_folds": np.arange(12) % 3}
    return evaluate(targets, features, {"both": ["ctx", "full"]}, **labels, rank=4, permutations=21, **options)


@pytest.fixture
def quick_timing(monkeypatch):
    monkeypatch.setattr(rehearsal, "TIMED", dict.fromkeys(rehearsal.TIMED, rehearsal.TINY))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("where", DEVICES)
def test_the_gates_pass_on_the_fast_path(where, dtype):
    gates = rehearsal.rehearse_gates(where, dtype)
    assert {gate.name: gate.status for gate in gates} == dict.fromkeys(
        ["decoding", "capture_identity", "mask"], "passed"
    )
    assert re.search(r"\d\.\de[-+]\d+ from the query run alone", gates[-1].detail)
    assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cuda.cudnn_sdp_enabled())


@pytest.mark.cuda
@needs_a_card
def test_the_readout_on_a_gpu_equals_the_cpus():
    gpu, cpu = evaluated(device="cuda"), evaluated(device="cpu")
    assert gpu.skill == pytest.approx(cpu.skill, abs=1e-4)
    assert gpu.null["both"] == pytest.approx(cpu.null["both"], abs=1e-3)


@pytest.mark.cuda
@needs_a_card
def test_a_study_on_a_gpu_equals_one_on_the_cpu(lab, reference, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the child alone, since this process has its card already
    assert lab.cli("run").returncode == 0
    assert reference.grid().model.for_gpu and not lab.grid().model.for_gpu
    assert_same_tables(lab, reference)


def test_evaluate_stays_on_the_device_that_it_is_given(monkeypatch):
    expected = evaluated(device="cpu").skill
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with computing_on("cpu"):
        assert each(lambda _: default_device().type, range(3)) == ["cpu"] * 3
    assert default_device().type == "cuda" and evaluated(device="cpu").skill == expected
    for name in ("gpu", "meta"):
        with pytest.raises(InputError, match=f"`device` cannot be '{name}'"):
            evaluated(device=name)


def test_tf32_is_off_inside_the_readout_and_the_users_choice_comes_back():
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = True
    with computing_on(None):
        inside = matmul.allow_tf32
    after, matmul.allow_tf32 = matmul.allow_tf32, False
    assert after and not inside


def test_the_readout_shrinks_its_batch_when_memory_runs_out(monkeypatch):
    expected, real, room = evaluated().null["both"], fold.FoldSolver.errors, 3

    def errors(solver, draws, screen):
        if draws.count > room:
            raise torch.OutOfMemoryError
        return real(solver, draws, screen)

    monkeypatch.setattr(fold.FoldSolver, "errors", errors)
    assert evaluated().null["both"] == pytest.approx(expected, abs=1e-5)
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        evaluated()


def test_run_and_status_name_the_device_and_say_when_a_cpus_home_meets_a_gpu(lab, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "installed_card", lambda: None)
    run(lab.edit(model={"dtype": "auto"}).project, [], [], "prompts", yes=False)
    assert re.search(r"Device: the CPU of .*\. Dtype: float32\. Engine: transformers\.\n", capsys.readouterr().out)
    monkeypatch.setattr("ctxq_assets.commands.hardware.local_device", lambda: device.Device("NVIDIA H100", True))
    status(lab.project)
    assert "H100. Dtype: float32. Engine: transformers.\nThis home chose its dtype" in capsys.readouterr().out


def test_status_takes_its_time_from_the_rates_that_the_doctor_measured(lab, quick_timing, capsys):
    status(lab.project)
    assert "are assumed, not measured" in capsys.readouterr().out
    doctor.doctor(lab.project)
    assert "passes decoding, capture_identity, mask, ridge" in capsys.readouterr().out
    measured = rates_for(None)
    assert measured.measured_on and measured.capture_tflops > 0

    def hours_at(tflops):
        keep_rates(measured.model_copy(update={"capture_tflops": tflops, "decode_tflops": tflops}))
        status(lab.project)
        return float(re.search(r"([\d.]+) hours, if every answer.*\n.*were measured", capsys.readouterr().out)[1])

    assert hours_at(1e-10) == pytest.approx(10 * hours_at(1e-9), rel=0.02)


def test_rates_serve_only_studies_on_their_own_device():
    keep_rates(card := Rates(device="NVIDIA H999", is_gpu=True, capture_tflops=500, decode_tflops=50))
    assert rates_for(SlurmSettings()) == card
    assert rates_for(None) == rates_for(GceSettings(project="tiny", region="us-east4", bucket="lab")) == ASSUMED
    assert card.hours(10**9, captured=9 * 10**8, generated=0, engine="vllm") == pytest.approx(1)


def test_the_doctor_fails_on_a_planted_fault_and_on_a_card_that_torch_cannot_use(quick_timing, monkeypatch, capsys):
    plant_in_capture(monkeypatch, layer_off_by_one)
    with pytest.raises(CtxqError, match="failed: gates$"):
        doctor.doctor(None)
    assert "the capture_identity gate failed" in capsys.readouterr().out
    if not torch.cuda.is_available():
        monkeypatch.setattr(doctor, "installed_card", lambda: "NVIDIA H100")
        with pytest.raises(CtxqError, match="cannot use the GPU"):
            doctor._device("float32", heavy_work_runs_here=True)


def test_the_version_is_printed():
    assert re.fullmatch(r"ctxq \d+\.\d+\.\d+\n", CliRunner().invoke(app, ["--version"]).output)
