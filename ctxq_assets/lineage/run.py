"""A run is one thing that a user or the schedule has asked for, however many steps it takes."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.states import State
from ctxq_resources.compute.protocol import Machines


@dataclass(frozen=True)
class Run:
    """It tries afresh whatever failed or was interrupted before `retries_before`, and nothing twice."""

    machines: Machines
    scope: Collection[Node]  # all that it means to build, which one job may serve together
    retries_before: float = field(default_factory=time.time)

    def may_try(self, state: State) -> bool:
        if state.status in ("failed", "interrupted"):
            return state.since < self.retries_before
        return state.status in ("missing", "stale")
