"""The outcome of an identity gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctxq_resources.errors import CtxqError

Status = Literal["passed", "warned", "failed", "skipped"]
FAILS_UNDER, WARNS_UNDER = 0.99, 0.999


@dataclass(frozen=True)
class Gate:
    name: str
    status: Status
    detail: str
    scores: list[float] = field(default_factory=list)  # each sampled row's lowest cosine over layers


def require(name: str, faults: Sequence[str], otherwise: str) -> Gate:
    if not faults:
        return Gate(name, "passed", otherwise)
    return Gate(name, "failed", faults[0] + (f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""))


def cosine_gate(name: str, scores: Sequence[float], faults: Sequence[str] = ()) -> Gate:
    """Judges every sampled row, not the median."""
    if not scores:
        return Gate(name, "skipped", "it has no rows to compare in this partition")
    worst = min(scores)
    status: Status = "failed" if faults or worst < FAILS_UNDER else "warned" if worst < WARNS_UNDER else "passed"
    detail = f"lowest cosine {worst:.6f} over {len(scores)} rows"
    return Gate(name, status, "; ".join([detail, *list(dict.fromkeys(faults))[:3]]), list(scores))


class GateFailed(CtxqError):
    """Where a job served several partitions, `by_owner` has the gates of each one that failed, by its name."""

    def __init__(
        self, gates: Sequence[Gate], message: str = "", by_owner: Mapping[str, list[Gate]] | None = None
    ) -> None:
        self.gates, self.by_owner = list(gates), dict(by_owner or {})
        failed = (f"the {gate.name} gate failed: {gate.detail}" for gate in gates if gate.status == "failed")
        super().__init__(message or "; ".join(dict.fromkeys(failed)))


def any_failed(gates: Sequence[Gate]) -> bool:
    return any(gate.status == "failed" for gate in gates)


def enforce(gates: Sequence[Gate]) -> None:
    if any_failed(gates):
        raise GateFailed(gates)


def enforce_by_owner(gates: Mapping[str, list[Gate]]) -> None:
    """Raises if any partition's gates failed, and says whose."""
    if by_owner := {owner: own for owner, own in gates.items() if any_failed(own)}:
        raise GateFailed([gate for own in by_owner.values() for gate in own], by_owner=by_owner)
