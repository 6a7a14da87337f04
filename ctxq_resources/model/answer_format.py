"""Where generation stops, and where the answer lies among the generated tokens. It needs no tokenizer."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

OTHER = "\0"  # spells any token that is neither white space nor part of a marker


@dataclass(frozen=True)
class Reasoning:
    """The markers around what a model writes before its answer."""

    opener: str
    closer: str
    always: bool = False  # as with channels: nothing is an answer until the closer has been written


@dataclass(frozen=True)
class Division:
    """Positions among the generated tokens. The reasoning is `[:start]`, and the answer is `[start:stop]`."""

    start: int
    stop: int


@dataclass(frozen=True)
class AnswerFormat:
    """How a model's turn is laid out. A marker is any text below; it may take several tokens."""

    stop_ids: tuple[int, ...]  # sorted
    stop_texts: tuple[str, ...] = ()  # stops that are not one token, such as "\nUser:"
    reasoning: Reasoning | None = None
    answer_opener: str = ""  # what the model may write between its reasoning and its answer
    answer_closers: tuple[str, ...] = ()  # these end an answer that has begun, but do not stop generation
    # The text of each token that is white space or can overlap a marker.
    spellings: Mapping[int, str] = field(default_factory=dict, hash=False, repr=False)

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> AnswerFormat:
        """Read back what `dataclasses.asdict` gave, after a trip through JSON."""
        return cls(
            stop_ids=tuple(fields["stop_ids"]),
            stop_texts=tuple(fields["stop_texts"]),
            reasoning=Reasoning(**fields["reasoning"]) if fields["reasoning"] else None,
            answer_opener=fields["answer_opener"],
            answer_closers=tuple(fields["answer_closers"]),
            spellings={int(token): text for token, text in fields["spellings"].items()},
        )

    @property
    def stops(self) -> list[int | str]:
        """All of this format that decides what is generated, and so belongs in the key of stored answers."""
        return [*self.stop_ids, *self.stop_texts]

    @property
    def markers(self) -> list[str]:
        """Every text that is looked for among generated tokens."""
        reasoning = [self.reasoning.opener, self.reasoning.closer] if self.reasoning else []
        return [text for text in (*self.stop_texts, *reasoning, self.answer_opener, *self.answer_closers) if text]

    def has_stopped(self, generated: Sequence[int]) -> bool:
        """Tell whether the newest token completes a stop. An engine asks after each token."""
        if generated[-1] in self.stop_ids:
            return True
        # No text takes more tokens than it has characters.
        return any(text in self._spell(generated[-len(text) :]) for text in self.stop_texts)

    def may_divide(self, generated: Sequence[int], index: int) -> bool:
        """Tell whether an answer could begin or end just before this token, other than at a stop token or the cap."""
        return any(token in self.spellings for token in generated[index - 1 : index + 1]) and bool(self.markers)

    def trim(self, generated: Sequence[int]) -> list[int]:
        """Return the tokens before the first stop. White space that leads up to a stop text goes with it."""
        end = next((index for index, token in enumerate(generated) if token in self.stop_ids), len(generated))
        kept = generated[:end]
        return list(kept[: self._tokens_before(kept, self.stop_texts)])

    def divide(self, header: Sequence[int], generated: Sequence[int]) -> Division | None:
        """Find the answer among trimmed tokens that follow the span H. None means that it was never reached."""
        if not (self.reasoning or self.answer_opener or self.answer_closers):
            return Division(0, len(generated))
        text = self._spell(generated)
        position = self._end_of_reasoning(self._spell(header), text)
        if position is None:
            return None
        if self.answer_opener and text[position:].lstrip().startswith(self.answer_opener):
            position = text.index(self.answer_opener, position) + len(self.answer_opener)
        if position:  # white space after a marker only sets the answer apart
            position = len(text) - len(text[position:].lstrip())
        start = bisect_right(self._ends(generated), position)
        return Division(start, start + self._tokens_before(generated[start:], self.answer_closers))

    def opens_reasoning(self, header: Sequence[int]) -> bool:
        """Tell whether generation after this span H starts out as reasoning."""
        return self._end_of_reasoning(self._spell(header), "") is None

    def _end_of_reasoning(self, header: str, text: str) -> int | None:
        """Return the character after the reasoning: 0 if there is none, and None if it never ends."""
        if self.reasoning is None:
            return 0
        opener, closer = self.reasoning.opener, self.reasoning.closer
        reopened = text.lstrip().startswith(opener)
        if closer in header and opener not in header.rpartition(closer)[2] and not reopened:
            return 0
        if closer in text:
            return text.index(closer) + len(closer)
        if self.reasoning.always or reopened or opener in header:
            return None
        return 0

    def _tokens_before(self, tokens: Sequence[int], markers: Sequence[str]) -> int:
        """Count the tokens that hold the text before the first of the markers."""
        text = self._spell(tokens) if markers else ""
        found = [text.index(marker) for marker in markers if marker in text]
        if not found:
            return len(tokens)
        length = len(text[: min(found)].rstrip())
        return bisect_left(self._ends(tokens), length) + 1 if length else 0

    def _spell(self, tokens: Sequence[int]) -> str:
        return "".join(self.spellings.get(token, OTHER) for token in tokens)

    def _ends(self, tokens: Sequence[int]) -> list[int]:
        """Return the character of the spelt text at which each token ends."""
        return list(accumulate(len(self.spellings.get(token, OTHER)) for token in tokens))
