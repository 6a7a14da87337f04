"""Capture and generation on SmolLM2-135M, with the study's mix of context lengths, against whole-prompt batches.

The tokens are random, and no answer stops before its cap. The baselines of capture share nothing between queries, so
they are timed on two of them and scaled by the number of tokens.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from benchmarks.measure import report, seconds
from benchmarks.workload import LAST, MEAN, PARTS, STUDY_CONTEXTS, random_model, study_mix
from ctxq_assets.assets.work.model import IN_PROMPT
from ctxq_assets.study.specs import PartRead
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.grid import PromptGrid, ReadGrid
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
GENERATED = 32  # tokens an answer
BASELINE_QUERIES = 2


@dataclass(frozen=True)
class Workload:
    model: Callable[[], Any]
    contexts: tuple[int, int, int]  # short, medium and long
    captured_queries: int
    generated_queries: int


def smollm() -> Any:
    return AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32).eval()


WORKLOADS = {
    "real": Workload(smollm, (6, 3, 1), captured_queries=24, generated_queries=12),
    "random": Workload(lambda: random_model("small"), STUDY_CONTEXTS, captured_queries=12, generated_queries=12),
    "rehearsal": Workload(smollm, (2, 0, 0), captured_queries=2, generated_queries=2),
}


def ours(model: Any, grid: PromptGrid, answers: dict[str, list[int]] | None) -> float:
    """Times the task that the assets run, with its gates and its writes.

    Without `answers` it generates them, and so pools the targets and every part that is read from a cell's prompt.
    """
    resident[grid.model.numerics, None] = LoadedModel(model)
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(folder)
        work: dict[str, Any] = {"generate": True, "riders": [wanted for wanted in PARTS if wanted.part in IN_PROMPT]}
        if answers:
            work = {"settled": store.put_json(answers), "targets": True, "parts": PARTS}
        order = ModelOrder(
            owner="benchmark",
            versions=ModelVersions(generation=1, capture=1),
            grid=store.put_json(asdict(grid)),
            generation=GenerationSpec(max_tokens=GENERATED),
            **work,
        )
        return seconds(ModelWorker(Backlog(store, [order]), Share(), Location("random"), None).run)


def batches(rows: Sequence[Any], length: Any, budget: int) -> Iterator[list[Any]]:
    """Yields the longest rows first. A batch ends early rather than be padded by over a quarter."""
    rest = sorted(rows, key=length, reverse=True)
    while rest:
        batch = [row for row in rest[: max(1, budget // length(rest[0]))] if length(row) >= 0.75 * length(rest[0])]
        yield batch
        rest = rest[len(batch) :]


def padded(reads: Sequence[Read]) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """Yields each batch's token ids, its pooling weights, and a mask if the prefix is hidden."""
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
    to_the_cap = {"max_new_tokens": GENERATED, "min_new_tokens": GENERATED}
    prompts = [prompt.prefix + prompt.suffix for prompt in grid.by_key.values()]
    for batch in batches(prompts, lambda prompt: len(prompt) + GENERATED, GENERATION_TOKENS):
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, batch)), batch_first=True, padding_side="left")
        model.generate(ids, attention_mask=(ids > 0).long(), do_sample=False, pad_token_id=0, **to_the_cap)


def scaled_seconds(model: Any, capture: Callable[[Any, Sequence[Read]], None], passes: Sequence[ReadGrid]) -> float:
    """Times a baseline's passes on a few queries, and scales each to all of them."""
    total = 0.0
    for reads in passes:
        every = [read for line in reads for read in line if read]
        timed = [read for line in reads for read in line[:BASELINE_QUERIES] if read]
        scale = sum(read.length for read in every) / sum(read.length for read in timed)
        total += scale * seconds(partial(capture, model, timed))
    return total


def compare_capture(model: Any, workload: Workload) -> None:
    grid, answers = study_mix(model, workload.captured_queries, workload.contexts)
    prompt_passes = [("qry_iii", LAST), ("qry_iii", MEAN), ("full", MEAN), ("qry_mix", MEAN)]
    parts = [PartRead(part=part, summary=summary) for part, summary in prompt_passes]
    passes = [grid.target_reads(answers), *(grid.reads(part, position_free=False) for part in parts)]
    what, capture = f"capture for three rounds, {len(answers)} cells", ours(model, grid, answers)
    report(what, capture, scaled_seconds(model, with_hooks, passes))
    if find_spec("nnsight"):  # at its best: one pass for the target and all unmasked reads, and one under the mask
        report(what, capture, scaled_seconds(model, with_nnsight, passes[:2]), "nnsight")


def compare_generation(model: Any, workload: Workload) -> None:
    grid, _ = study_mix(model, workload.generated_queries, workload.contexts)
    what = f"generation with pooling, {len(grid.by_key)} answers of {GENERATED} tokens"
    report(what, ours(model, grid, None), seconds(lambda: with_generate(model, grid)), "batched generate alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "`random` has six of the model's blocks with random weights, and all 50 contexts"
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="real", help=about)
    workload = WORKLOADS[parser.parse_args().workload]
    model = workload.model()
    compare_capture(model, workload)
    compare_generation(model, workload)


if __name__ == "__main__":
    main()
