"""Sampled answers: their distribution, and what their random streams depend on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.engines import Job
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.reads import Prompt
from ctxq_resources.model.sampling import choose
from tests.support.model_layer import STOPS, engine_of, prompts_of, use_fake_vllm
from tests.support.zoo import random_model, save_model, tiny_config


# With 700 tokens, the nucleus is wider than the first few hundred that are tried.
@pytest.mark.parametrize(("vocabulary", "temperature", "top_p"), [(30, 0.7, 1), (30, 1.5, 0.8), (700, 4, 0.6)])
def test_tokens_follow_transformers_distribution(vocabulary, temperature, top_p):
    count, logits = 6000, torch.randn(1, vocabulary, generator=torch.Generator().manual_seed(0))
    warped = TopPLogitsWarper(top_p)(None, TemperatureLogitsWarper(float(temperature))(None, logits))
    expected = warped[0].double().softmax(0).numpy() * count
    draws = [(index // 50, index % 50) for index in range(count)]
    tokens = choose(logits.expand(count, -1), Decoding(1, temperature, top_p), draws)
    found = np.bincount(tokens, minlength=vocabulary)
    assert ((found > 0) == (expected > 0)).all()
    assert chisquare(found[found > 0], expected[found > 0]).pvalue > 0.01


def test_a_sample_depends_on_the_seed_the_prompts_tokens_and_its_number_alone():
    model, prompts = LoadedModel(random_model(tiny_config("llama", 256))), prompts_of([4, 9], [3, 5])
    decoding = Decoding(6, temperature=0.8, top_p=0.9, seed=1)

    def answers(prompts=prompts, way=Way.SHARED, **changes):
        written = generate(model, prompts, replace(decoding, **changes), STOPS, way)
        return [written[prompt.key] for prompt in prompts]

    together = answers()
    assert together == answers(way=Way.BATCHED) == answers(way=Way.ALONE) == answers(prompts[::-1])[::-1]
    assert together[2:3] == answers([Prompt(prompts[2].tokens[:2], prompts[2].tokens[2:])])
    assert [answer[:3] for answer in together] == answers(max_tokens=3)
    for other in (answers(seed=2), answers([replace(prompt, sample=1) for prompt in prompts]), answers(temperature=0)):
        assert all(one != another for one, another in zip(together, other))
    assert answers(top_p=1e-6) == answers(temperature=1e-6) == answers(temperature=0)


def test_vllm_gives_each_prompt_and_sample_a_stream_of_its_own(tmp_path, monkeypatch):
    starts, prompts = use_fake_vllm(monkeypatch, tmp_path), prompts_of([4, 9], [3, 5])
    second, shards = [replace(prompt, sample=1) for prompt in prompts], []
    engine = engine_of(save_model(tmp_path / "model"), engine="vllm")
    engine.answer([Job(some, Decoding(6, 1.0), STOPS, shards.append) for some in (prompts + second, second[2:])])
    together, apart = (shard.answers for shard in shards)
    assert apart.items() < together.items() and len(set(map(tuple, together.values()))) == 8
    assert len(starts()) == 1
