"""Serves `vllm_engine.py`: a JSON request a line in, a reply a line out. It imports nothing of ctxq's,
so vLLM may live in an environment of its own."""

import json
import os
import sys
from collections.abc import Iterator


def answers() -> Iterator[list[list[int]]]:
    from vllm import LLM, SamplingParams

    # generation_config="vllm" sets aside the model's own defaults, such as a repetition penalty.
    engine = LLM(**json.loads(input()), enable_prefix_caching=True, generation_config="vllm")
    yield []
    for line in sys.stdin:
        request = json.loads(line)
        stops = request["stop_ids"]
        greedy = SamplingParams(temperature=0, max_tokens=request["max_tokens"], stop_token_ids=stops, detokenize=False)
        prompts = [{"prompt_token_ids": ids} for ids in request["prompts"]]
        outputs = (list(result.outputs[0].token_ids) for result in engine.generate(prompts, greedy, use_tqdm=False))
        yield [ids[:-1] if ids and ids[-1] in stops else ids for ids in outputs]


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    with os.fdopen(int(sys.argv[1]), "w") as replies:
        try:
            for batch in answers():
                print(json.dumps({"answers": batch}), file=replies, flush=True)
        except Exception as error:
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=replies, flush=True)
            raise
