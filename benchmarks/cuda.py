"""Capture with a model of Qwen2.5-7B's shape in bfloat16, and the read-out, on a GPU.

It needs only torch, Transformers, NumPy, pydantic and this source tree: python -m benchmarks.cuda
"""

import argparse
from functools import partial

import torch

from benchmarks.grid import ARMS, synthetic_grid
from benchmarks.measure import seconds
from benchmarks.workload import ANSWER, PARTS, random_model, study_mix
from ctxq_assets.readout import evaluate
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.audit import audit
from ctxq_resources.model.capture import capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.reads import in_shards


def matrix_rate(device: str, dtype: torch.dtype, size: int) -> float:
    """FLOP/s. Reading a value waits for the device."""
    a = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * size**3 * 20 / min(seconds(lambda: [a @ a for _ in range(20)][-1][0, 0].item()) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-cpu", action="store_true", help="a small rehearsal with no GPU")
    small = parser.parse_args().on_cpu
    if not (small or torch.cuda.is_available()):
        print("There is no GPU here, so CUDA is unmeasured.")
        return
    device, dtype, queries = ("cpu", torch.float32, 4) if small else ("cuda", torch.bfloat16, 48)
    rate = matrix_rate(device, dtype, 1024 if small else 8192)
    print(f"{'CPU' if small else torch.cuda.get_device_name()}: {rate / 1e12:.2f} TFLOP/s in a matrix product")

    model = LoadedModel(random_model("small" if small else "7b", device, dtype))
    grid, answers = study_mix(model.network, queries)
    grids = [grid.target_reads(answers), *(grid.reads(part, position_free=True) for part in PARTS)]
    capturing = auditing = 0.0
    cosines = []
    for shard in in_shards([read for reads in grids for line in reads for read in line if read], 192):
        rows = {}
        capturing += seconds(lambda: rows.update(capture(model, shard, Way.SHARED)))
        auditing += seconds(
            lambda: cosines.extend(score.cosine for score in audit(model, shard, rows, Way.SHARED).scores)
        )
    tokens = sum(len(line.prefix) for line in grid.lines) + sum(len(p.suffix) + ANSWER for p in grid.by_key.values())
    share = 2 * tokens * sum(weight.numel() for weight in model.blocks.parameters()) / capturing / rate
    print(f"capture: {tokens / capturing:,.0f} tokens/s, {share:.0%} of that rate")
    print(f"gates: {auditing:.1f} s beside {capturing:.1f} s of capture; lowest cosine {min(cosines):.5f}")
    prompts = list(grid.by_key.values())[: 4 * queries]
    spent = seconds(lambda: generate(model, prompts, Decoding(ANSWER), AnswerFormat(()), Way.SHARED))
    print(f"generation: {len(prompts) * ANSWER / spent:,.0f} tokens/s")

    layer = synthetic_grid(queries=16, hidden=64) if small else synthetic_grid()
    labels = {"families": layer.families, "query_folds": layer.query_folds}
    settings = {"by default": {}, "press": {"selection": "press", "permute": "cells"}}
    for name, setting in settings.items():
        fit = partial(evaluate, layer.targets, layer.features, ARMS, **labels, **setting)
        print(f"evaluate, {name}: {seconds(fit):.1f} s the first time, and then {seconds(fit):.1f} s")


if __name__ == "__main__":
    main()
