"""Capture and generation on the study's mix of context lengths, against whole-prompt batches."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks.measure import report, seconds
from benchmarks.workload import ANSWER, LAST, MEAN, PARTS, random_model, study_mix
from ctxq_assets.study.specs import PartRead
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_assets.tasks.model_order import GenerationSpec, ModelOrder, ModelVersions
from ctxq_assets.tasks.model_task import ModelWorker
from ctxq_resources.compute.task import Share
from ctxq_resources.model.identity import Location
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.reads import Read
from ctxq_resources.model.resident import resident
from ctxq_resources.store.opening import open_store

BATCH_TOKENS = 4096  # faster on a CPU than the study's 16,384
GENERATION_TOKENS = 32_768


def ours(model: Any, grid: PromptGrid, answers: dict[str, list[int]] | None) -> float:
    """The task that the assets run, with its gates and its writes. Without `answers`, it generates them."""
    resident[grid.model.numerics, None] = LoadedModel(model)
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(folder)
        work = {"settled": store.put_json(answers), "targets": True, "parts": PARTS} if answers else {"generate": True}
        order = ModelOrder(
            owner="benchmark",
            versions=ModelVersions(generation=1, capture=1),
            grid=store.put_json(asdict(grid)),
            generation=GenerationSpec(max_tokens=ANSWER),
            **work,
        )
        return seconds(ModelWorker(Backlog(store, [order]), Share(), Location("random"), None).run)


def batches(rows: Sequence[Any], length: Any, budget: int) -> Iterator[list[Any]]:
    """Longest first. A batch ends early rather than be padded by over a quarter."""
    rest = sorted(rows, key=length, reverse=True)
    while rest:
        batch = [row for row in rest[: max(1, budget // length(rest[0]))] if length(row) >= 0.75 * length(rest[0])]
        yield batch
        rest = rest[len(batch) :]


def padded(reads: Sequence[Read]) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """Token ids, pooling weights, and a mask if the prefix is hidden."""
    for batch in batches(reads, lambda read: len(read.prefix + read.suffix + read.answer), BATCH_TOKENS):
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(r.prefix + r.suffix + r.answer) for r in batch], batch_first=True
        )
        steps = torch.arange(ids.shape[1])
        inside = torch.stack([(steps >= read.start) & (steps < read.stop) for read in batch])[:, None].float()
        mask = torch.stack([steps >= len(read.prefix) for read in batch]).long() if batch[0].masked else None
        yield ids, inside / inside.sum(2, keepdim=True), mask


@torch.inference_mode()
def with_hooks(model: Any, reads: Sequence[Read]) -> None:
    for ids, weights, mask in padded(reads):
        means: list[Tensor] = []
        with LoadedModel(model).watching(lambda states, w=weights, m=means: m.append(w @ states)):
            model.model(ids, attention_mask=mask, use_cache=False)


@torch.inference_mode()
def with_nnsight(model: Any, reads: Sequence[Read]) -> None:
    from nnsight import NNsight

    traced = NNsight(model.model)
    for ids, weights, _ in padded(reads):
        with traced.trace(ids, use_cache=False):
            for block in traced.layers:
                (weights @ block.output).save()


@torch.inference_mode()
def with_generate(model: Any, grid: PromptGrid) -> None:
    prompts = [prompt.prefix + prompt.suffix for prompt in grid.by_key.values()]
    for batch in batches(prompts, lambda prompt: len(prompt) + ANSWER, GENERATION_TOKENS):
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, batch)), batch_first=True, padding_side="left")
        model.generate(ids, attention_mask=(ids > 0).long(), do_sample=False, max_new_tokens=ANSWER, pad_token_id=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=12)
    model = random_model("small")
    grid, answers = study_mix(model, parser.parse_args().queries)

    def flat(reads: list[list[Any]]) -> list[Read]:
        return [read for line in reads for read in line]

    targets, capture = flat(grid.target_reads(answers)), ours(model, grid, answers)
    prompt_passes = [("qry_iii", LAST), ("qry_iii", MEAN), ("full", MEAN), ("qry_mix", MEAN)]
    parts = [PartRead(part=part, summary=summary) for part, summary in prompt_passes]
    passes = [targets, *(flat(grid.reads(part, position_free=False)) for part in parts)]
    report(
        "capture, three rounds", capture, sum(seconds(lambda reads=reads: with_hooks(model, reads)) for reads in passes)
    )
    report("generation", ours(model, grid, None), seconds(lambda: with_generate(model, grid)), "batched generate")
    if find_spec("nnsight"):  # at its best: one pass for the target and all unmasked reads, and one under the mask
        report(
            "capture, three rounds",
            capture,
            sum(seconds(lambda reads=reads: with_nnsight(model, reads)) for reads in passes[:2]),
            "nnsight",
        )


if __name__ == "__main__":
    main()
