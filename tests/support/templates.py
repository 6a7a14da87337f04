"""Small chat templates, each with a trait that real ones have, and a tokenizer that knows their tags."""

import re
from functools import cache

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from ctxq_assets.inputs.chat.source import PLAIN
from ctxq_assets.inputs.template import ChatTemplate
from tests.support.tiny import TEMPLATES as COMMON

DATE = "2020-02-03"


def each(turn):
    return "{% for m in messages %}" + turn + "{% endfor %}"


def on_request(header):
    return "{% if add_generation_prompt %}" + header + "{% endif %}"


def unless_system(turn):
    return "{% if messages[0].role != 'system' %}" + turn + "{% endif %}"


TURN = "<|open|>{{ m.role }}\n{{ m.content }}<|close|>\n"
HEADER = "<|open|>assistant\n"
UNREASONED = "{{ m.content.split('</think>')[-1].lstrip() if m.role == 'assistant' else m.content }}"
LAST = "loop.last and not add_generation_prompt"


def channels(reasoning):
    return "<|open|>system<|text|>You are a model<|close|>" + each(
        "{% if m.role == 'assistant' %}"
        + reasoning
        + "<|open|>assistant<|channel|>final<|text|>{{ m.content }}"
        + f"{{{{ '<|return|>' if {LAST} else '<|close|>' }}}}"
        + "{% else %}<|open|>{{ m.role }}<|text|>{{ m.content }}<|close|>{% endif %}"
    ) + on_request("<|open|>assistant")  # fmt: skip


TEMPLATES = COMMON | {
    "plain": PLAIN,
    # A built-in turn always comes first, and a transcript's last answer closes in its own way.
    "channels": channels(
        "{% if m.thinking %}<|open|>assistant<|channel|>analysis<|text|>{{ m.thinking }}<|close|>{% endif %}"
    ),
    "channels_unshown": channels(""),
    # Each role has its own closer, and an answer is closed only once another turn follows.
    "role_closers": "<s><|system_open|>{{ messages[0].content if messages[0].role == 'system' else 'Be kind' }}"
    + "<|system_close|>\n"
    + each(
        "{% if m.role == 'user' %}<|user_open|>{{ m.content }}<|user_close|>\n{% elif m.role == 'assistant' %}"
        "<|bot_open|>{{ m.content }}{% if not loop.last %}<|bot_close|>\n{% endif %}{% endif %}"
    )
    + on_request("<|bot_open|>"),
    # The header is written whether or not it is asked for, and an answer has tags of its own inside its turn.
    "header_always": "<s><|open|><|system|>You are a model<|close|>"
    + each(
        "{% if m.role == 'assistant' %}<|open|><|bot|><|say|>{{ m.content }}<|said|><|close|>"
        "{% else %}<|open|>{{ '<|user|>' if m.role == 'user' else '<|system|>' }}{{ m.content }}<|close|>{% endif %}"
    )
    + "<|open|><|bot|>",
    "header_in_user_turn": each(
        "{% if m.role == 'user' %}<|user|>\n{{ m.content }}<|close|>\n<|bot|>\n"
        "{% elif m.role == 'assistant' %}{{ m.content }}<|close|>\n{% endif %}"
    ),
    "closed_on_request": each(
        f"<|open|>{{{{ m.role }}}}\n{{{{ m.content }}}}{{% if not ({LAST}) %}}<|close|>\n{{% endif %}}"
    )
    + on_request(HEADER),
    "ends_in_eos": each(TURN) + "{% if add_generation_prompt %}" + HEADER + "{% else %}</s>{% endif %}",
    # Two tokens that are not BOS open the transcript, and no turn has a closer.
    "opening_tokens": "[MASK]<|go|>"
    + each("{{ {'system': '<|system|>', 'user': '<|user|>', 'assistant': '<|bot|>'}[m.role] }}\n{{ m.content }}")
    + on_request("<|bot|>"),
    "opening_and_built_in": "<|go|>"
    + unless_system("<|open|>system\nBe kind<|close|>\n")
    + each(TURN)
    + on_request(HEADER),
    "long_role_names": each(TURN.replace("{{ m.role }}", "{{ m.role }} speaking as={{ m.role }} now"))
    + on_request("<|open|>assistant speaking as=assistant now\n"),
    "bos_in_each_turn": each(
        "{% if m.role == 'user' %}<s>[INST]{{ m.content }}[/INST]"
        "{% elif m.role == 'assistant' %}{{ m.content }}</s>{% endif %}"
    ),
    "counted": each(
        "{% if m.role == 'user' %}Round {{ loop.index }}: {{ m.content }}\n"
        "{% elif m.role == 'assistant' %}Reply: {{ m.content }}</s>{% endif %}"
    )
    + on_request("Reply:"),
    "parts_only": each(TURN.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}"))
    + on_request(HEADER),
    "system_last": each("{% if m.role != 'system' %}" + TURN + "{% endif %}")
    + each("{% if m.role == 'system' %}" + TURN + "{% endif %}")
    + on_request(HEADER),
    "drops_reasoning": each(TURN.replace("{{ m.content }}", UNREASONED))
    + on_request(HEADER + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"),
    "forced_thinking": each(TURN.replace("{{ m.content }}", UNREASONED)) + on_request(HEADER + "<think>\n"),
    # A word in the system prompt decides whether the header opens the reasoning.
    "switched_thinking": each(TURN)
    + on_request(HEADER + "<think>{% if '/think' not in messages[0].content %}</think>{% endif %}"),
    "forced_by_its_own_tag": each(TURN) + "{# <|reason_end|> #}" + on_request(HEADER + "<|reason|>"),
    "thinking_off_by_a_tag": each(TURN) + on_request(HEADER + "<|no_think|>"),
    # Its reasoning has tags that no table knows, and they are not tokens.
    "own_tags": each(
        "<|open|>{{ m.role }}\n"
        "{% if m.reasoning_content %}<my:thought>{{ m.reasoning_content }}</my:thought>{% endif %}"
        "{{ m.content }}<|close|>\n"
    )
    + on_request(HEADER),
}


@cache
def _trained():
    backend = Tokenizer(models.BPE())
    # As in most chat models, punctuation takes the line ends that follow it into its token.
    words = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\n+|\s"), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    backend.train_from_iterator(["system user assistant a wren.\n\n", "User", "final", "why", ">\n", "\n\n"], trainer)
    return backend.to_str()


def tokenizer_for(name):
    source = TEMPLATES[name]
    backend = Tokenizer.from_str(_trained())
    backend.add_special_tokens(["<s>", "</s>", *sorted(set(re.findall(r"<\|\w+\|>|\[/?[A-Z]+\]", source)))])
    if "think>" in source:
        backend.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source)


@cache
def chat(name, **options):
    return ChatTemplate(tokenizer_for(name), TEMPLATES[name], options, DATE)
