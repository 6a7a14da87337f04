"""A read is the mean of a span of one token sequence, at every layer. Every stored row is one."""

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from ctxq_resources.store.hashing import LENGTH, digest

if TYPE_CHECKING:
    from torch import Tensor

Tokens = tuple[int, ...]
Span = tuple[int, int]  # its first position, and the one after its last


@lru_cache(maxsize=1024)
def _prefix_hash(prefix: Tokens) -> bytes:
    return hashlib.sha256(array("i", prefix)).digest()


def token_hash(prefix: Tokens, rest: Sequence[int]) -> str:
    return hashlib.sha256(_prefix_hash(prefix) + array("i", rest).tobytes()).hexdigest()[:LENGTH]


@dataclass(frozen=True)
class Prompt:
    prefix: Tokens  # shared with other prompts, and computed once
    suffix: Tokens
    sample: int = 0  # which of its cell's answers is meant

    @property
    def tokens(self) -> Tokens:
        return self.prefix + self.suffix

    @property
    def length(self) -> int:
        return len(self.prefix) + len(self.suffix)

    @cached_property
    def key(self) -> str:
        key = token_hash(self.prefix, self.suffix)
        return digest(key, self.sample) if self.sample else key


@dataclass(frozen=True)
class Read:
    group: str  # a part and its summary
    prefix: Tokens
    suffix: Tokens
    start: int  # positions in prefix + suffix + answer
    stop: int
    answer: Tokens = ()
    masked: bool = False  # later tokens keep their positions and see none of the prefix

    @property
    def in_prefix(self) -> bool:
        return self.stop <= len(self.prefix)

    @property
    def length(self) -> int:
        """Count the tokens of the forward pass that defines this read. A context's is over the context alone."""
        if self.in_prefix:
            return len(self.prefix)
        return len(self.prefix) + len(self.suffix) + len(self.answer)

    @property
    def hidden(self) -> int:
        """Count the leading tokens that the mask hides."""
        return len(self.prefix) if self.masked else 0

    def mean(self, total: Tensor) -> Tensor:
        """Return this read's row, given the sum over its span."""
        return total / (self.stop - self.start)

    @cached_property
    def key(self) -> str:
        """Hash the span's bounds and every token that can reach it."""
        seen = (self.suffix + self.answer)[: max(0, self.stop - len(self.prefix))]
        return token_hash(self.prefix, (*seen, self.start, self.stop, self.masked))


@dataclass
class Pass:
    """One sequence after a prefix, and the reads that it serves."""

    tail: Tokens
    reads: list[Read]


def passes_for(reads: Iterable[Read]) -> list[Pass]:
    """Plan the passes for reads after one prefix. A prompt's reads ride along with its answer's pass."""
    passes: dict[Tokens, Pass] = {}
    by_suffix: dict[Tokens, Pass] = {}
    for read in sorted(reads, key=lambda read: not read.answer):
        tail = read.suffix + read.answer
        shared = by_suffix.get(tail) or passes.setdefault(tail, Pass(tail, []))
        by_suffix.setdefault(read.suffix, shared)
        shared.reads.append(read)
    return list(passes.values())


def by_prefix[Item: (Prompt, Read)](items: Iterable[Item]) -> list[list[Item]]:
    """Group the items that share a prefix and its visibility, shortest prefix first."""
    groups: dict[tuple[Tokens, bool], list[Item]] = {}
    for item in items:
        groups.setdefault((item.prefix, getattr(item, "masked", False)), []).append(item)
    return [groups[key] for key in sorted(groups, key=lambda key: (len(key[0]), key))]


def in_shards[Item: (Prompt, Read)](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Deal whole contexts into shards of about `size` sequences. Only a context with over twice that is divided."""
    shard: list[Item] = []
    count = 0
    for group in by_prefix(items):
        by_suffix: dict[Tokens, list[Item]] = {}
        for item in group:
            by_suffix.setdefault(item.suffix, []).append(item)
        cells = list(by_suffix.values())
        pieces = min(len(cells), math.ceil(sum(map(_sequences, cells)) / (2 * size)))
        for piece in (cells[index::pieces] for index in range(pieces)):
            sequences = sum(map(_sequences, piece))
            if shard and count + sequences > size:
                yield shard
                shard, count = [], 0
            shard += [item for cell in piece for item in cell]
            count += sequences
    if shard:
        yield shard


def _sequences(cell: Sequence[Prompt | Read]) -> int:
    """Count the forward passes that one cell's items take."""
    return max(1, sum(isinstance(item, Prompt) or bool(item.answer) for item in cell))
