"""The outcome of an identity gate."""

from collections.abc import Sequence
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
    def __init__(self, gates: Sequence[Gate]) -> None:
        self.gates = list(gates)
        failed = (f"the {gate.name} gate failed: {gate.detail}" for gate in gates if gate.status == "failed")
        super().__init__("; ".join(failed))


def enforce(gates: Sequence[Gate]) -> None:
    if any(gate.status == "failed" for gate in gates):
        raise GateFailed(gates)
