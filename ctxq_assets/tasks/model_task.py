"""Generate and capture whatever the store lacks. Each shard is stored, and gated, as soon as it is done."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from ctxq_assets.tasks.answer_shelf import AnswerShelf
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.mask_trial import MaskOutcome
from ctxq_assets.tasks.riding import Riding
from ctxq_assets.tasks.row_gates import identity_gates
from ctxq_resources.compute.task import Share
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import GateFailed, any_failed, enforce_by_owner
from ctxq_resources.model.answer_audit import Generated
from ctxq_resources.model.audit import Captured, checked_capture
from ctxq_resources.model.capture import capture
from ctxq_resources.model.engines import Engine, Job
from ctxq_resources.model.identity import Location
from ctxq_resources.model.loaded import Way
from ctxq_resources.model.masking import probe_mask
from ctxq_resources.model.reads import Prompt, Read, in_shards
from ctxq_resources.model.riders import Riders
from ctxq_resources.progress import Tracker

SHARD_CELLS = 192


class ModelWorker:
    """It does one machine's share of a backlog. Shares divide the contexts."""

    def __init__(self, backlog: Backlog, share: Share, location: Location, device_map: str | None) -> None:
        self.backlog, self.share = backlog, share
        self.engine = Engine(backlog.model, location, device_map, backlog.orders[0].keeps_base)
        contexts = {tuple(line.prefix) for grid in backlog.grids.values() for line in grid.lines}
        in_order = sorted(contexts, key=lambda prefix: (len(prefix), prefix))
        self.share_of = {prefix: index % share.count for index, prefix in enumerate(in_order)}

    def run(self) -> None:
        # Cheap work with gates goes first, so that a broken set-up stops before the long generation.
        self._try_masks()
        if self.backlog.unanswered():
            reads = self.backlog.uncaptured()
            self._capture([read for read in reads if read.in_prefix or read.prefix not in self.share_of])
        self._generate()
        self._capture(self.backlog.uncaptured())
        self._capture_again()

    def _mine[Item: (Prompt, Read)](self, items: list[Item]) -> list[Item]:
        return [item for item in items if self.share_of.get(item.prefix, 0) == self.share.index]

    def _try_masks(self) -> None:
        gates = {}
        for owner, trial in self.backlog.untried_masks().items():
            if trial.outcome():  # another round of the same genre has just made it
                continue
            probe = probe_mask(self.engine.model(), trial.prompts)
            gates[owner] = [probe.gate]
            if not any_failed([probe.gate]):
                trial.keep(MaskOutcome(position_free=probe.position_free and trial.grid.model.rotary, gate=probe.gate))
        enforce_by_owner(gates)

    def _generate(self) -> None:
        jobs = []
        for riding in (Riding(self.backlog, again=False), Riding(self.backlog, again=True)):
            for work in self.backlog.unanswered(riding.again):
                if prompts := self._mine(work.prompts):
                    keep, riders = partial(self._keep, work.shelf, riding), partial(self._riders, riding)
                    jobs.append(Job(prompts, work.decoding, work.answer_format, keep, riders, work.earlier))
        if not jobs:
            return
        owners = [order.owner for order in self.backlog.orders if order.generate]
        tracker = Tracker("Generating" if owners else "Generating again", sum(len(job.prompts) for job in jobs))
        try:
            self.engine.answer(jobs, tracker.advance)
        except GateFailed as failure:
            enforce_by_owner(dict.fromkeys(owners, failure.gates))
            raise CtxqError(f"while generating a sample of cells again, {failure}") from failure

    def _riders(self, riding: Riding) -> Riders | None:
        if riding.again and self._plainest_way_taken() is not Way.SHARED:
            return None
        return riding.riders()

    def _keep(self, shelf: AnswerShelf, riding: Riding, generated: Generated) -> None:
        shelf.add_checked(generated.answers, generated.score)
        for captured in generated.captured:
            if riding.again:
                self._keep_again(captured)
            else:
                self._keep_rows(captured)
            riding.mark_stored(captured.reads)

    def _capture(self, reads: list[Read]) -> None:
        reads = self._mine(reads)
        tracker = Tracker("Capturing", len(reads))
        for shard in in_shards(reads, SHARD_CELLS):
            self._keep_rows(checked_capture(self.engine.model(), shard, tracker.advance))

    def _keep_rows(self, captured: Captured) -> None:
        """Stores a shard of rows, and then fails the gate of each order that has a rejected one among them."""
        keys, rows = _by_group(captured)
        rejected = [group for group in keys if any_failed(identity_gates(captured.scores, {group}))]
        self.backlog.row_shelf().add(
            keys,
            rows,
            {f"witness/{key}": row.numpy() for key, row in captured.witnesses.items()},
            scores=[asdict(score) for score in captured.scores],
            witnesses=list(captured.witnesses),
            rejected=rejected,
            way=captured.way.name,
        )
        if rejected:
            in_shard = {(read.group, read.key) for read in captured.reads}
            groups_of = {
                order.owner: {read.group for read in self.backlog.reads_of(order) if (read.group, read.key) in in_shard}
                for order in self.backlog.orders
            }
            enforce_by_owner({owner: identity_gates(captured.scores, groups) for owner, groups in groups_of.items()})

    def _capture_again(self) -> None:
        reads = self._mine(self.backlog.uncaptured(again=True))
        if not reads:
            return
        model, tracker, way = self.engine.model(), Tracker("Capturing again", len(reads)), self._plainest_way_taken()
        for shard in in_shards(reads, SHARD_CELLS):
            self._keep_again(Captured(shard, capture(model, shard, way, tracker.advance), way))

    def _plainest_way_taken(self) -> Way:
        """Returns the way for the regeneration check's rows, which have no gate to show a faster one unsound."""
        taken = {shard.get("way") for shard in self.backlog.row_shelf().whole().values()}
        return next((way for way in reversed(Way) if way.name in taken), self.engine.model().ways[0])

    def _keep_again(self, captured: Captured) -> None:
        self.backlog.row_shelf(again=True).add(*_by_group(captured), way=captured.way.name)


def _by_group(captured: Captured) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    """Returns each group's keys, and its rows as (layers, rows, hidden)."""
    keys: dict[str, list[str]] = {}
    for read in captured.reads:
        keys.setdefault(read.group, []).append(read.key)
    return keys, {group: torch.stack([captured.rows[key] for key in keys[group]], 1).numpy() for group in keys}
