"""Find the spans C, Q and H in any chat template, by rendering it around a marker."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from ctxq_assets.inputs.battery import Message
from ctxq_assets.inputs.encoding import PLACEHOLDER, Encoder

MARKER = "Zq7ctxqMarker7qZ"
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
ROLE_WORDS = 2  # a system turn's delimiters may spell this many words; more is a built-in prompt


class Inexpressible(Exception):
    """The template cannot show this. The message says why."""


@dataclass(frozen=True)
class Spans:
    """One context, followed by each query."""

    prefix: list[int]  # C
    suffixes: list[list[int]]  # Q and H
    headers: list[int]  # the length of H


def user(text: str) -> Message:
    return {"role": "user", "content": text}


class ChatTemplate:
    """Text here is in the encoder's swapped form."""

    def __init__(self, tokenizer: Any, options: dict[str, Any], date: str) -> None:
        self.tokenizer, self.encoder = tokenizer, Encoder(tokenizer)
        today = datetime.fromisoformat(date)
        source = TODAY.sub(lambda call: repr(today.strftime(call[2])), tokenizer.get_chat_template())
        self.options = {"enable_thinking": False, "chat_template": source, **options}
        self.lead, _, self.ending = self.render([user(MARKER)]).rpartition(MARKER)
        self.header = self._beyond(self.ending, self.render([user(MARKER)], False).rpartition(MARKER)[2])
        bos = self.encoder.swap(tokenizer.bos_token or "")
        self.bos = bos if self.lead.startswith(bos) and bos not in self.header else ""
        exchange = [user("a"), {"role": "assistant", "content": MARKER}]
        between = self.render([*exchange, user(MARKER)]).split(MARKER)[-2]
        self.opener = self._beyond(between, self.render(exchange, False).rpartition(MARKER)[2]).removeprefix(self.bos)
        if not self.lead.endswith(self.opener):  # the template closes a finished turn only when another follows
            self.opener = commonprefix([self.lead[::-1], self.opener[::-1]])[::-1]

    def render(self, messages: Sequence[Message], header: bool = True) -> str:
        hidden = [message | {"content": self.encoder.swap(message["content"])} for message in messages]
        try:
            text = self.tokenizer.apply_chat_template(
                hidden, tokenize=False, add_generation_prompt=header, **self.options
            )
        except TemplateError as error:
            raise Inexpressible(f"the chat template refuses it ({error})") from None
        return self.encoder.swap(text)

    def own_tokens(self, messages: Sequence[Message]) -> list[int] | None:
        """What Transformers itself makes of a conversation; None if it would misread control-token text."""
        if any(self.encoder.pattern.search(message["content"]) for message in messages):
            return None
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False, **self.options
        )

    def _beyond(self, text: str, other: str) -> str:
        """What `text` has after the whole tokens that it shares with `other`."""
        shared, ends = len(commonprefix([text, other])), self.encoder.encode([text])[0][1]
        return text[shared if shared == len(other) else max([0, *(end for end in ends if end <= shared)]) :]

    def with_context(self, conversation: list[Message], queries: Sequence[str]) -> Spans:
        lead, _, ending = self.render([*conversation, user(MARKER)]).rpartition(MARKER)
        if ending != self.ending:
            raise Inexpressible("the chat template puts part of it after the query")
        if any(turn["role"] == "system" and turn["content"] not in lead for turn in conversation):
            raise Inexpressible("the chat template drops its system prompt")
        # Where the system prompt is folded into the user's turn, C runs through it.
        boundary = len(lead.removesuffix(self.opener))
        return self._split([self.render([*conversation, user(query)]) for query in queries], boundary)

    def with_empty_system(self, queries: Sequence[str]) -> Spans:
        """Presentation (i)."""
        conversation = [{"role": "system", "content": ""}]
        marked = self.render([{"role": "system", "content": MARKER}, user("a")]).count(MARKER)
        lead = self.render([*conversation, user(MARKER)]).rpartition(MARKER)[0]
        block = lead.removesuffix(self.opener).removeprefix(self.bos)
        if not (marked and block and lead.endswith(self.opener)):
            raise Inexpressible("the chat template writes no system turn for an empty system prompt")
        if self.has_built_in(block):
            raise Inexpressible("the chat template writes its own text into an empty system turn")
        return self.with_context(conversation, queries)

    def without_system(self, queries: Sequence[str]) -> Spans:
        """Presentation (ii)."""
        texts = [self.bos + self.opener + self.render([user(query)])[len(self.lead) :] for query in queries]
        return self._split(texts, len(self.bos))

    def has_built_in(self, text: str) -> bool:
        return len(set(re.findall(r"[^\W\d_]+", re.sub(PLACEHOLDER, " ", text)))) > ROLE_WORDS

    def _split(self, texts: list[str], boundary: int) -> Spans:
        """A token that straddles a boundary goes to the later span, for every query alike."""
        encoded = self.encoder.encode(texts)
        prefix = list(commonprefix([ids[: bisect_right(ends, boundary)] for ids, ends in encoded]))
        # A template with no assistant header answers from its last delimiter.
        headers = [
            max(1, len(ids) - bisect_right(ends, len(text) - len(self.header)))
            for text, (ids, ends) in zip(texts, encoded)
        ]
        return Spans(prefix, [ids[len(prefix) :] for ids, _ in encoded], headers)
