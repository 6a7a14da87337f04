"""The spans C, Q and H, written out for templates of each known kind."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxq_assets.inputs.chat.rendering import Inexpressible, assistant, system, user
from ctxq_assets.inputs.chat.source import PLAIN, find_template
from ctxq_assets.inputs.span_gate import Cut
from ctxq_assets.inputs.template import ChatTemplate
from ctxq_resources.errors import InputError
from tests.support.templates import DATE, TEMPLATES, chat, tokenizer_for

SYSTEM = [system("Be brief")]
EXCHANGE = [user("a"), assistant("b")]
Q, H = "<|open|>user\nwhy<|close|>\n", "<|open|>assistant\n"
HISTORY = "<|open|>user\na<|close|>\n<|open|>assistant\nb<|close|>\n"
CHANNELS = "<|open|>system<|text|>You are a model<|close|>"
CHANNELS_Q = "<|open|>user<|text|>why<|close|>"
ALWAYS, ALWAYS_Q = "<s><|open|><|system|>You are a model<|close|>", "<|open|><|user|>why<|close|>"
ROLES_Q = "<|user_open|>why<|user_close|>\n"


def texts(template, spans):
    cut = Cut.of(spans, 0)
    return tuple(template.tokenizer.decode(tokens) for tokens in (cut.context, cut.query, cut.header))


@pytest.mark.parametrize(
    ("name", "conversation", "expected"),
    [
        ("built_in", [], ("<|open|>system\nYou are a helpful model<|close|>\n", Q, H)),
        ("built_in", SYSTEM + EXCHANGE, (f"<|open|>system\nBe brief<|close|>\n{HISTORY}", Q, H)),
        ("bare", [], ("", Q, H)),
        ("dated", [], ("<s><|open|>system\nThe date today is 03 Feb 2020\n<|close|>\n", Q, H)),
        ("no_system", [], ("<s>", Q, H)),
        ("folded_first", SYSTEM, ("<s><|open|>user\nBe brief\n\n", "why<|close|>\n", H)),
        ("folded_first", EXCHANGE, (f"<s>{HISTORY}", Q, H)),
        ("folded_last", [], ("<s>", "[INST]why", "[/INST]")),
        ("folded_last", SYSTEM + EXCHANGE, ("<s>[INST]a[/INST]b<|close|>[INST]Be brief\n\n", "why", "[/INST]")),
        ("thinking", EXCHANGE, (HISTORY, Q, f"{H}<think></think>")),
        ("plain", [], ("<s>", "User: why\n\n", "Assistant:")),
        (
            "plain",
            SYSTEM + EXCHANGE,
            ("<s>System: Be brief\n\nUser: a\n\nAssistant: b\n\n", "User: why\n\n", "Assistant:"),
        ),
        ("channels", [], (CHANNELS, CHANNELS_Q, "<|open|>assistant")),
        (
            "channels",
            EXCHANGE,
            (
                f"{CHANNELS}<|open|>user<|text|>a<|close|><|open|>assistant<|channel|>final<|text|>b<|close|>",
                CHANNELS_Q,
                "<|open|>assistant",
            ),
        ),
        ("role_closers", SYSTEM, ("<s><|system_open|>Be brief<|system_close|>\n", ROLES_Q, "<|bot_open|>")),
        (
            "role_closers",
            EXCHANGE,
            (
                "<s><|system_open|>Be kind<|system_close|>\n<|user_open|>a<|user_close|>\n<|bot_open|>b<|bot_close|>\n",
                ROLES_Q,
                "<|bot_open|>",
            ),
        ),
        ("header_always", [], (ALWAYS, ALWAYS_Q, "<|open|><|bot|>")),
        (
            "header_always",
            EXCHANGE,
            (
                f"{ALWAYS}<|open|><|user|>a<|close|><|open|><|bot|><|say|>b<|said|><|close|>",
                ALWAYS_Q,
                "<|open|><|bot|>",
            ),
        ),
        (
            "header_in_user_turn",
            EXCHANGE,
            ("<|user|>\na<|close|>\n<|bot|>\nb<|close|>\n", "<|user|>\nwhy<|close|>\n", "<|bot|>\n"),
        ),
        ("closed_on_request", EXCHANGE, (HISTORY, Q, H)),
        ("ends_in_eos", EXCHANGE, (HISTORY, Q, H)),
        ("opening_tokens", EXCHANGE, ("[MASK]<|go|><|user|>\na<|bot|>\nb", "<|user|>\nwhy", "<|bot|>")),
        ("bos_in_each_turn", EXCHANGE, ("<s>[INST]a[/INST]b</s><s>", "[INST]why", "[/INST]")),
        ("counted", EXCHANGE, ("Round 1: a\nReply: b</s>", "Round 3: why\n", "Reply:")),
        ("parts_only", EXCHANGE, (HISTORY, Q, H)),
        ("forced_thinking", EXCHANGE, (HISTORY, Q, f"{H}<think>\n")),
        ("switched_thinking", EXCHANGE, (HISTORY, Q, f"{H}<think></think>")),
        ("switched_thinking", [system("/think")], ("<|open|>system\n/think<|close|>\n", Q, f"{H}<think>")),
        ("no_system", [user(" a\n"), assistant("b ")], (f"<s>{HISTORY}", Q, H)),
    ],
)
def test_spans(name, conversation, expected):
    assert texts(chat(name), chat(name).with_context(conversation, ["why"])) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("built_in", ("", Q, H)),
        ("dated", ("<s>", Q, H)),
        ("folded_first", ("<s>", Q, H)),
        ("channels", ("", CHANNELS_Q, "<|open|>assistant")),
        ("role_closers", ("<s>", ROLES_Q, "<|bot_open|>")),
        ("header_always", ("<s>", ALWAYS_Q, "<|open|><|bot|>")),
        ("opening_tokens", ("[MASK]<|go|>", "<|user|>\nwhy", "<|bot|>")),
        ("opening_and_built_in", ("<|go|>", Q, H)),
        ("plain", ("<s>", "User: why\n\n", "Assistant:")),
    ],
)
def test_presentation_ii_keeps_the_opening_tokens_and_no_system_turn(name, expected):
    assert texts(chat(name), chat(name).without_system(["why"])) == expected


@pytest.mark.parametrize(
    ("name", "context"),
    [
        ("built_in", "<|open|>system\n<|close|>\n"),
        ("long_role_names", "<|open|>system speaking as=system now\n<|close|>\n"),
        ("opening_tokens", "[MASK]<|go|><|system|>\n"),
        ("role_closers", "<s><|system_open|><|system_close|>\n"),
        ("plain", "<s>System: \n\n"),
    ],
)
def test_presentation_i_is_an_empty_system_turn(name, context):
    assert texts(chat(name), chat(name).with_empty_system(["why"]))[0] == context


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("dated", "its own text"),
        ("channels", "its own text"),
        ("header_always", "its own text"),
        ("no_system", "refuses"),
        ("folded_first", "no system turn"),
        ("folded_last", "no system turn"),
        ("header_in_user_turn", "no system turn"),
    ],
)
def test_presentation_i_is_left_out_where_it_cannot_be_expressed(name, reason):
    with pytest.raises(Inexpressible, match=reason):
        chat(name).with_empty_system(["why"])


@pytest.mark.parametrize(
    ("name", "reason"),
    [("no_system", "no system role"), ("header_in_user_turn", "drops its system"), ("system_last", "after the query")],
)
def test_a_system_prompt_that_the_template_cannot_show_is_refused(name, reason):
    with pytest.raises(Inexpressible, match=reason):
        chat(name).with_context(SYSTEM, ["why"])


def test_template_options_pass_through():
    template = chat("thinking", enable_thinking=True)
    assert texts(template, template.with_context([], ["why"]))[2] == H


@pytest.mark.parametrize(("name", "kept"), [("drops_reasoning", ""), ("thinking", "<think>hm</think>\n")])
def test_the_template_decides_what_becomes_of_earlier_reasoning(name, kept):
    template, conversation = chat(name), [user("a"), assistant("<think>hm</think>\nb")]
    expected = template.tokenizer.encode(f"<|open|>user\na<|close|>\n{H}{kept}b<|close|>\n")
    assert template.with_context(conversation, ["why"]).prefix == expected


@settings(max_examples=60)
@given(st.sampled_from(["thinking", "drops_reasoning", "role_closers", "channels", "plain"]), st.data())
def test_control_token_text_stays_text(name, data):
    template = chat(name)
    controls = template.encoder.controls
    parts = st.lists(st.sampled_from([*controls, "{{ 1 }}", "é", " a", "\n", "<|"]), min_size=1, max_size=6)
    text = "x" + "".join(data.draw(parts)) + "x"
    answer = text.replace("think", "")  # in an answer, those tags do mark reasoning

    def tokens(text, answer):
        return Cut.of(template.with_context([system(text), user(text), assistant(answer)], [text]), 0).tokens

    hostile, harmless = tokens(text, answer), tokens("xx", "yy")
    assert [t for t in hostile if t in controls.values()] == [t for t in harmless if t in controls.values()]
    assert template.tokenizer.decode(hostile).count(text) >= 3


@settings(max_examples=150)
@given(st.sampled_from(sorted(TEMPLATES)), st.text("ab \n.é語", min_size=1).filter(str.strip), st.booleans())
def test_spans_make_up_the_templates_own_tokens(name, query, history):
    template, messages = chat(name), [*(EXCHANGE if history else []), user(query)]
    spans = template.with_context(messages[:-1], [query, "why"])
    if name == "parts_only":
        messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
    source = TEMPLATES[name].replace("strftime_now('%d %b %Y')", "'03 Feb 2020'")
    assert Cut.of(spans, 0).tokens == template.tokenizer.apply_chat_template(
        messages, chat_template=source, add_generation_prompt=True, enable_thinking=False, return_dict=False
    )


@pytest.mark.parametrize(("source", "cause"), [("{% for %}", "refuses"), ("hello", "does not write the user's words")])
def test_a_template_that_cannot_show_a_query_is_refused(source, cause):
    with pytest.raises(Inexpressible, match=cause):
        ChatTemplate(tokenizer_for("bare"), source, {}, DATE)


def saved_tokenizer(folder, template):
    tokenizer = tokenizer_for("bare")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return type(tokenizer).from_pretrained(folder)


def test_a_template_is_found_by_each_name(tmp_path):
    base = saved_tokenizer(tmp_path / "base", None)
    saved_tokenizer(tmp_path / "tuned", TEMPLATES["dated"])
    (tmp_path / "mine.jinja").write_bytes(b"\xef\xbb\xbf" + TEMPLATES["bare"].replace("\n", "\r\n").encode())
    assert find_template(base, "plain", tmp_path, None) == PLAIN
    assert find_template(base, "mine.jinja", tmp_path, None) == TEMPLATES["bare"]
    assert find_template(base, "tuned", tmp_path, None) == TEMPLATES["dated"]
    (tmp_path / "base/chat_template.json").write_text(json.dumps({"chat_template": TEMPLATES["built_in"]}))
    assert find_template(base, None, tmp_path, None) == TEMPLATES["built_in"]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [(None, "Set `model.chat_template`"), ("gone.jinja", "cannot read"), ("base", "`base` has no chat template")],
)
def test_a_missing_template_is_refused_with_the_remedy(tmp_path, choice, cause):
    with pytest.raises(InputError, match=cause):
        find_template(saved_tokenizer(tmp_path / "base", None), choice, tmp_path, None)
