"""Generate and capture whatever the store lacks. Each shard is stored, and gated, as soon as it is done."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ctxq_assets.tasks.backlog import Backlog, Unanswered
from ctxq_assets.tasks.mask_trial import MaskOutcome
from ctxq_assets.tasks.row_gates import identity_gates
from ctxq_resources.compute.task import Share
from ctxq_resources.gates import any_failed, enforce_by_owner
from ctxq_resources.model.audit import audit
from ctxq_resources.model.capture import capture
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, load
from ctxq_resources.model.masking import probe_mask
from ctxq_resources.model.reads import Item, Prompt, Read, in_shards
from ctxq_resources.model.resident import release
from ctxq_resources.model.vllm_engine import vllm_engine
from ctxq_resources.progress import Tracker

SHARD_CELLS, VLLM_SHARD_CELLS = 192, 1024
Answer = Callable[[Sequence[Prompt], Unanswered, Tracker], dict[str, list[int]]]


class ModelWorker:
    """It does one machine's share of a backlog. Shares divide the contexts."""

    def __init__(self, backlog: Backlog, share: Share, location: str, device_map: str | None) -> None:
        self.backlog, self.share, self.location, self.device_map = backlog, share, location, device_map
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
        self._capture(self.backlog.uncaptured(again=True), again=True)

    @property
    def model(self) -> LoadedModel:
        return load(self.backlog.model, self.location, self.device_map)

    def _mine(self, items: list[Item]) -> list[Item]:
        return [item for item in items if self.share_of.get(item.prefix, 0) == self.share.index]

    def _try_masks(self) -> None:
        gates = {}
        for owner, trial in self.backlog.untried_masks().items():
            if trial.outcome():  # another round of the same genre has just made it
                continue
            probe = probe_mask(self.model, trial.prompts)
            gates[owner] = [probe.gate]
            if not any_failed([probe.gate]):
                trial.keep(MaskOutcome(position_free=probe.position_free and trial.grid.model.rotary, gate=probe.gate))
        enforce_by_owner(gates)

    def _generate(self) -> None:
        jobs = [
            (label, work, prompts)
            for label, again in {"Generating": False, "Generating again": True}.items()
            for work in self.backlog.unanswered(again)
            if (prompts := self._mine(work.prompts))
        ]
        if not jobs:
            return
        longest = max(work.max_tokens + len(p.prefix) + len(p.suffix) for _, work, prompts in jobs for p in prompts)
        with self._engine(longest) as (answer, shard_cells):
            for label, work, prompts in jobs:
                tracker = Tracker(label, len(prompts))
                for shard in in_shards(prompts, shard_cells):
                    answers = answer(shard, work, tracker)
                    work.shelf.add({key: work.answer_format.trim(tokens) for key, tokens in answers.items()})

    @contextmanager
    def _engine(self, longest: int) -> Iterator[tuple[Answer, int]]:
        """Yields a way to answer prompts, and how many to give it at a time."""
        identity = self.backlog.model

        def with_transformers(prompts: Sequence[Prompt], work: Unanswered, tracker: Tracker) -> dict[str, list[int]]:
            return generate(self.model, prompts, work.max_tokens, work.answer_format.stop_ids, tracker.advance)

        def with_vllm(prompts: Sequence[Prompt], work: Unanswered, tracker: Tracker) -> dict[str, list[int]]:
            answers = ask(prompts, work.max_tokens)
            tracker.advance(len(prompts))
            return answers

        if identity.engine != "vllm":
            yield with_transformers, SHARD_CELLS
            return
        release()
        gpus = max(1, torch.cuda.device_count()) if self.device_map else 1
        with vllm_engine(identity, self.location, longest, gpus) as ask:
            yield with_vllm, VLLM_SHARD_CELLS

    def _capture(self, reads: list[Read], again: bool = False) -> None:
        reads = self._mine(reads)
        tracker = Tracker("Capturing again" if again else "Capturing", len(reads))
        for shard in in_shards(reads, SHARD_CELLS):
            self._capture_shard(shard, tracker, again)

    def _capture_shard(self, reads: list[Read], tracker: Tracker, again: bool) -> None:
        rows = capture(self.model, reads, tracker.advance)
        checked = audit(self.model, [] if again else reads, rows)
        keys: dict[str, list[str]] = {}
        for read in reads:
            keys.setdefault(read.group, []).append(read.key)
        stacked = {group: torch.stack([rows[key] for key in keys[group]], 1).numpy() for group in keys}
        scores = list(checked.scores)
        for group in keys:
            if broken := [key for key in keys[group] if not rows[key].sum().isfinite()]:
                scores.append({"group": group, "key": broken[0], "cosine": -1.0, "fault": "is not finite"})
        rejected = [group for group in keys if any_failed(identity_gates(scores, {group}))]
        witnesses = {f"witness/{key}": row.numpy() for key, row in checked.witnesses.items()}
        shelf = self.backlog.row_shelf(again)
        shelf.add(keys, stacked, witnesses, scores=scores, witnesses=list(checked.witnesses), rejected=rejected)
        if rejected:
            captured = {(read.group, read.key) for read in reads}
            groups_of = {
                order.owner: {r.group for r in self.backlog.reads_of(order, again) if (r.group, r.key) in captured}
                for order in self.backlog.orders
            }
            enforce_by_owner({owner: identity_gates(scores, groups) for owner, groups in groups_of.items()})
