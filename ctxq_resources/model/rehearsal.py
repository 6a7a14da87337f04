"""Run the gates, and time the real code, on this machine's device. The models are random, so nothing is downloaded."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from ctxq_resources.gates import Gate, cosine_gate
from ctxq_resources.model.answer_audit import checked_generation
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.audit import checked_capture
from ctxq_resources.model.capture import capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, Way, pin_kernels
from ctxq_resources.model.masking import probe_mask
from ctxq_resources.model.reads import Prompt, Read
from ctxq_resources.model.riders import Riders
from ctxq_resources.model.scores import decoding_gate

VOCABULARY, NO_STOPS = 2048, AnswerFormat(())


@dataclass(frozen=True)
class Size:
    hidden: int
    inner: int
    heads: int
    shared_heads: int
    layers: int
    queries: int  # for each of four contexts
    answer: int  # tokens


TINY = Size(hidden=128, inner=256, heads=4, shared_heads=2, layers=3, queries=3, answer=6)
# A few blocks of the models that each device usually runs: SmolLM2-135M's, and Qwen2.5-7B's.
TIMED = {
    "cpu": Size(hidden=576, inner=1536, heads=9, shared_heads=3, layers=3, queries=24, answer=16),
    "cuda": Size(hidden=3584, inner=18944, heads=28, shared_heads=4, layers=4, queries=128, answer=64),
}


@dataclass(frozen=True)
class Speeds:
    capture_tflops: float
    decode_tflops: float


def rehearse_gates(device: str, dtype: str) -> list[Gate]:
    """Returns the model's gates, as a study's first shard would meet them."""
    model, prompts = _model(TINY, device, dtype), _prompts(TINY)
    generated = checked_generation(model, prompts, Decoding(TINY.answer), NO_STOPS, riders=Riders(of_answer=_target))
    captured = checked_capture(model, [read for one in prompts for read in _reads(one, generated.answers[one.key])])
    scores = [score for shard in (*generated.captured, captured) for score in shard.scores]
    faults = [f"a `{score.group}` row {score.fault}" for score in scores if score.fault]
    gates = [
        decoding_gate([generated.score]),
        cosine_gate("capture_identity", [score.cosine for score in scores], faults),
        probe_mask(model, prompts[:2]).gate,
    ]
    if not generated.way is captured.way is Way.SHARED:
        gates.append(Gate("fast_path", "warned", "it failed on this device, so studies will take a slower one"))
    return gates


def measure_speeds(device: str, dtype: str) -> Speeds:
    size = TIMED[device]
    model, prompts = _model(size, device, dtype), _prompts(size)
    teraflop_a_token = 2e-12 * sum(weight.numel() for block in model.blocks for weight in block.parameters())
    targets = [_target(prompt, [5] * size.answer) for prompt in prompts]
    contexts = sum(map(len, {prompt.prefix for prompt in prompts}))
    captured = contexts + sum(len(prompt.suffix) + size.answer for prompt in prompts)
    capturing = _seconds(lambda: capture(model, targets, Way.SHARED))
    generating = _seconds(lambda: generate(model, prompts, Decoding(size.answer), NO_STOPS, Way.SHARED))
    return Speeds(teraflop_a_token * captured / capturing, teraflop_a_token * len(prompts) * size.answer / generating)


def _seconds(work: Callable[[], object]) -> float:
    """Takes the quicker of two, since the first loads kernels. Results come back to the CPU, so none is still due."""
    times = []
    for _ in range(2):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _model(size: Size, device: str, dtype: str) -> LoadedModel:
    config = Qwen2Config(
        hidden_size=size.hidden,
        intermediate_size=size.inner,
        num_attention_heads=size.heads,
        num_key_value_heads=size.shared_heads,
        num_hidden_layers=size.layers,
        vocab_size=VOCABULARY,
        initializer_range=size.hidden**-0.5,
    )
    pin_kernels()
    torch.manual_seed(0)
    with torch.device(device):
        return LoadedModel(AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)))


def _prompts(size: Size) -> list[Prompt]:
    generator = np.random.default_rng(0)

    def tokens(count: int) -> tuple[int, ...]:
        return tuple(generator.integers(5, VOCABULARY, count).tolist())

    suffixes = [tokens(8 + index % 12) for index in range(size.queries)]
    return [Prompt(prefix, suffix) for prefix in map(tokens, (20, 25, 60, 200)) for suffix in suffixes]


def _target(prompt: Prompt, answer: Sequence[int]) -> Read:
    return Read("target", prompt.prefix, prompt.suffix, prompt.length, prompt.length + len(answer), tuple(answer))


def _reads(prompt: Prompt, answer: Sequence[int]) -> list[Read]:
    """Returns a read of each kind."""
    context, end = len(prompt.prefix), prompt.length
    read = partial(Read, prefix=prompt.prefix, suffix=prompt.suffix)
    return [
        _target(prompt, answer),
        read("full", start=end - 1, stop=end),
        read("ctx", start=0, stop=context),
        read("qry_iii", start=context, stop=end, masked=True),
    ]
