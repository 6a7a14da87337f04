"""A genre's prompts as tokens, and the reads that each part takes from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.reads import Prompt, Read

TARGET = "target"
ReadGrid = list[list[Read | None]]  # (contexts or 1, queries or 1)


@dataclass(frozen=True)
class Line:
    """One prefix, followed by each query."""

    prefix: list[int]
    suffixes: list[int]  # indices into the grid's


@dataclass(frozen=True)
class Imports:
    """By the key of the cell's prompt."""

    answers: dict[str, list[int]]
    targets: dict[str, dict[str, Any]]  # where its per-token activations are


def part_of(group: str) -> str:
    return group.partition(":")[0]


@dataclass(frozen=True)
class PromptGrid:
    model: ModelIdentity
    contexts: list[str]
    families: list[str]
    queries: list[str]
    folds: list[int]
    groups: list[str]
    lines: list[Line]  # one a context
    alone: dict[str, Line]  # presentations (i) and (ii)
    suffixes: list[tuple[list[int], int]]  # each distinct Q and H, with the length of H
    left_out: dict[str, str]  # why, by part
    dropped_contexts: dict[str, str]

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "PromptGrid":
        nested: dict[str, Any] = {
            "model": ModelIdentity(**fields["model"]),
            "lines": [Line(**line) for line in fields["lines"]],
            "alone": {part: Line(**line) for part, line in fields["alone"].items()},
        }
        return cls(**fields | nested)

    @cached_property
    def _suffixes(self) -> list[tuple[int, ...]]:
        return [tuple(tokens) for tokens, _ in self.suffixes]

    @cached_property
    def prompts(self) -> list[list[Prompt]]:
        pairs = ((tuple(line.prefix), line.suffixes) for line in self.lines)
        return [[Prompt(prefix, self._suffixes[index]) for index in indices] for prefix, indices in pairs]

    @cached_property
    def by_key(self) -> dict[str, Prompt]:
        return {prompt.key: prompt for line in self.prompts for prompt in line}

    def prompt(self, context: int, query: int) -> Prompt:
        return self.prompts[context][query]

    def longest(self) -> dict[str, tuple[int, str]]:
        """By context, its longest prompt's length and query."""
        return {
            context: max((len(p.prefix) + len(p.suffix), query) for p, query in zip(line, self.queries))
            for context, line in zip(self.contexts, self.prompts)
        }

    def reads(self, group: str, position_free: bool) -> ReadGrid:
        """`group` is part:pool:span:skip. With `position_free`, a masked query can be run on its own."""
        part, pool, span, skip = group.split(":")
        lines = [self.alone[part]] if part in self.alone else self.lines
        if part == "qry_iii" and position_free:
            alike = all(line.suffixes == lines[0].suffixes for line in lines)
            lines = [Line([], line.suffixes) for line in lines[: 1 if alike else None]]

        def read(prefix: tuple[int, ...], index: int) -> Read:
            suffix = self._suffixes[index]
            query, end = len(prefix), len(prefix) + len(suffix)
            header = end - self.suffixes[index][1]
            spans = {"query": (query, header), "header": (header, end), "turn": (query, end)}
            own = {"ctx": (0, query), "full": (0, end), "qry_mix": spans["query"]}
            start, stop = spans.get(span) or own.get(part) or spans["header" if pool == "last" else "query"]
            start = stop - 1 if pool == "last" else min(start + int(skip), stop - 1)
            return Read(group, prefix, suffix, start, stop, masked=part == "qry_iii" and bool(prefix))

        pairs = ((tuple(line.prefix), line.suffixes[: 1 if part == "ctx" else None]) for line in lines)
        return [[read(prefix, index) for index in indices] for prefix, indices in pairs]

    def target_reads(self, answers: Mapping[str, list[int]]) -> ReadGrid:
        return [[target_read(prompt, answers.get(prompt.key)) for prompt in line] for line in self.prompts]


def target_read(prompt: Prompt, answer: list[int] | None) -> Read | None:
    start = len(prompt.prefix) + len(prompt.suffix)
    return Read(TARGET, prompt.prefix, prompt.suffix, start, start + len(answer), tuple(answer)) if answer else None
