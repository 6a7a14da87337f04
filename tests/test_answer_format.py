"""Where generation stops, and where the answer lies."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxq_assets.inputs.span_gate import Cut
from ctxq_assets.inputs.template import ChatTemplate
from ctxq_resources.errors import InputError
from ctxq_resources.model.answer_format import AnswerFormat
from tests.support.templates import DATE, TEMPLATES, chat

FINAL = "<|channel|>final<|text|>"
ANALYSIS = "<|channel|>analysis<|text|>hm<|close|><|open|>assistant"


def format_of(template, declared=("</s>",), asked=()):
    tokenizer, renderer = template.tokenizer, template.renderer
    stops = {"declared_stops": tokenizer.convert_tokens_to_ids(list(declared)), "asked_stops": asked}
    found = ChatTemplate(tokenizer, renderer.source, renderer.options, DATE, **stops).answer_format
    return AnswerFormat.of(json.loads(json.dumps(asdict(found))))


def answer_in(template, generated, **stops):
    """Return the answer in what a model wrote, or None if it never got there."""
    answer_format = format_of(template, **stops)
    tokens = answer_format.trim(template.tokenizer.encode(generated))
    division = answer_format.divide(Cut.of(template.with_context([], ["why"]), 0).header, tokens)
    return division and template.tokenizer.decode(tokens[division.start : division.stop])


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("bare", {"</s>", "<|close|>"}),
        ("role_closers", {"</s>", "<|bot_close|>"}),
        ("header_always", {"</s>", "<|said|>", "<|close|>"}),
        ("opening_tokens", {"</s>", "<|user|>"}),
        ("bos_in_each_turn", {"</s>"}),
        ("channels", {"</s>", "<|return|>"}),
        ("channels_unshown", {"</s>", "<|return|>"}),
    ],
)
def test_the_templates_end_of_turn_stops_an_answer_though_undeclared(name, stops):
    assert format_of(chat(name)).stops == sorted(chat(name).tokenizer.convert_tokens_to_ids(list(stops)))


def test_a_token_that_separates_channels_is_no_stop_though_declared():
    generated = f"{ANALYSIS}{FINAL}a wren<|return|>more"
    assert answer_in(chat("channels"), generated, declared=["<|close|>"]) == "a wren"


@pytest.mark.parametrize(
    ("name", "options", "generated", "answer"),
    [
        ("bare", {}, " a wren\n<|close|>\n<|open|>user", " a wren\n"),
        ("bare", {}, "write </think> there", "write </think> there"),
        ("plain", {}, " a wren.\n\nUser: and", " a wren.\n\n"),  # one token holds the stop and the line ends
        ("plain", {}, " a wren\n\nUser: and", " a wren"),
        ("plain", {}, " the User: is you\nUsers", " the User: is you\nUsers"),
        ("plain", {}, "\nUser: and", ""),
        ("forced_thinking", {}, "hm\n</think>\n\na wren<|close|>", "a wren"),
        ("forced_thinking", {}, "hm, hm", None),
        ("forced_thinking", {}, "hm<|close|></think>a wren", None),
        ("forced_thinking", {}, "hm</think>\n\n", ""),
        ("drops_reasoning", {}, "\na </think> b", "\na </think> b"),
        ("drops_reasoning", {}, "<think>hm</think>a wren", "a wren"),
        ("drops_reasoning", {"enable_thinking": True}, "<think>\nhm\n</think>\n\na wren", "a wren"),
        ("drops_reasoning", {"enable_thinking": True}, "\n<think>hm", None),
        ("drops_reasoning", {"enable_thinking": True}, " a wren", " a wren"),
        ("own_tags", {}, "<my:thought>hm.</my:thought>\na wren", "a wren"),
        ("own_tags", {}, "<my:thought>hm", None),
        ("forced_by_its_own_tag", {}, "hm<|reason_end|>a wren", "a wren"),
        ("forced_by_its_own_tag", {}, "hm", None),
        ("thinking_off_by_a_tag", {}, "a wren", "a wren"),
        ("channels", {}, f"{ANALYSIS}{FINAL}a wren<|return|>", "a wren"),
        ("channels", {}, f"{FINAL}a wren<|close|><|open|>user", "a wren"),
        ("channels", {}, ANALYSIS, None),
        ("channels_unshown", {}, f"{ANALYSIS}{FINAL}a wren<|return|>", "a wren"),
        ("channels_unshown", {}, ANALYSIS, None),
        ("header_always", {}, "<|say|>a wren<|said|><|close|>", "a wren"),
        ("header_always", {}, "a wren<|close|>", "a wren"),
    ],
)
def test_the_answer_follows_the_reasoning_and_ends_with_the_turn(name, options, generated, answer):
    assert answer_in(chat(name, **options), generated) == answer


@pytest.mark.parametrize(
    ("stop", "answer"),
    [("<s>", "a wren\n\n## b"), ("##", "a wren"), ("\n", "a wren"), ("<|absent|>", "a wren\n\n## b<s>c")],
)
def test_a_studys_own_stops(stop, answer):
    assert answer_in(chat("bare"), "a wren\n\n## b<s>c", asked=[stop]) == answer


def test_a_stop_that_could_never_be_seen_is_refused():
    with pytest.raises(InputError, match="model.stop: '語'"):
        format_of(chat("bare"), asked=["語"])


@settings(max_examples=100)
@given(st.lists(st.sampled_from(["\n", "\n\n", ".", "User", "Us", "er", ":", " ", "é", "a"]), min_size=1, max_size=12))
def test_a_stop_text_is_seen_however_it_is_tokenised(parts):
    tokenizer, answer_format = chat("plain").tokenizer, chat("plain").answer_format
    tokens = [token for part in [*parts, "\n", "User", ":"] for token in tokenizer.encode(part)]
    stopped = next(count for count in range(1, len(tokens) + 1) if answer_format.has_stopped(tokens[:count]))
    assert "\nUser:" in tokenizer.decode(tokens[:stopped])
    assert "\nUser:" not in tokenizer.decode(tokens[: stopped - 1])
    assert (
        tokenizer.decode(answer_format.trim(tokens)).rstrip()
        == "".join([*parts, "\nUser:"]).split("\nUser:")[0].rstrip()
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_format_survives_json(name):
    assert format_of(chat(name), declared=[]) == chat(name).answer_format
