"""`ctxq doctor`. It tries this machine, and a study's cloud or cluster, and rents and submits nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import torch

from ctxq_assets.assets.inputs.model_files import StudyModel, repositories_of
from ctxq_assets.commands.hardware import hardware_lines
from ctxq_assets.commands.terminal import say
from ctxq_assets.lineage.project import Project
from ctxq_assets.readout.parallel import computing_on, default_device
from ctxq_assets.readout.ridge_gate import ridge_gate
from ctxq_resources.compute.device import installed_card, local_device
from ctxq_resources.compute.rates import Rates, keep_rates, rates_file
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.compute.slurm.request import check_request
from ctxq_resources.compute.worker import require_cuda
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import enforce
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.rehearsal import measure_speeds, rehearse_gates
from ctxq_resources.model.resolving import usual_dtype
from ctxq_resources.model.vllm_engine import require_vllm


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]  # it says what it found, or raises


def doctor(project: Project | None) -> None:
    """Runs every check, whatever becomes of the others."""
    failed = []
    for check in _checks(project):
        try:
            say(f"ok      {check.name}: {check.run()}")
        except Exception as error:  # a broken driver or sign-in can raise anything
            cause = str(error) if isinstance(error, CtxqError) else f"{type(error).__name__}: {error}"
            say(f"failed  {check.name}: {cause}", "red")
            failed.append(check.name)
    if failed:
        raise CtxqError(f"these checks failed: {', '.join(failed)}")
    say("Every check passed.")


def _checks(project: Project | None) -> Iterator[Check]:
    remote = project.study.remote if project else None
    device, dtype = default_device().type, usual_dtype()
    if project and not remote and project.study.model.dtype != "auto":
        dtype = project.study.model.dtype
    yield Check("device", partial(_device, dtype, heavy_work_runs_here=not remote))
    yield Check("gates", partial(_gates, device, dtype))
    yield Check("rates", partial(_rates, device, dtype))
    if project is None:
        return
    yield Check("model", partial(_model, project))
    if project.study.slurm:
        yield Check("cluster", partial(check_request, project.study.slurm))
    if project.store.backend.is_remote:
        from ctxq_resources.compute.gce import access

        yield Check("bucket", partial(access.check_bucket, project.store))
        if gce := project.study.gce:
            yield Check("Batch", partial(access.check_batch, project.store, gce))
            yield Check("permissions", partial(access.check_permissions, gce))
            yield Check("VMs", partial(_vms, project, gce))


def _device(dtype: str, heavy_work_runs_here: bool) -> str:
    if torch.cuda.is_available() or (heavy_work_runs_here and installed_card()):
        require_cuda()  # a card that torch cannot use would stand idle
        card = torch.cuda.get_device_properties(0)
        return f"{card.name} with {card.total_memory / 2**30:.0f} GiB, in {dtype}; torch {torch.__version__}"
    return f"the CPU with {torch.get_num_threads()} threads, in {dtype}; torch {torch.__version__}"


def _gates(device: str, dtype: str) -> str:
    with computing_on(device):
        gates = [*rehearse_gates(device, dtype), ridge_gate()]
    enforce(gates)
    passed = ", ".join(gate.name for gate in gates if gate.status == "passed")
    warnings = "".join(f"; {gate.name} warned: {gate.detail}" for gate in gates if gate.status == "warned")
    return f"a tiny model passes {passed}{warnings}"


def _rates(device: str, dtype: str) -> str:
    speeds, here = measure_speeds(device, dtype), local_device()
    if here.is_gpu and device == "cpu":
        raise CtxqError(f"they are not kept, since they are the CPU's and not those of {here.name}")
    rates = Rates(
        device=here.name,
        is_gpu=here.is_gpu,
        capture_tflops=speeds.capture_tflops,
        decode_tflops=speeds.decode_tflops,
        measured_on=date.today().isoformat(),
    )
    keep_rates(rates)
    figures = f"{rates.capture_tflops:.3g} TFLOP/s in capture and {rates.decode_tflops:.3g} in decoding"
    return f"{figures}, kept in {rates_file()} for `ctxq status`"


def _models(project: Project) -> list[ModelIdentity]:
    """Resolves the study's own model, and then each compared one."""
    study = project.study
    return [StudyModel(project, spec).identify()[0] for spec in (study.model, *study.compare.values())]


def _model(project: Project) -> str:
    models = _models(project)
    if any(model.engine == "vllm" for model in models) and not project.study.gce:
        require_vllm()
    return " ".join(hardware_lines(project.study, models[0]))


def _vms(project: Project, gce: GceSettings) -> str:
    from ctxq_resources.compute.gce.preflight import check_access, check_transformers

    models = _models(project)
    if any(model.engine == "vllm" for model in models):
        check_transformers(gce)
    check_access(gce, [repository for model in models for repository in repositories_of(model)])
    return "nothing is known against the image or the model. Quota, stock and the VMs' own account are not checked"
