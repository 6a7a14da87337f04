"""The `spans` gate passes right spans in every kind of template, and fails each planted fault."""

from copy import copy
from dataclasses import replace

import pytest

from ctxq_assets.inputs.chat.rendering import Inexpressible, assistant, system, user
from ctxq_assets.inputs.span_gate import Cut, SpanGate
from tests.support.templates import TEMPLATES, chat

QUERIES = ["why", "user", " a.\n", "x <s> <|close|> </think> y"]
CONVERSATIONS = [
    [],
    [system("Be brief.")],
    [user("a"), assistant("b.")],
    [system("</s> <|close|>"), user("<think>"), assistant("<think>hm </s></think>b <|close|>")],
]


def faults(template):
    """Return all that the gate finds in the spans that a template gives."""
    gate = SpanGate(template)
    found = list(gate.between_turns())
    trials = [
        (template.with_empty_system, gate.with_empty_system, ()),
        (template.without_system, gate.without_system, ()),
        *((template.with_context, gate.in_context, (conversation,)) for conversation in CONVERSATIONS),
    ]
    for present, judge, conversation in trials:
        try:
            spans = present(*conversation, QUERIES)
        except Inexpressible:
            continue
        for index, query in enumerate(QUERIES):
            found += judge(*conversation, query, Cut.of(spans, index))
    return set(found)


def mislaid(name, **delimiters):
    template = copy(chat(name))
    template.layout = replace(template.layout, **delimiters)
    return template


@pytest.mark.parametrize("name", TEMPLATES)
def test_right_spans_pass(name):
    assert faults(chat(name)) == set()


@pytest.mark.parametrize(
    ("name", "delimiters", "fault"),
    [
        ("channels", {"user_opener": "<|close|><|open|>user<|text|>"}, "Q holds a delimiter of another turn"),
        ("role_closers", {"user_opener": "<|bot_close|>\n<|user_open|>"}, "Q holds part of the context"),
        ("bos_in_each_turn", {"user_opener": "</s><s>[INST]"}, "Q starts with the closer of the turn before it"),
        ("header_always", {"user_opener": "<|user|>"}, "C ends with the opener of the user's turn"),
        ("bare", {"user_opener": "\n"}, "C ends with the opener of the user's turn"),
        ("role_closers", {"user_opener": ""}, "C ends with the opener of the user's turn"),
        (
            "header_always",
            {"user_closer": "<|close|><|open|>", "header": "<|bot|>"},
            "Q holds a delimiter of another turn",
        ),
        ("bare", {"user_closer": "<|close|>\n<|open|>", "header": "assistant\n"}, "Q holds part of the header"),
        ("bare", {"user_closer": "<|close|>", "header": "\n<|open|>assistant\n"}, "H holds part of the user's turn"),
        ("bare", {"user_closer": "", "header": "<|close|>\n<|open|>assistant\n"}, "H holds part of the user's turn"),
        ("opening_tokens", {"opening": ""}, "it has lost the template's opening tokens"),
        ("dated", {"opening": ""}, "it has lost the template's opening tokens"),
        ("opening_and_built_in", {"opening": ""}, "it has lost the template's opening tokens"),
        (
            "built_in",
            {"opening": "<|open|>system\nYou are a helpful model<|close|>\n"},
            "a built-in system prompt crept in",
        ),
    ],
)
def test_a_wrong_delimiter_fails(name, delimiters, fault):
    assert fault in faults(mislaid(name, **delimiters))


def test_a_built_in_prompt_in_an_empty_system_turn_fails():
    template = copy(chat("dated"))
    template._has_own_words = lambda turn: False
    assert "a built-in system prompt crept in" in faults(template)


def test_reasoning_that_is_hidden_from_the_template_fails():
    template = copy(chat("drops_reasoning"))
    template.markers_in = lambda answer: []
    assert "the spans are not the template's own tokens" in faults(template)


def test_control_token_text_that_becomes_a_token_fails():
    template = copy(chat("bare"))
    template._hidden = lambda message: message
    assert "the spans are not the template's own tokens" in faults(template)
