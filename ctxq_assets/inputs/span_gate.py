"""The `spans` gate, which judges spans by Transformers' own tokens for whole conversations.

It uses no placeholder, no character offset, and none of the delimiters by which the spans were cut.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from ctxq_assets.inputs.chat.reference import Reference
from ctxq_assets.inputs.chat.rendering import Inexpressible, Message, assistant, system, user
from ctxq_assets.inputs.template import ChatTemplate, Spans

SAMPLE_QUESTION, SAMPLE_ANSWER = "quince", "medlar"
SAMPLE_EXCHANGE = (user(SAMPLE_QUESTION), assistant(SAMPLE_ANSWER))


@dataclass(frozen=True)
class Cut:
    """One prompt's spans."""

    context: list[int]
    query: list[int]
    header: list[int]

    @classmethod
    def of(cls, spans: Spans, index: int) -> Cut:
        suffix, length = spans.suffixes[index], spans.headers[index]
        return cls(spans.prefix, suffix[:-length], suffix[-length:])

    @property
    def tokens(self) -> list[int]:
        return self.context + self.query + self.header


class SpanGate:
    """Each public method yields the faults that it finds."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._own = Reference(template.renderer, template.encoder.controls, template.markers_in)
        chat = self._own.text([*SAMPLE_EXCHANGE, user("why")])
        self._after_an_earlier_answer = self._own.encode(chat.rpartition(SAMPLE_ANSWER)[2])

    def in_context(self, conversation: Sequence[Message], query: str, cut: Cut) -> Iterator[str]:
        """Judge the spans of a query that follows a conversation."""
        messages = [*conversation, user(query)]
        if not self._are_own_tokens(messages, cut.tokens):
            yield "the spans are not the template's own tokens"
            return
        yield from self._query_faults(query, cut)
        yield from self._header_faults(messages, cut)

    def between_turns(self) -> Iterator[str]:
        """Judge the boundary of C and Q after an earlier answer, by what follows one when no user's turn does."""
        try:
            cut = Cut.of(self._template.with_context(SAMPLE_EXCHANGE, [SAMPLE_QUESTION]), 0)
        except Inexpressible:  # then no context with earlier turns is in the grid either
            return
        own = self._own
        lead, _, ending = own.text(SAMPLE_EXCHANGE[:1]).rpartition(SAMPLE_QUESTION)
        texts = [own.text(SAMPLE_EXCHANGE, header=header) for header in (False, True)]
        after_answer = [own.encode(text.rpartition(SAMPLE_ANSWER)[2]) for text in texts]
        starts_header = own.first_solid(cut.header)

        starts_query = own.first_solid(cut.query)
        closers = own.controls_in([own.first_solid(tokens) for tokens in after_answer])
        if starts_query in closers and starts_query != starts_header:
            yield "Q starts with the closer of the turn before it"

        ends_context = own.first_solid(cut.context[::-1])
        if ends_context != own.tokenizer.bos_token_id and not own.solid(cut.context).endswith(SAMPLE_ANSWER):
            without_a_user = [*after_answer[0], *after_answer[1], *own.encode(ending)]
            only_before_a_user = ends_context in own.encode(lead) and ends_context not in without_a_user
            opens_turns = ends_context == starts_header != own.first_solid(self._after_an_earlier_answer)
            if only_before_a_user or (opens_turns and own.controls_in([ends_context])):
                yield "C ends with the opener of the user's turn"

    def with_empty_system(self, query: str, cut: Cut) -> Iterator[str]:
        """Judge presentation (i), whose system turn may have no words but its role's name and its closer."""
        yield from self.in_context([system("")], query, cut)
        own = self._own
        closer = own.text([user(SAMPLE_QUESTION)], header=False).partition(SAMPLE_QUESTION)[2]
        if self._phrases(own.decode(cut.context)) > 1 + self._phrases(closer):
            yield "a built-in system prompt crept in"

    def without_system(self, query: str, cut: Cut) -> Iterator[str]:
        """Judge presentation (ii), which must be the template's own prompt less a system turn."""
        own = self._own
        yield from self._query_faults(query, cut)
        whole = own.solid(own.encode(own.text([user(query)])))
        opening = own.solid(cut.context)
        if not whole.startswith(opening):
            yield "its opening tokens are not the template's"
        if self._phrases(opening):
            yield "a built-in system prompt crept in"
        removed = whole.removeprefix(opening).removesuffix(own.solid(cut.query + cut.header))
        if self._starts_with_opening_tokens(removed, query, cut):
            yield "it has lost the template's opening tokens"

    def _starts_with_opening_tokens(self, removed: str, query: str, cut: Cut) -> bool:
        """Tell whether the text that (ii) leaves out starts with something that is no part of a system turn."""
        own = self._own
        opens_a_turn = own.solid(own.controls_in([own.first_solid(cut.query)]))
        bos = own.tokenizer.bos_token
        if bos and bos != opens_a_turn and removed.startswith(bos):
            return True
        # Tags that name no role, and that come before any turn whatever the system prompt, open the transcript.
        start = removed.partition(opens_a_turn)[0] if opens_a_turn else removed
        if not start or self._phrases(start) or "system" in start.lower():
            return False
        return own.solid(own.tokens([system(SAMPLE_ANSWER), user(query)])).startswith(own.solid(cut.context) + start)

    def _are_own_tokens(self, messages: Sequence[Message], tokens: list[int]) -> bool:
        own, expected = self._own, self._own.tokens(messages)
        if not own.needs_stand_ins(messages):
            return tokens == expected
        same_text = own.solid(tokens) == own.solid(own.encode(own.text(messages)))
        return same_text and own.controls_in(tokens) == own.controls_in(expected)

    def _query_faults(self, query: str, cut: Cut) -> Iterator[str]:
        """Q must hold the query, nothing that the query lacks when asked alone, and one turn's delimiters."""
        own = self._own
        alone = own.solid(own.encode(own.text([user(query)])))
        words = own.solid(own.encode(query))
        if words not in alone:  # the template takes a switch such as `/think` out of this query
            return
        turn = own.solid(cut.query)
        opener = turn.partition(words)[0] if words else ""
        if not own.controls_in(cut.query[:1]):  # an ordinary token may straddle the boundary with C
            opener = opener.removeprefix(own.solid(cut.query[:1]))
        if words not in turn:
            yield "Q does not hold the whole query"
        elif _unnumbered(opener) not in _unnumbered(alone):
            yield "Q holds part of the context"
        elif first := own.controls_in([own.first_solid(cut.query)]):
            # A turn's first control token opens it. Seen again after the words, it is another turn's.
            last = len(cut.query) - 1 - cut.query[::-1].index(first[0])
            if cut.query.count(first[0]) > 1 and words not in own.solid(cut.query[last:]):
                yield "Q holds a delimiter of another turn"

    def _header_faults(self, messages: Sequence[Message], cut: Cut) -> Iterator[str]:
        """H must hold all that the template adds when asked to prompt for an answer, and no closer."""
        own = self._own
        prompted, unprompted = own.tokens(messages), own.tokens(messages, header=False)
        shared = len(commonprefix([prompted, unprompted]))
        added = len(prompted) - shared if unprompted else 0
        # Where the two differ before either ends, the user's last token may merely be spelt otherwise.
        if len(cut.header) < added - (shared < len(unprompted)):
            # A template may close the user's turn only on request, with what closes an answer.
            in_query = prompted[shared : -len(cut.header)]
            if not own.solid(self._after_an_earlier_answer).startswith(own.solid(in_query)):
                yield "Q holds part of the header"
        elif len(cut.header) > max(1, added):
            closer = own.first_solid(own.tokens(SAMPLE_EXCHANGE, header=False)[::-1])
            starts_with_closer = own.first_solid(cut.header) == closer != own.first_solid(cut.header[::-1])
            if starts_with_closer or (added and not own.solid(cut.header[:1])):
                yield "H holds part of the user's turn"

    def _phrases(self, text: str) -> int:
        """Count the runs of words between tags and line ends."""
        lines = re.sub(r"<[^<>\s]+>|\[/?\w+\]", "\n", self._own.control_text.sub("\n", text)).splitlines()
        return sum(bool(re.search(r"\w", line)) for line in lines)


def _unnumbered(text: str) -> str:
    """Drop the digits, since a template may count its turns."""
    return re.sub(r"\d", "", text)
