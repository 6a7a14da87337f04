"""Write answers with vLLM, in a child process: vLLM has no shutdown, and only an exit frees the card."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ctxq_resources.errors import CtxqError
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.overflow import overflow
from ctxq_resources.model.reads import Prompt

QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}


@dataclass(frozen=True)
class VllmOptions:
    """These are passed to `vllm.LLM` under the same names."""

    model: str
    revision: str | None
    dtype: str
    trust_remote_code: bool
    max_model_len: int
    tensor_parallel_size: int


@dataclass(frozen=True)
class Vllm:
    dtype: str
    ask: Callable[[object], list[list[int] | None]]

    def generate(
        self, prompts: Sequence[Prompt], decoding: Decoding, answer_format: AnswerFormat
    ) -> dict[str, list[int]]:
        """Return each prompt's tokens up to and with its stop, by key."""
        settings: dict[str, Any] = {
            "max_tokens": decoding.max_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "stop_token_ids": answer_format.stop_ids,
            "ignore_eos": True,  # the model's own may only separate channels
            "stop": answer_format.stop_texts,
            "detokenize": bool(answer_format.stop_texts),
            "skip_special_tokens": False,
        }
        if self.dtype == "float16":  # vLLM goes on writing after an overflow, and only these show it
            settings["logprobs"] = 0
        seeds = [] if decoding.greedy else [decoding.stream(prompt) for prompt in prompts]
        answers = self.ask({"prompts": [prompt.tokens for prompt in prompts], "settings": settings, "seeds": seeds})
        finite = [answer for answer in answers if answer is not None]
        if len(finite) < len(answers):
            raise overflow(self.dtype)
        return {prompt.key: answer for prompt, answer in zip(prompts, finite, strict=True)}


def has_vllm() -> bool:
    return bool(os.environ.get("CTXQ_VLLM_PYTHON") or importlib.util.find_spec("vllm"))


def require_vllm() -> None:
    if not has_vllm():
        raise CtxqError(
            "this study's answers come from vLLM, which is not installed here. Install the `vllm` extra, "
            "or set `model: {name: ..., engine: transformers}` to generate all of them anew"
        )


@contextmanager
def vllm_engine(options: VllmOptions) -> Iterator[Vllm]:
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

        def ask(request: object) -> list[list[int] | None]:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=requests, flush=True)
            reply = json.loads(stream.readline() or '{"error": "it exited without a reply; see its log above"}')
            if "error" in reply:
                raise CtxqError(f"vLLM failed: {reply['error']}")
            return reply["answers"]

        try:
            ask(asdict(options))
            yield Vllm(options.dtype, ask)
        finally:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                requests.close()
                child.wait(10)
            with suppress(ProcessLookupError):  # its own session, so this reaches vLLM's workers and nothing else
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
