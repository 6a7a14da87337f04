"""A read is the mean of a span of one token sequence, at every layer. Every stored row is one."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

from ctxq_resources.store.hashing import LENGTH

Tokens = tuple[int, ...]


@lru_cache(maxsize=1024)
def _prefix_hash(prefix: Tokens) -> bytes:
    return hashlib.sha256(array("i", prefix)).digest()


def token_hash(prefix: Tokens, rest: Sequence[int]) -> str:
    return hashlib.sha256(_prefix_hash(prefix) + array("i", rest).tobytes()).hexdigest()[:LENGTH]


@dataclass(frozen=True)
class Prompt:
    prefix: Tokens  # shared with other prompts, and computed once
    suffix: Tokens

    @cached_property
    def key(self) -> str:
        return token_hash(self.prefix, self.suffix)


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

    @cached_property
    def key(self) -> str:
        """Of the span's bounds and every token that can reach it."""
        seen = (self.suffix + self.answer)[: max(0, self.stop - len(self.prefix))]
        return token_hash(self.prefix, (*seen, self.start, self.stop, self.masked))


@dataclass
class Pass:
    """One sequence after a prefix, and the reads that it serves."""

    tail: Tokens
    reads: list[Read]


def passes_for(reads: Iterable[Read]) -> list[Pass]:
    """For reads after one prefix. A prompt's reads ride along with its answer's pass."""
    passes: dict[Tokens, Pass] = {}
    by_suffix: dict[Tokens, Pass] = {}
    for read in sorted(reads, key=lambda read: not read.answer):
        tail = read.suffix + read.answer
        shared = by_suffix.get(tail) or passes.setdefault(tail, Pass(tail, []))
        by_suffix.setdefault(read.suffix, shared)
        shared.reads.append(read)
    return list(passes.values())


Item = TypeVar("Item", Prompt, Read)


def by_prefix(items: Iterable[Item]) -> list[list[Item]]:
    """Groups that share a prefix and its visibility, shortest prefix first."""
    groups: dict[tuple[Tokens, bool], list[Item]] = {}
    for item in items:
        groups.setdefault((item.prefix, getattr(item, "masked", False)), []).append(item)
    return [groups[key] for key in sorted(groups, key=lambda key: (len(key[0]), key))]


def in_shards(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Whole contexts, up to about `size` prompts a shard. Only a context with over twice that is divided."""
    shard: list[Item] = []
    count = 0
    for group in by_prefix(items):
        prompts: dict[Tokens, list[Item]] = {}
        for item in group:
            prompts.setdefault(item.suffix, []).append(item)
        bundles, pieces = list(prompts.values()), -(-len(prompts) // (2 * size))
        for piece in (bundles[i::pieces] for i in range(pieces)):
            if shard and count + len(piece) > size:
                yield shard
                shard, count = [], 0
            shard += [item for bundle in piece for item in bundle]
            count += len(piece)
    if shard:
        yield shard
