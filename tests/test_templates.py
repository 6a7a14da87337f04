import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxq_assets.inputs.template import ChatTemplate, Inexpressible, user
from tests.support.lab import exchange
from tests.support.tiny import CONTROL, TEMPLATES, tiny_tokenizer

SYSTEM = [{"role": "system", "content": "Be brief"}]
Q, H = "<|open|>user\nwhy<|close|>\n", "<|open|>assistant\n"
HISTORY = "<|open|>user\na<|close|>\n<|open|>assistant\nb<|close|>\n"
CHATS = {name: ChatTemplate(tiny_tokenizer(name), {}, "2020-02-03") for name in TEMPLATES}


def texts(name, spans):
    suffix, header = spans.suffixes[0], spans.headers[0]
    return tuple(CHATS[name].tokenizer.decode(ids) for ids in (spans.prefix, suffix[:-header], suffix[-header:]))


@pytest.mark.parametrize(
    ("name", "conversation", "expected"),
    [
        ("built_in", [], ("<|open|>system\nYou are a helpful model<|close|>\n", Q, H)),
        ("built_in", SYSTEM + exchange("a", "b"), (f"<|open|>system\nBe brief<|close|>\n{HISTORY}", Q, H)),
        ("bare", [], ("", Q, H)),
        ("dated", [], ("<s><|open|>system\nThe date today is 03 Feb 2020\n<|close|>\n", Q, H)),
        ("no_system", [], ("<s>", Q, H)),
        ("folded_first", SYSTEM, ("<s><|open|>user\nBe brief\n\n", "why<|close|>\n", H)),
        ("folded_first", exchange("a", "b"), (f"<s>{HISTORY}", Q, H)),
        ("folded_last", [], ("<s>", "[INST]why", "[/INST]")),
        (
            "folded_last",
            SYSTEM + exchange("a", "b"),
            ("<s>[INST]a[/INST]b<|close|>[INST]Be brief\n\n", "why", "[/INST]"),
        ),
        ("thinking", exchange("a", "b"), (HISTORY, Q, f"{H}<think></think>")),
    ],
)
def test_spans(name, conversation, expected):
    assert texts(name, CHATS[name].with_context(conversation, ["why"])) == expected


@pytest.mark.parametrize(("name", "prefix"), [("built_in", ""), ("dated", "<s>"), ("folded_first", "<s>")])
def test_presentation_ii_has_no_system_block_and_keeps_bos(name, prefix):
    assert texts(name, CHATS[name].without_system(["why"])) == (prefix, Q, H)


def test_presentation_i_is_an_empty_system_turn():
    assert texts("built_in", CHATS["built_in"].with_empty_system(["why"])) == ("<|open|>system\n<|close|>\n", Q, H)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("dated", "its own text"),
        ("no_system", "refuses"),
        ("folded_first", "no system turn"),
        ("folded_last", "no system turn"),
    ],
)
def test_presentation_i_is_left_out_where_it_cannot_be_expressed(name, reason):
    with pytest.raises(Inexpressible, match=reason):
        CHATS[name].with_empty_system(["why"])


def test_template_options_pass_through():
    chat = ChatTemplate(tiny_tokenizer("thinking"), {"enable_thinking": True}, "2020-02-03")
    assert texts("thinking", chat.with_context([], ["why"]))[2] == H


@given(st.lists(st.sampled_from([*CONTROL, "<think>", "{{ 1 }}", "é", " a", "\n", "<|"]), min_size=1).map("".join))
def test_control_token_text_stays_text(query):
    chat, query = CHATS["thinking"], f"x{query}x"
    spans = chat.with_context([{"role": "system", "content": query}], [query, "why"])
    controls = set(chat.tokenizer.convert_tokens_to_ids([*CONTROL, "<think>"]))
    assert [t for t in spans.suffixes[0] if t in controls] == [t for t in spans.suffixes[1] if t in controls]
    assert sum(token in controls for token in spans.prefix) == 2
    assert texts("thinking", spans)[1] == f"<|open|>user\n{query}<|close|>\n"


@given(st.sampled_from(sorted(TEMPLATES)), st.text("ab \n.é語", min_size=1).filter(str.strip), st.booleans())
def test_spans_make_up_the_templates_own_tokens(name, query, history):
    conversation, chat = exchange("a", "b") * history, CHATS[name]
    spans = chat.with_context(conversation, [query, "why"])
    assert spans.prefix + spans.suffixes[0] == chat.own_tokens([*conversation, user(query)])
