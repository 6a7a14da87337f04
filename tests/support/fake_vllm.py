"""A stand-in for the `vllm` module, which tests copy to a folder on the child's path.

As vLLM does, it has a Llama and Qwen2 of its own, and reads only the whole weights that it is pointed at.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace as Record

import numpy as np
from safetensors.numpy import load_file

SamplingParams = Record
HEAD = 8  # the width of the tiny models' attention heads


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def next_logits(weights, ids):
    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    turns = np.exp(1j * np.arange(len(ids))[:, None] * 1e4 ** (-np.arange(0, HEAD, 2) / HEAD))
    future = np.triu(np.full((len(ids), len(ids)), -np.inf), 1)
    stream = weights["model.embed_tokens.weight"][ids]
    for block in sorted({".".join(name.split(".")[:3]) for name in weights if ".layers." in name}):
        x = norm(f"{block}.input_layernorm", stream)
        q, k, v = (dense(f"{block}.self_attn.{n}_proj", x).reshape(len(ids), -1, HEAD).swapaxes(0, 1) for n in "qkv")
        q, k = ((z[..., : HEAD // 2] + 1j * z[..., HEAD // 2 :]) * turns for z in (q, k))
        k, v = (z.repeat(len(q) // len(z), 0) for z in (k, v))
        mixed = softmax((q @ k.conj().mT).real / HEAD**0.5 + future) @ v
        stream = stream + dense(f"{block}.self_attn.o_proj", mixed.swapaxes(0, 1).reshape(len(ids), -1))
        x = norm(f"{block}.post_attention_layernorm", stream)
        gate, up = dense(f"{block}.mlp.gate_proj", x), dense(f"{block}.mlp.up_proj", x)
        stream = stream + dense(f"{block}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return dense("lm_head" if "lm_head.weight" in weights else "model.embed_tokens", norm("model.norm", stream[-1]))


class LLM:
    def __init__(self, **options):
        assert options["enable_prefix_caching"] and os.environ["VLLM_NO_USAGE_STATS"] == "1"
        with Path(os.environ["VLLM_STARTS"]).open("a") as log:
            print(json.dumps(options | {"pid": os.getpid()}), file=log)
        self.weights = load_file(Path(os.environ.get("VLLM_OTHER_WEIGHTS", options["model"]), "model.safetensors"))
        self.longest = options["max_model_len"]

    def generate(self, prompts, settings, use_tqdm):
        each = settings if isinstance(settings, list) else [settings] * len(prompts)
        return [Record(outputs=[self._answer(p["prompt_token_ids"], one)]) for p, one in zip(prompts, each)]

    def _answer(self, ids, settings):
        assert settings.ignore_eos and len(ids) + settings.max_tokens <= self.longest
        if settings.max_tokens == 9:
            raise MemoryError("the card is full")
        stream = np.random.default_rng(settings.seed) if settings.temperature else None
        answer = []
        while len(answer) < settings.max_tokens and not set(answer[-1:]) & set(settings.stop_token_ids):
            logits = next_logits(self.weights, ids + answer)
            noise = stream.gumbel(size=len(logits)) * settings.temperature if stream else 0
            answer.append(int((logits + noise).argmax()))
        return Record(token_ids=answer, cumulative_logprob=None)
