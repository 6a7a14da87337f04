"""Cut a chat template's prompts into the spans C, Q and H."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from os.path import commonprefix
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.chat.layout import find_layout, without_opener
from ctxq_assets.inputs.chat.markers import find_markers
from ctxq_assets.inputs.chat.pieces import Pieces
from ctxq_assets.inputs.chat.rendering import QUERY, SYSTEM, Inexpressible, Message, Renderer, system, user
from ctxq_assets.inputs.chat.source import find_template
from ctxq_assets.inputs.chat.stops import find_answer_format
from ctxq_assets.inputs.encoding import Encoder, any_of
from ctxq_assets.study.model import Model
from ctxq_resources.errors import InputError
from ctxq_resources.model.identity import ModelIdentity


@dataclass(frozen=True)
class Spans:
    """One context, followed by each query."""

    prefix: list[int]  # C
    suffixes: list[list[int]]  # Q and H
    headers: list[int]  # the length of H


class ChatTemplate:
    """A template and a tokenizer. Every prompt is the template's own text for the whole conversation."""

    def __init__(
        self,
        tokenizer: Any,
        source: str,
        options: Mapping[str, Any],
        date: str,
        *,
        declared_stops: Collection[int] = (),
        asked_stops: Sequence[str] = (),
    ) -> None:
        self.tokenizer = tokenizer
        self.encoder = Encoder(tokenizer, source)
        self.renderer = Renderer(tokenizer, source, options, date)
        self._pieces = Pieces(self.encoder.controls)
        self.layout = find_layout(self.renderer, self._pieces)
        self.markers = find_markers(self.renderer, self.layout, self._pieces, tokenizer.get_added_vocab())
        reasoning = self.markers.reasoning
        self._reasoning_marker = any_of([reasoning.opener, reasoning.closer] if reasoning else [])
        self.answer_format = find_answer_format(
            tokenizer, self.layout, self.markers, self._pieces, declared_stops, asked_stops
        )

    def with_context(self, conversation: Sequence[Message], queries: Sequence[str]) -> Spans:
        """Put each query after the conversation."""
        hidden = [self._hidden(message) for message in conversation]
        text = self.renderer.render([*hidden, user(QUERY)])
        roles = {message["role"] for message in conversation}
        if "system" in roles and not self.layout.shows_system:
            raise Inexpressible("the chat template drops its system prompt")
        if "assistant" in roles and not self.layout.shows_earlier_turns:
            raise Inexpressible("the chat template drops its earlier turns")
        lead, _, ending = text.rpartition(QUERY)
        if ending != self.layout.user_closer + self._header_of(ending):
            raise Inexpressible("the chat template puts part of it after the query")
        # Where the system prompt is folded into the user's turn, no opener ends the lead, and C runs through it.
        context = without_opener(lead, self.layout.user_opener)
        return self._split(context, [self._prompt(hidden, query) for query in queries])

    def with_empty_system(self, queries: Sequence[str]) -> Spans:
        """Give presentation (i): a system turn with no words, and then the query."""
        layout = self.layout
        lead = self.renderer.render([system(""), user(QUERY)]).rpartition(QUERY)[0]
        context = without_opener(lead, layout.user_opener)
        turn = context.removeprefix(layout.opening)
        folded = context == lead
        if folded or not turn.strip() or not layout.shows_system:
            raise Inexpressible("the chat template writes no system turn for an empty system prompt")
        filled = self.renderer.render([system(SYSTEM), user(QUERY)]).rpartition(QUERY)[0]
        if self._has_own_words(turn) or self._pieces.words(filled.replace(SYSTEM, " ")) != self._pieces.words(lead):
            raise Inexpressible("the chat template writes its own text into an empty system turn")
        return self.with_context([system("")], queries)

    def without_system(self, queries: Sequence[str]) -> Spans:
        """Give presentation (ii): the opening tokens, and then the query's turn."""
        lead = self.renderer.render([user(QUERY)]).rpartition(QUERY)[0]
        opener = lead.removeprefix(without_opener(lead, self.layout.user_opener)) or self.layout.user_opener
        start = self.layout.opening + opener
        return self._split(self.layout.opening, [start + self._prompt([], query)[len(lead) :] for query in queries])

    def encode_answer(self, text: str) -> list[int]:
        """Tokenise what a model wrote. The markers of its reasoning become tokens, and all else stays text."""
        return self.encoder.encode([self.encoder.swap(self.encoder.hide(text, self.markers_in(text)))])[0].ids

    def markers_in(self, answer: str) -> list[str]:
        """Return the tags that count as tokens in an answer: those that mark reasoning, if it has any."""
        return self._pieces.tags(self.markers.text) if self._reasoning_marker.search(answer) else []

    def _hidden(self, message: Message) -> Message:
        """Hide control-token text. An answer's reasoning stays in sight, for the template to keep or drop."""
        content = message["content"]
        visible = self.markers_in(content) if message["role"] == "assistant" else []
        return {**message, "content": self.encoder.hide(content, visible)}

    def _prompt(self, hidden: Sequence[Message], query: str) -> str:
        return self.renderer.render([*hidden, self._hidden(user(query))])

    def _header_of(self, text: str) -> str:
        """Return the header that ends a prompt. Words such as `/think` can change how it opens the reasoning."""
        header = self.layout.header
        if text.endswith(header):
            return header
        role = self._reasoning_marker.split(header)[0].rstrip()
        if role and role in text:
            rest = text.rpartition(role)[2]
            if not self._reasoning_marker.sub("", rest).strip():
                return role + rest
        raise Inexpressible("the chat template puts part of it after the query")

    def _has_own_words(self, turn: str) -> bool:
        """Tell whether an empty system turn has words besides its role's name and its closer."""
        pieces, opener = self._pieces, self.layout.user_opener
        if pieces.words(opener):  # the role's name, however long, ends with the same mark as the user's
            mark = "".join(reversed(list(takewhile(lambda p: not pieces.is_word(p), reversed(pieces.split(opener))))))
            name, found, rest = turn.partition(mark.strip(" ") or "\n")
            if found and not re.search(r"\S\n+\S", name):
                turn = rest
        allowed = {"system", *pieces.words(self.layout.user_closer)}
        return any(word.lower() not in allowed for word in pieces.words(turn))

    def _split(self, context: str, prompts: list[str]) -> Spans:
        """Cut prompts that start with `context`. A token across a boundary goes to the later span, for all alike."""
        swap = self.encoder.swap
        texts = [swap(prompt) for prompt in prompts]
        encoded = self.encoder.encode(texts)
        boundary = len(swap(context))
        prefix = list(commonprefix([tokens.ids[: bisect_right(tokens.ends, boundary)] for tokens in encoded]))
        headers = []
        for prompt, text, tokens in zip(prompts, texts, encoded):
            start = len(text) - len(swap(self._header_of(prompt)))
            # A template with no header answers from its last token.
            headers.append(max(1, len(tokens.ids) - bisect_right(tokens.ends, start)))
        return Spans(prefix, [tokens.ids[len(prefix) :] for tokens in encoded], headers)


def open_template(tokenizer: Any, model: ModelIdentity, settings: Model, folder: Path) -> ChatTemplate:
    """Return the template that a study's `model` block asks for. `folder` holds the study file."""
    source = find_template(tokenizer, settings.chat_template, folder, model.tokenizer_commit)
    options = settings.template_options
    try:
        return ChatTemplate(
            tokenizer, source, options, model.date, declared_stops=model.stop_ids, asked_stops=settings.stop
        )
    except Inexpressible as error:
        raise InputError(f"a conversation of one query cannot be rendered: {error}") from error
