"""A random-weight model, and token sequences with the study's mix of context lengths."""

from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from ctxq_assets.study.schema import Summary
from ctxq_assets.study.specs import PartRead
from ctxq_assets.tasks.grid import Line, PromptGrid
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.identity import ModelIdentity

HEADER, ANSWER = 3, 128  # tokens
CONTEXT_TOKENS, STUDY_CONTEXTS = (22, 350, 1000), (32, 13, 5)  # of a short, a medium and a long context; their numbers
SHAPES = {
    # SmolLM2-135M's blocks, a fifth as many, with a vocabulary cut in proportion.
    "small": {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    | {"num_hidden_layers": 6, "vocab_size": 9830},
    "7b": {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    | {"num_hidden_layers": 28, "vocab_size": 152064},
}
LAST, MEAN = Summary(pool="last"), Summary(pool="mean")
PARTS = [PartRead(part="qry_mix", summary=MEAN)] + [
    PartRead(part=part, summary=summary)
    for part in ("ctx", "qry_i", "qry_ii", "qry_iii", "full")
    for summary in (LAST, MEAN)
]


def random_model(shape: str, device: str = "cpu", dtype: torch.dtype = torch.float32) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(Qwen2Config(**SHAPES[shape]), dtype=dtype).eval()


def study_mix(
    model: Any, queries: int, contexts: tuple[int, int, int] = STUDY_CONTEXTS
) -> tuple[PromptGrid, dict[str, list[int]]]:
    """Returns a grid of random tokens with so many short, medium and long contexts, and an answer for each cell."""
    rng, config = np.random.default_rng(0), model.config

    def tokens(count: float) -> list[int]:
        return rng.integers(5, config.vocab_size, int(count)).tolist()

    lengths = np.repeat(CONTEXT_TOKENS, contexts) * rng.uniform(0.8, 1.2, sum(contexts))
    every, names = list(range(queries)), [str(index) for index in range(max(len(lengths), queries))]
    identity = ModelIdentity(
        name="random", commit="0", hashes={}, dtype="float32", engine="transformers", for_gpu=False, date="",
        remote_code=False, layers=config.num_hidden_layers, hidden=config.hidden_size, vocabulary=config.vocab_size,
        window=None, stop_ids=[], rotary=True, attention_only=True, parameters=0,
    )  # fmt: skip
    grid = PromptGrid(
        model=identity,
        answer_format=AnswerFormat(()),
        contexts=names[: len(lengths)],
        families=names[: len(lengths)],
        queries=names[:queries],
        folds=every,
        groups=names[:queries],
        lines=[Line(tokens(length), every) for length in lengths],
        alone={"qry_i": Line(tokens(5), every), "qry_ii": Line([], every)},
        suffixes=[(tokens(rng.integers(12, 45)), HEADER) for _ in every],
        left_out={},
        dropped_contexts={},
    )
    return grid, {key: tokens(ANSWER) for key in grid.by_key}
