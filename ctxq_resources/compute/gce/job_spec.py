"""The Cloud Batch job that runs a task on A100s."""

import io
import zipfile
from importlib import metadata
from pathlib import Path

from google.cloud import batch_v1 as batch

from ctxq_resources.compute.settings import GceSettings

MACHINE, GPU, CPU_MILLI, MEMORY_MIB = "a2-ultragpu-1g", "nvidia-a100-80gb", 11_000, 150_000
PREEMPTION_CODES = (50001, 50002, 50003, 50004, 50006)  # 50005 is the time limit
SAME_VERSIONS = ("transformers", "accelerate", "peft", "scipy", "pydantic", "google-cloud-storage")


def code_archive() -> bytes:
    """Returns this exact source, with fixed dates so that equal code gives equal bytes."""
    root, buffer = Path(__file__).parents[3], io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(
            file for package in ("ctxq_assets", "ctxq_resources") for file in (root / package).rglob("*.py")
        ):
            archive.writestr(
                zipfile.ZipInfo(path.relative_to(root).as_posix()), path.read_bytes(), zipfile.ZIP_DEFLATED
            )
    return buffer.getvalue()


def job_spec(settings: GceSettings, address: str, code: str, job: str, shares: int, seconds: int) -> batch.Job:
    """`seconds` limits each attempt at each share."""
    bootstrap = Path(__file__).with_name("bootstrap.py").read_text()
    requirements = [f"{name}=={metadata.version(name)}" for name in SAME_VERSIONS]
    container = {
        "image_uri": settings.image,
        "entrypoint": "python3",
        "commands": ["-c", bootstrap, address, code, job, *requirements],
        "options": "--ipc=host",
    }
    task = {
        "runnables": [{"container": container}],
        "compute_resource": {"cpu_milli": CPU_MILLI, "memory_mib": MEMORY_MIB},
        "max_run_duration": {"seconds": seconds},
        "max_retry_count": settings.retries,
        "lifecycle_policies": [{"action": "RETRY_TASK", "action_condition": {"exit_codes": PREEMPTION_CODES}}],
        "environment": {"secret_variables": {"HF_TOKEN": settings.token_secret} if settings.token_secret else {}},
    }
    machine = {
        "machine_type": MACHINE,
        "provisioning_model": settings.provisioning.upper(),
        "boot_disk": {"size_gb": settings.disk_gb, "type_": "pd-balanced"},
        "reservation": "NO_RESERVATION" if settings.provisioning == "flex_start" else None,
        "accelerators": [{"type_": GPU, "count": 1, "driver_version": settings.driver}] if settings.driver else [],
    }
    return batch.Job(
        task_groups=[{"task_spec": task, "task_count": shares, "parallelism": shares, "task_count_per_node": 1}],
        allocation_policy={
            "instances": [{"policy": machine, "install_gpu_drivers": True}],
            "service_account": {"email": settings.service_account} if settings.service_account else None,
            "network": _network(settings),
        },
        labels={"tool": "ctxq"},
        logs_policy={"destination": "CLOUD_LOGGING"},
    )


def _network(settings: GceSettings) -> dict[str, object] | None:
    """Batch wants both full names. A network that made its own subnetworks gave them its name."""
    if settings.external_address and not settings.network:
        return None
    network = settings.network or "default"
    subnetwork = settings.subnetwork or network.rpartition("/")[2]
    if "/" not in network:
        network = f"projects/{settings.project}/global/networks/{network}"
    if "/" not in subnetwork:
        owner = network.split("/")[1]  # in a shared VPC, another project
        subnetwork = f"projects/{owner}/regions/{settings.region}/subnetworks/{subnetwork}"
    interface = {"network": network, "subnetwork": subnetwork, "no_external_ip_address": not settings.external_address}
    return {"network_interfaces": [interface]}
