"""Serves `vllm_engine.py`: it reads a JSON request from each line, and writes a line in reply.

It imports nothing of ctxq's, so vLLM may live in an environment of its own.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any


def replies() -> Iterator[list[list[int] | None]]:
    """Yield nothing but an empty list once the engine is up, and then the answers to each request."""
    from vllm import LLM, SamplingParams

    # generation_config="vllm" sets aside the model's own defaults, such as a repetition penalty.
    engine = LLM(**json.loads(input()), enable_prefix_caching=True, generation_config="vllm")
    yield []
    for line in sys.stdin:
        request = json.loads(line)
        if request["seeds"]:  # each prompt has its own random stream, whatever the batch
            settings = [SamplingParams(**request["settings"], seed=seed) for seed in request["seeds"]]
        else:
            settings = SamplingParams(**request["settings"])
        prompts = [{"prompt_token_ids": ids} for ids in request["prompts"]]
        yield [_tokens(result.outputs[0]) for result in engine.generate(prompts, settings, use_tqdm=False)]


def _tokens(output: Any) -> list[int] | None:
    """Return None for an answer whose log-probability was asked for and is not finite."""
    finite = math.isfinite(getattr(output, "cumulative_logprob", None) or 0)
    return list(output.token_ids) if finite else None


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    with os.fdopen(int(sys.argv[1]), "w") as pipe:
        try:
            for answers in replies():
                print(json.dumps({"answers": answers}), file=pipe, flush=True)
        except Exception as error:
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=pipe, flush=True)
            raise
