"""Generate and capture whatever the store lacks. Each shard is stored, and gated, as soon as it is done."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch

from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.model_order import Backlog, ModelOrder, answer_shelf, probe_name, row_shelf
from ctxq_assets.tasks.row_gates import identity_gates
from ctxq_resources.compute.task import Share
from ctxq_resources.gates import enforce
from ctxq_resources.model.audit import audit
from ctxq_resources.model.capture import capture
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, load
from ctxq_resources.model.masking import probe_mask
from ctxq_resources.model.reads import Item, Prompt, Read, in_shards
from ctxq_resources.model.resident import release
from ctxq_resources.model.shipping import unpacked_model
from ctxq_resources.model.vllm_engine import vllm_engine
from ctxq_resources.progress import Tracker
from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Rows

SHARD_CELLS, VLLM_SHARD_CELLS = 192, 1024


def run(store: Store, share: Share, orders: list[dict[str, Any]], location: str | None, device_map: str | None) -> None:
    """With no `location`, the model's files come from the store."""
    backlog = Backlog(store, [ModelOrder(**order) for order in orders])
    identity = backlog.model
    place = location or unpacked_model(store, identity)
    prefixes = sorted({tuple(line.prefix) for grid in backlog.grids for line in grid.lines}, key=lambda p: (len(p), p))
    owners = {prefix: index % share.count for index, prefix in enumerate(prefixes)}

    def mine(items: list[Item]) -> list[Item]:
        return [item for item in items if owners.get(item.prefix, 0) == share.index]

    def model() -> LoadedModel:
        return load(identity, place, device_map)

    def capture_missing(again: bool, keep: Callable[[Read], bool] = lambda _: True) -> None:
        reads = [read for read in mine(backlog.reads(again)) if keep(read)]
        tracker = Tracker("Capturing again" if again else "Capturing", len(reads))
        for shard in in_shards(reads, SHARD_CELLS):
            _capture_shard(model(), shard, row_shelf(store, identity, again), tracker, audited=not again)

    # Cheap work with gates goes first, so that a broken set-up stops before the long generation.
    if grids := backlog.unprobed():
        _probe(store, model(), grids)
    if backlog.prompts():
        capture_missing(False, lambda read: read.in_prefix or read.prefix not in owners)
    jobs = [(again, cap, mine(prompts)) for again in (False, True) for cap, prompts in backlog.prompts(again).items()]
    if jobs := [job for job in jobs if job[2]]:
        longest = max(cap + len(p.prefix) + len(p.suffix) for _, cap, prompts in jobs for p in prompts)
        with _engine(backlog, model, place, longest, device_map) as (answer, size):
            for again, cap, prompts in jobs:
                tracker = Tracker("Generating again" if again else "Generating", len(prompts))
                for shard in in_shards(prompts, size):
                    answer_shelf(store, identity, cap, again).add(answer(shard, cap, tracker))
    capture_missing(False)
    capture_missing(True)


@contextmanager
def _engine(
    backlog: Backlog, model: Callable[[], LoadedModel], location: str, longest: int, device_map: str | None
) -> Iterator[tuple[Callable[[Sequence[Prompt], int, Tracker], dict[str, list[int]]], int]]:
    identity = backlog.model
    if identity.engine != "vllm":
        yield (
            lambda prompts, cap, tracker: generate(model(), prompts, cap, identity.stop_ids, tracker.advance),
            SHARD_CELLS,
        )
        return
    release()
    with vllm_engine(identity, location, longest, max(1, torch.cuda.device_count()) if device_map else 1) as ask:

        def answer(prompts: Sequence[Prompt], cap: int, tracker: Tracker) -> dict[str, list[int]]:
            answers = ask(prompts, cap)
            tracker.advance(len(prompts))
            return answers

        yield answer, VLLM_SHARD_CELLS


def _probe(store: Store, model: LoadedModel, grids: list[PromptGrid]) -> None:
    prompts = sorted((line[0] for grid in grids for line in grid.prompts), key=lambda prompt: len(prompt.prefix))
    probe = probe_mask(model, [prompts[0], prompts[-1]])
    enforce([probe.gate])
    position_free = probe.position_free and grids[0].model.rotary
    record = {"longest": len(prompts[-1].prefix), "position_free": position_free, "gate": asdict(probe.gate)}
    store.put_record(probe_name(grids[0].model), record)


def _capture_shard(model: LoadedModel, reads: list[Read], shelf: Rows, tracker: Tracker, audited: bool) -> None:
    rows = capture(model, reads, tracker.advance)
    checked = audit(model, reads if audited else [], rows)
    keys: dict[str, list[str]] = {}
    for read in reads:
        keys.setdefault(read.group, []).append(read.key)
    stacked = {group: torch.stack([rows[key] for key in keys[group]], 1).numpy() for group in keys}
    scores = checked.scores + [
        {"group": group, "key": keys[group][row], "cosine": -1.0, "fault": "is not finite"}
        for group in keys
        for row in torch.from_numpy(stacked[group]).sum((0, 2)).isfinite().logical_not().nonzero()[:1, 0].tolist()
    ]
    gates = identity_gates(scores)
    witnesses = {f"witness/{key}": row.numpy() for key, row in checked.witnesses.items()}
    rejected = list(keys) if any(gate.status == "failed" for gate in gates) else []
    shelf.add(keys, stacked, witnesses, scores=scores, witnesses=list(checked.witnesses), rejected=rejected)
    enforce(gates)
