"""What the model is asked to do, and how much of that the store still lacks. It needs no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ctxq_assets.tasks.grid import PromptGrid, part_of, target_read
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.reads import Prompt, Read
from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Answers, Rows, places

GENERATION_VERSION = CAPTURE_VERSION = 1


@dataclass(frozen=True)
class ModelOrder:
    """For one genre."""

    prompts: str  # the file of its grid
    max_tokens: int = 0
    settled: str | None = None  # a file of answers that are already decided; None marks one never to generate
    generate: bool = False
    targets: bool = False
    imported: list[str] = field(default_factory=list)  # prompts whose targets need no capture
    groups: list[str] = field(default_factory=list)
    again: list[str] = field(default_factory=list)  # prompts for the regeneration check


def answer_shelf(store: Store, model: ModelIdentity, max_tokens: int, again: bool = False) -> Answers:
    return Answers(
        store, "answers", GENERATION_VERSION, model.numerics, model.engine, model.stop_ids, max_tokens, again
    )


def row_shelf(store: Store, model: ModelIdentity, again: bool = False) -> Rows:
    return Rows(store, "rows", CAPTURE_VERSION, model.numerics, again)


def probe_name(model: ModelIdentity) -> str:
    return f"probes/{model.numerics}"


def passed_probe(store: Store, grid: PromptGrid) -> dict[str, Any] | None:
    """The mask's trial on this model, if it reached as far as this grid's longest context."""
    probe = store.record(probe_name(grid.model))
    return probe if probe and probe["longest"] >= max(len(line.prefix) for line in grid.lines) else None


class Backlog:
    """Looks at the store anew on each call. All orders are for one model."""

    def __init__(self, store: Store, orders: Sequence[ModelOrder]) -> None:
        self.store, self.orders = store, orders

    @cached_property
    def grids(self) -> list[PromptGrid]:
        return [PromptGrid.of(self.store.get_json(order.prompts)) for order in self.orders]

    @property
    def model(self) -> ModelIdentity:
        return self.grids[0].model

    def answers(self, order: ModelOrder, again: bool = False) -> dict[str, Any]:
        settled = self.store.get_json(order.settled) if order.settled and not again else {}
        return answer_shelf(self.store, self.model, order.max_tokens, again).known() | settled

    def _cells(self, again: bool) -> Iterator[tuple[ModelOrder, list[Prompt], dict[str, Any]]]:
        for order, grid in zip(self.orders, self.grids):
            if order.again if again else order.generate or order.targets:
                prompts = [grid.by_key[key] for key in (order.again if again else grid.by_key)]
                yield order, prompts, self.answers(order, again)

    def prompts(self, again: bool = False) -> dict[int, list[Prompt]]:
        """To generate, by token cap."""
        missing: dict[int, dict[str, Prompt]] = {}
        for order, prompts, answers in self._cells(again):
            if again or order.generate:
                missing.setdefault(order.max_tokens, {}).update({p.key: p for p in prompts if p.key not in answers})
        return {cap: list(prompts.values()) for cap, prompts in missing.items() if prompts}

    def unprobed(self) -> list[PromptGrid]:
        masked = (grid for order, grid in zip(self.orders, self.grids) if "qry_iii" in map(part_of, order.groups))
        return [grid for grid in masked if "qry_iii" not in grid.left_out and not passed_probe(self.store, grid)]

    def reads(self, again: bool = False) -> list[Read]:
        """To capture, as far as the answers so far allow."""
        wanted: list[Read | None] = []
        for order, prompts, answers in self._cells(again):
            if again or order.targets:
                imported = set() if again else set(order.imported)
                wanted += [target_read(p, answers.get(p.key)) for p in prompts if p.key not in imported]
        for order, grid in zip([] if again else self.orders, self.grids):
            probe = passed_probe(self.store, grid) or {"position_free": grid.model.rotary}
            groups = (group for group in order.groups if part_of(group) not in grid.left_out)
            wanted += [read for group in groups for line in grid.reads(group, probe["position_free"]) for read in line]
        stored = places(row_shelf(self.store, self.model, again).by_file()) if wanted else {}
        distinct = {(read.group, read.key): read for read in wanted if read}
        return [read for key, read in distinct.items() if key not in stored]
