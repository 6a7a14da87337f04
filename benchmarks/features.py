"""A study for each feature that `scaling.py` times. At scale 1 each has 12 contexts x 12 queries."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from benchmarks.studies import write_study
from tests.support.tiny import WORDS, save_tiny_model

HIDDEN, QUERIES, NEW_CONTEXTS, ANSWER_TOKENS = 128, 12, 50, 8
MODEL = {"hidden_size": HIDDEN, "num_hidden_layers": 3, "intermediate_size": 256, "head_dim": 32}
PAIRS = (2,) * 6
SETTINGS = {
    "generation": {"max_tokens": ANSWER_TOKENS},
    "readout": {"rank": 8, "layers": [1], "headline_layer": 1, "permutations": 20},
    "regeneration": 0,
}


@dataclass(frozen=True)
class Feature:
    write: Callable[[Path, int], Path]  # it takes a new folder and a scale, and returns the study file
    reading: str  # what a notebook would ask of `results`


def _write(folder: Path, queries: int, sizes: Sequence[int] = PAIRS, genre: Any = None, **settings: Any) -> Path:
    logging.disable_progress_bar()
    folder.mkdir()
    genres = {"main": queries}
    return write_study(folder, sizes, genres, MODEL, text_seed=folder.name, of_a_genre=genre, **SETTINGS | settings)


def write_with_samples(folder: Path, scale: int) -> Path:
    return _write(folder, QUERIES * scale, generation={"max_tokens": ANSWER_TOKENS, "temperature": 0.7, "samples": 4})


def write_with_traits(folder: Path, scale: int) -> Path:
    traits = {
        "direction": {"direction": "direction.npy", "layers": "block_outputs"},
        "derived": {"contexts": ["c1_0"]},
        "judged": {"scores": "scores.csv"},
        "pattern": {"pattern": "e"},
    }
    study, rng = _write(folder, QUERIES * scale, traits=traits), np.random.default_rng(0)
    np.save(folder / "direction.npy", rng.normal(size=HIDDEN).astype(np.float32))
    contexts = [context["id"] for context in _contexts(folder)]
    rows = [f"{context},q{query + 1},{rng.random()}" for context in contexts for query in range(QUERIES * scale)]
    (folder / "scores.csv").write_text("\n".join(["context_id,query_id,score", *rows]))
    return study


def write_with_a_compared_model(folder: Path, scale: int) -> Path:
    study = _write(folder, QUERIES * scale, compare={"other": {"name": "other"}})
    save_tiny_model(folder / "other", seed=1, **MODEL | {"initializer_range": 0.05})
    return study


def write_with_imports(folder: Path, scale: int) -> Path:
    """Every cell's answer and target are imported. Plain Transformers makes them."""
    targets = {"folder": "old", "model": "model", "layers": "hidden_states"}
    study, rng = _write(folder, QUERIES * scale, genre={"targets": targets}), random.Random(0)
    model, tokenizer = (kind.from_pretrained(folder / "model") for kind in (AutoModelForCausalLM, AutoTokenizer))
    words = tokenizer.encode(WORDS, add_special_tokens=False)
    index = []
    (folder / "old").mkdir()
    for context in _contexts(folder):
        arrays, file = {}, f"{context['id']}.safetensors"
        for number, query in enumerate((folder / "main.txt").read_text().splitlines(), 1):
            turns = [{"role": "system", "content": context["system"]}, {"role": "user", "content": query}]
            prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
            answer, key = rng.choices(words, k=ANSWER_TOKENS), f"q{number}"
            with torch.no_grad():
                states = model(torch.tensor([prompt + answer]), output_hidden_states=True).hidden_states
            arrays[key] = torch.cat(states)[:, len(prompt) :].contiguous()
            index.append({"context_id": context["id"], "query_id": key, "file": file, "key": key, "token_ids": answer})
        safetensors.torch.save_file(arrays, folder / "old" / file)
    (folder / "old" / "index.jsonl").write_text("\n".join(map(json.dumps, index)))
    return study


def write_with_many_families(folder: Path, scale: int) -> Path:
    return _write(folder, QUERIES, (1,) * 12 * scale)


def new_contexts(file: Path, scale: int) -> Path:
    rng = random.Random(scale)
    lines = (f"{' '.join(rng.choices(WORDS.split(), k=8))} {number}" for number in range(NEW_CONTEXTS * scale))
    file.write_text("\n".join(lines))
    return file


def _contexts(folder: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in (folder / "contexts.jsonl").read_text().splitlines()]


FEATURES = {
    "samples": Feature(write_with_samples, "results.table('completions')"),
    "traits": Feature(write_with_traits, "results.table('trait_cells')"),
    "compare": Feature(write_with_a_compared_model, "results.table('model_shifts')"),
    "imports": Feature(write_with_imports, "results.activations('parent/main', 'target', 1)"),
    "families": Feature(write_with_many_families, "results.table('cell_skill')"),
}
