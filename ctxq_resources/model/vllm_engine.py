"""Greedy decoding with vLLM, in a child process: vLLM has no shutdown, and only an exit frees the card."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ctxq_resources.errors import CtxqError
from ctxq_resources.model.identity import ModelIdentity, has_vllm
from ctxq_resources.model.reads import Prompt

Generate = Callable[[Sequence[Prompt], int], dict[str, list[int]]]
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}


@contextmanager
def vllm_engine(identity: ModelIdentity, location: str, longest: int, gpus: int) -> Iterator[Generate]:
    """`longest` is the most tokens in a prompt and its answer."""
    if not has_vllm():
        raise CtxqError(
            "this study's answers come from vLLM, which is not installed here. Install the `vllm` extra, "
            "or set `model: {name: ..., engine: transformers}` to generate all of them anew"
        )
    replies, child_end = os.pipe()
    python = os.environ.get("CTXQ_VLLM_PYTHON", sys.executable)
    command = [python, "-P", str(Path(__file__).with_name("vllm_child.py")), str(child_end)]
    child = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        text=True,
        pass_fds=[child_end],
        env=os.environ | QUIET,
        start_new_session=True,
    )
    os.close(child_end)
    requests = child.stdin
    assert requests is not None

    with os.fdopen(replies) as stream:

        def ask(request: object) -> list[list[int]]:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=requests, flush=True)
            reply = json.loads(stream.readline() or '{"error": "it exited without a reply; see its log above"}')
            if "error" in reply:
                raise CtxqError(f"vLLM failed: {reply['error']}")
            return reply["answers"]

        def generate(prompts: Sequence[Prompt], max_tokens: int) -> dict[str, list[int]]:
            ids = [prompt.prefix + prompt.suffix for prompt in prompts]
            answers = ask({"prompts": ids, "max_tokens": max_tokens, "stop_ids": identity.stop_ids})
            return {prompt.key: answer for prompt, answer in zip(prompts, answers, strict=True)}

        try:
            ask(
                {
                    "model": location,
                    "revision": identity.commit,
                    "dtype": identity.dtype,
                    "trust_remote_code": identity.remote_code,
                    "max_model_len": longest,
                    "tensor_parallel_size": gpus,
                }
            )
            yield generate
        finally:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                requests.close()
                child.wait(10)
            with suppress(ProcessLookupError):  # its own session, so this reaches vLLM's workers and nothing else
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
