"""Ask Slurm about partitions and jobs. None of this needs `sacct`, which many clusters lack."""

import getpass
import subprocess
from dataclasses import dataclass

from ctxq_resources.errors import CtxqError

COMMAND_SECONDS = 120
ENDED = {"COMPLETED", "CANCELLED", "FAILED", "OUT_OF_MEMORY", "DEADLINE"}
CUT_SHORT = {"PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL"}  # ended, through no fault of the work


class SlurmError(CtxqError):
    """One of Slurm's commands failed."""


@dataclass(frozen=True)
class Element:
    """One element of a job array, which does one share."""

    id: str
    share: int
    state: str
    reason: str

    @property
    def is_live(self) -> bool:
        return self.state not in ENDED | CUT_SHORT


@dataclass(frozen=True)
class Nodes:
    """The nodes of a partition that are alike."""

    partition: str
    minutes: int | None  # the partition's time limit
    cpus: int
    memory_mb: int
    resources: str  # such as "gpu:a100:4"

    def has_gpus(self, gpu_type: str | None) -> bool:
        wanted = f"gpu:{gpu_type}:" if gpu_type else "gpu"
        return any(resource.startswith(wanted) for resource in self.resources.split(","))


def ask(*command: str) -> str:
    """Runs one of Slurm's commands, and returns what it printed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_SECONDS)
    except FileNotFoundError:
        raise SlurmError(f"there is no `{command[0]}` here. Run this study on the cluster's login node") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"`{command[0]}` gave no answer in {COMMAND_SECONDS} seconds") from None
    if done.returncode:
        raise SlurmError(f"`{command[0]}` failed: {done.stderr.strip()}")
    return done.stdout


def elements(job_name: str) -> list[Element]:
    """Lists a job's elements. Slurm forgets each some minutes after it ends."""
    options = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%K|%T|%r"]
    found = []
    for line in ask("squeue", f"--name={job_name}", *options).splitlines():
        element_id, index, state, reason = line.split("|", 3)
        found.append(Element(element_id, int(index) if index.isdigit() else 0, state, reason))
    return found


def cancel(job_name: str) -> None:
    ask("scancel", f"--name={job_name}", f"--user={getpass.getuser()}")


def requeue(element: Element) -> None:
    ask("scontrol", "requeue", element.id)


def partitions() -> list[Nodes]:
    """Describes all nodes. The default partition's name ends in an asterisk."""
    found = []
    for line in ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%l|%c|%m|%G").splitlines():
        name, limit, cpus, memory, resources = line.split("|", 4)
        found.append(Nodes(name, _minutes(limit), int(cpus.rstrip("+")), int(memory.rstrip("+")), resources))
    return found


def _minutes(limit: str) -> int | None:
    """Reads [days-][hours:]minutes:seconds. Anything else, such as "infinite", is no limit."""
    if ":" not in limit:
        return None
    days, _, clock = limit.rpartition("-")
    *hours, minutes, _ = map(int, clock.split(":"))
    return (int(days or 0) * 24 + sum(hours)) * 60 + minutes
