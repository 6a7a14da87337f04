"""Call the model layer directly, with no study around it."""

import json
import shutil
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.engines import Engine, Job
from ctxq_resources.model.folders import Folders
from ctxq_resources.model.reads import Prompt, Read
from ctxq_resources.model.resolving import Request, resolve
from ctxq_resources.store.hashing import file_hash

STOP = 2
STOPS = AnswerFormat((STOP,))


def engine_of(folder, dtype="float32", **options):
    """Resolve a folder as a study beside it would. The dtype is the oracle's, on a GPU too."""
    folders = Folders(folder.parent, file_hash)
    identity = resolve(Request(folder.name, dtype=dtype, **options), folders)
    return Engine(identity, folders.locate(identity))


def answers_of(engine, prompts, decoding, answer_format=STOPS):
    answers = {}
    engine.answer([Job(prompts, decoding, answer_format, lambda shard: answers.update(shard.answers))])
    return answers


def prompts_of(prefix_lengths, suffix_lengths):
    """Cross random prefixes with random suffixes."""
    rng = np.random.default_rng(0)
    prefixes, suffixes = (
        [tuple(rng.integers(5, 250, length).tolist()) for length in lengths]
        for lengths in (prefix_lengths, suffix_lengths)
    )
    return [Prompt(prefix, suffix) for prefix in prefixes for suffix in suffixes]


def reads_of(prompt, answer, masked):
    """Return a read of each kind, with the tokens of the forward pass that defines it."""
    context, end, whole = len(prompt.prefix), prompt.length, list(prompt.tokens)
    read = partial(Read, prefix=prompt.prefix, suffix=prompt.suffix)
    reads = {
        read("ctx:mean", start=0, stop=context): list(prompt.prefix),
        read("full:mean", start=0, stop=end): whole,
        read("full:last", start=end - 1, stop=end): whole,
        read("qry_mix:mean", start=context, stop=end - 1): whole,
    }
    if answer:
        reads[read("target", start=end, stop=end + len(answer), answer=tuple(answer))] = whole + answer
    if masked:
        reads[read("qry_iii:mean", start=context, stop=end - 1, masked=True)] = whole
    return reads


def row_error(plain, rows, reads):
    """Return the largest relative error of any layer of any row."""
    states = cache(lambda tokens, hidden: plain.states(tokens, hidden)[1:])
    errors = []
    for read, tokens in reads.items():
        expected = states(tuple(tokens), len(read.prefix) if read.masked else 0)[:, read.start : read.stop].mean(1)
        errors.append(np.linalg.norm(rows[read.key].numpy() - expected, axis=1) / np.linalg.norm(expected, axis=1))
    return np.max(errors)


def use_fake_vllm(monkeypatch, folder):
    """Return a function that lists the options of each start of the engine."""
    shutil.copy(Path(__file__).with_name("fake_vllm.py"), folder / "vllm.py")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("CTXQ_VLLM_PYTHON", sys.executable)
    monkeypatch.setenv("VLLM_STARTS", str(folder / "starts"))
    return lambda: [json.loads(line) for line in (folder / "starts").read_text().splitlines()]
