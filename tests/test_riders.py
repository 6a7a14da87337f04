"""Rows that are pooled while their tokens are generated, against a plain forward pass."""

from collections import Counter

import pytest
import torch

from ctxq_resources.model import audit, decode
from ctxq_resources.model.answer_audit import checked_generation
from ctxq_resources.model.answer_format import AnswerFormat, Reasoning
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.reads import Prompt, Read
from ctxq_resources.model.riders import AnswerSums, Riders
from tests.support.model_layer import engine_of, prompts_of, reads_of, row_error
from tests.support.plain_model import PlainModel
from tests.support.zoo import save_model

LEAD = (11, 12)  # as every query begins with the header of a user's turn
PROMPTS = [Prompt(prompt.prefix, LEAD + prompt.suffix) for prompt in prompts_of([4, 15], [3, 7, 2, 5, 4, 6])]
NO_STOPS = AnswerFormat(())
SPELLINGS = {token: text for token in range(256) if (text := ["<", ">", "#", "a#", " ", "", "", ""][token % 8])}
FORMATS = {
    "cap": NO_STOPS,
    "stop tokens": AnswerFormat(tuple(range(0, 256, 6))),
    "stop text": AnswerFormat((), stop_texts=("#",), spellings=SPELLINGS),
    "reasoning": AnswerFormat((9,), reasoning=Reasoning("<", ">"), answer_closers=("#",), spellings=SPELLINGS),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("mistral"), "mistral")


@pytest.fixture
def model(folder):
    return LoadedModel(engine_of(folder).model().network)


def riders_of(answer_format):
    def of_answer(prompt, tokens):
        answer = answer_format.divide((), tokens)
        if answer is None or answer.start == answer.stop:
            return None
        start, stop = prompt.length + answer.start, prompt.length + answer.stop
        return Read("target", prompt.prefix, prompt.suffix, start, stop, tuple(tokens[: answer.stop]))

    return Riders(lambda prompt: list(reads_of(prompt, [], masked=False)), of_answer)


def defining_tokens(read):
    return read.prefix if read.in_prefix else read.prefix + read.suffix + read.answer


@pytest.mark.parametrize("decoding", [Decoding(1), Decoding(9, temperature=1)])
@pytest.mark.parametrize("name", FORMATS)
def test_generation_pools_every_row_and_changes_no_answer(folder, model, name, decoding):
    answer_format, riders = FORMATS[name], riders_of(FORMATS[name])
    written = generate(model, PROMPTS, decoding, answer_format, Way.SHARED, riders=riders)
    assert written == generate(model, PROMPTS, decoding, answer_format, Way.SHARED)
    reads = riders.reads(PROMPTS, {key: answer_format.trim(tokens) for key, tokens in written.items()})
    assert set(riders.rows) == {read.key for read in reads}
    assert row_error(PlainModel(folder), riders.rows, {read: defining_tokens(read) for read in reads}) < 1e-4
    targets = [read for read in reads if read.group == "target"]
    if name == "reasoning" and decoding.max_tokens > 1:
        assert any(read.stop - read.start < len(read.answer) for read in targets)
    assert targets


def test_a_token_crosses_the_model_once(model, monkeypatch):
    assert model.ways[0] is Way.SHARED
    crossed, real = [], LoadedModel.packed

    def packed(self, tokens, *arguments, **options):
        crossed.append(len(tokens))
        return real(self, tokens, *arguments, **options)

    monkeypatch.setattr(LoadedModel, "packed", packed)
    generated = checked_generation(model, PROMPTS, Decoding(5), NO_STOPS, riders=riders_of(NO_STOPS))
    groups = Counter(read.group for shard in generated.captured for read in shard.reads)
    assert groups["target"] == groups["full:mean"] == len(PROMPTS) and groups["ctx:mean"] == 2
    shared = sum(len(prefix + LEAD) for prefix in {prompt.prefix for prompt in PROMPTS})
    assert sum(crossed) == shared + sum(len(prompt.suffix) - len(LEAD) + 5 for prompt in PROMPTS)


def test_answers_that_resume_after_memory_ran_out_have_their_rows_captured(folder, model, monkeypatch):
    real = AnswerSums.feed

    def feed(self, step):
        if self.fed == 2 and len(self.answers) > 6:
            raise torch.OutOfMemoryError
        return real(self, step)

    monkeypatch.setattr(AnswerSums, "feed", feed)
    riders = riders_of(NO_STOPS)
    (shard,) = checked_generation(model, PROMPTS, Decoding(5), NO_STOPS, riders=riders).captured
    assert len(shard.rows) == len(riders.rows) + len(PROMPTS)
    assert row_error(PlainModel(folder), shard.rows, {read: defining_tokens(read) for read in shard.reads}) < 1e-4


def test_the_capture_gate_catches_a_decoder_whose_tokens_pass(model, monkeypatch):
    real, scores = decode.Decode.__call__, []
    monkeypatch.setattr(decode.Decode, "__call__", lambda *arguments: 1.01 * real(*arguments))
    assert checked_generation(model, PROMPTS, Decoding(3), NO_STOPS).way is Way.SHARED

    real_audit = audit.audit
    monkeypatch.setattr(audit, "audit", lambda *arguments: scores.append(real_audit(*arguments)) or scores[-1])
    generated = checked_generation(model, PROMPTS, Decoding(3), NO_STOPS, riders=riders_of(NO_STOPS))
    assert generated.way is Way.BATCHED and not generated.captured and not generated.failed
    assert {score.group for score in scores[0].scores if score.failed} == {"target"}


def test_the_completions_leave_only_the_query_alone_to_capture(lab, calls):
    lab.edit(regeneration=0).build("completions")
    stored = {
        group.partition(":")[0]
        for shard in lab.project.store.records("shards/rows").values()
        for group in shard["keys"]
    }
    assert stored == {"target", "ctx", "full", "qry_mix"}
    calls.clear()
    lab.build("feature_packs_mix")
    assert +calls == {"features": 3 * 2 * 8}  # three presentations, under two summaries


def test_only_an_answer_that_repeats_a_trusted_one_goes_unchecked(model):
    first = checked_generation(model, PROMPTS, Decoding(3), NO_STOPS)
    assert first.score.tokens == 2 * 3
    assert checked_generation(model, PROMPTS, Decoding(3), NO_STOPS, trusted=first.answers).score.tokens == 0
    others = first.answers | {PROMPTS[0].key: [1, 2, 3]}
    assert checked_generation(model, PROMPTS, Decoding(3), NO_STOPS, trusted=others).score.tokens == 3
