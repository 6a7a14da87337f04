"""What each element of a job asks of the cluster."""

from dataclasses import dataclass

from ctxq_resources.compute.settings import SlurmSettings
from ctxq_resources.compute.slurm.commands import Nodes, ask, partitions
from ctxq_resources.errors import InputError

USUAL_CPUS, USUAL_MEMORY_MB = 4, 48 * 1024  # for each GPU; enough to load a 7B model, or to fit one of its layers


@dataclass(frozen=True)
class Request:
    options: dict[str, str | int]  # of `sbatch`, by their long names
    most_minutes: int | None

    def minutes(self, seconds: int) -> int:
        """Returns a time limit that both the cap and the partition allow."""
        return min(seconds // 60, self.most_minutes) if self.most_minutes else seconds // 60


def request_for(settings: SlurmSettings) -> Request:
    """Fits the settings to the partition's nodes, and refuses a partition that could never run the job."""
    nodes = _suitable_nodes(settings)
    gpus = settings.gpus_a_share
    memory_mb = min(USUAL_MEMORY_MB * gpus, max(one.memory_mb for one in nodes) // 2)
    options: dict[str, str | int] = {
        "cpus-per-task": settings.cpus or min(USUAL_CPUS * gpus, max(one.cpus for one in nodes)),
        "mem": f"{settings.memory_gb * 1024 if settings.memory_gb else memory_mb}M",
    }
    options |= settings.model_dump(include={"partition", "account", "qos", "constraint"}, exclude_none=True)
    if settings.has_gpus:
        options["gres"] = f"gpu:{settings.gpu_type}:{gpus}" if settings.gpu_type else f"gpu:{gpus}"
    return Request(options, min((one.minutes for one in nodes if one.minutes), default=None))


def check_request(settings: SlurmSettings) -> str:
    """Has Slurm judge a job like the study's, without submitting it."""
    request = request_for(settings)
    minutes = request.minutes(int(settings.max_run_hours * 3600))
    options = [f"--{name}={value}" for name, value in request.options.items()]
    ask("sbatch", "--test-only", f"--time={minutes}", *options, "--wrap=true")
    return f"Slurm would accept {' '.join(options)} for {minutes} minutes"


def _suitable_nodes(settings: SlurmSettings) -> list[Nodes]:
    everything = partitions()
    if settings.partition:
        chosen = [one for one in everything if one.partition.rstrip("*") in settings.partition.split(",")]
    else:
        chosen = [one for one in everything if one.partition.endswith("*")]
    label = f"partition `{settings.partition}`" if settings.partition else "default partition"
    if not chosen:
        raise InputError(f"slurm.partition: the cluster has no {label}, only {_names(everything)}")
    if not settings.has_gpus:
        return chosen
    if suitable := [one for one in chosen if one.has_gpus(settings.gpu_type)]:
        return suitable
    others = _names([one for one in everything if one.has_gpus(settings.gpu_type)])
    kind = f"`{settings.gpu_type}` GPUs" if settings.gpu_type else "GPUs"
    remedy = f"These have them: {others}" if others else "Nor has any other. To run on CPUs, set `gpus_per_task: 0`"
    raise InputError(f"slurm.partition: the {label} has no {kind}. {remedy}")


def _names(nodes: list[Nodes]) -> str:
    return ", ".join(dict.fromkeys(one.partition.rstrip("*") for one in nodes))
