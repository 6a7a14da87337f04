"""Compare a template's text in whole pieces, so that no cut falls inside a tag or a word.

A tag is a control token, or text that is written like one: `<|user|>`, `</s>`, `[INST]`.
A piece is a tag, a word, or any other single character.
"""

import re
from collections.abc import Iterable
from itertools import takewhile

from ctxq_assets.inputs.encoding import any_of

WRITTEN_LIKE_A_TAG = r"<[^<>\s]+>|\[/?\w+\]"


class Pieces:
    """Splits text by one tokenizer's control tokens."""

    def __init__(self, controls: Iterable[str]) -> None:
        self._tag = re.compile(f"{any_of(controls).pattern}|{WRITTEN_LIKE_A_TAG}")
        self._piece = re.compile(rf"{self._tag.pattern}|\w+|.", re.DOTALL)

    def split(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def is_tag(self, piece: str) -> bool:
        return bool(self._tag.fullmatch(piece))

    def is_word(self, piece: str) -> bool:
        return piece[:1].isalnum() and not self.is_tag(piece)

    def tags(self, text: str) -> list[str]:
        return self._tag.findall(text)

    def words(self, text: str) -> list[str]:
        """Return the words that stand outside tags."""
        return [piece for piece in self.split(text) if self.is_word(piece)]

    def first(self, text: str) -> str:
        """Return the first piece that is not white space, or no text if there is none."""
        return next(iter(self.split(text.lstrip())), "")

    def shared_start(self, one: str, other: str) -> str:
        return "".join(_shared(self.split(one), self.split(other)))

    def shared_end(self, one: str, other: str) -> str:
        return "".join(reversed(_shared(self.split(one)[::-1], self.split(other)[::-1])))

    def beyond(self, text: str, other: str) -> str:
        """Return what `text` has after the start that it shares with `other`."""
        return text.removeprefix(self.shared_start(text, other))


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other))]


def between(text: str, first: str, second: str) -> str | None:
    """Return the text between two markers, or None unless both are there in that order."""
    head, found_second, _ = text.rpartition(second)
    _, found_first, gap = head.rpartition(first)
    return gap if found_first and found_second else None


def after(text: str, marker: str) -> str:
    """Return the text after a marker, or no text if it is not there."""
    _, found, rest = text.rpartition(marker)
    return rest if found else ""
