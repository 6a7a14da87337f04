"""A genre's prompts as tokens, and the reads that each part takes from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ctxq_assets.study.specs import PartRead
from ctxq_resources.model.answer_format import AnswerFormat, Division
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.reads import Prompt, Read, Tokens

TARGET = "target"
ReadGrid = list[list[Read | None]]  # (contexts or 1, queries or 1)


@dataclass(frozen=True)
class Line:
    """One prefix, followed by each query."""

    prefix: list[int]
    suffixes: list[int]  # indices into the grid's


@dataclass(frozen=True)
class Imports:
    """Existing work, by the key of each cell's prompt."""

    answers: dict[str, list[int]]
    targets: dict[str, dict[str, Any]]  # where its per-token activations are


@dataclass(frozen=True)
class PromptGrid:
    model: ModelIdentity
    answer_format: AnswerFormat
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
    # Each line's prefix and each suffix, decoded for the report. A grid that release 0.1.0 stored has neither.
    prefix_texts: list[str] = field(default_factory=list)
    suffix_texts: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> PromptGrid:
        model = ModelIdentity.of(fields["model"])
        # In a grid that release 0.1.0 stored, an answer is all that comes before a declared stop.
        stored_format = fields.get("answer_format")
        nested: dict[str, Any] = {
            "model": model,
            "answer_format": AnswerFormat.of(stored_format) if stored_format else AnswerFormat(tuple(model.stop_ids)),
            "lines": [Line(**line) for line in fields["lines"]],
            "alone": {part: Line(**line) for part, line in fields["alone"].items()},
        }
        return cls(**fields | nested)

    @cached_property
    def _suffixes(self) -> list[Tokens]:
        return [tuple(tokens) for tokens, _ in self.suffixes]

    @cached_property
    def _headers(self) -> dict[Tokens, Tokens]:
        """Returns the span H of each suffix."""
        return {suffix: suffix[-length:] for suffix, (_, length) in zip(self._suffixes, self.suffixes)}

    @cached_property
    def prompts(self) -> list[list[Prompt]]:
        pairs = ((tuple(line.prefix), line.suffixes) for line in self.lines)
        return [[Prompt(prefix, self._suffixes[index]) for index in indices] for prefix, indices in pairs]

    @cached_property
    def by_key(self) -> dict[str, Prompt]:
        return {prompt.key: prompt for line in self.prompts for prompt in line}

    def sample(self, number: int) -> list[list[Prompt]]:
        """Returns the prompts that stand for each cell's answer of this number."""
        if not number:
            return self.prompts
        return [[replace(prompt, sample=number) for prompt in line] for line in self.prompts]

    def with_samples(self, count: int) -> dict[str, Prompt]:
        """Returns a prompt for each cell and each sample, by key."""
        return {prompt.key: prompt for number in range(count) for line in self.sample(number) for prompt in line}

    def prompt(self, context: int, query: int) -> Prompt:
        return self.prompts[context][query]

    def longest(self) -> dict[str, tuple[int, str]]:
        """Returns, for each context, the length and the query of its longest prompt."""
        return {
            context: max((len(p.prefix) + len(p.suffix), query) for p, query in zip(line, self.queries))
            for context, line in zip(self.contexts, self.prompts)
        }

    def reads(self, wanted: PartRead, position_free: bool) -> ReadGrid:
        """Lays a part's reads out on the grid. With `position_free`, a masked query is run on its own."""
        grid: ReadGrid = []
        for line in self._lines(wanted, position_free):
            prefix = tuple(line.prefix)
            suffixes = line.suffixes[:1] if wanted.part == "ctx" else line.suffixes
            grid.append([self._read(wanted, prefix, suffix) for suffix in suffixes])
        return grid

    def header(self, prompt: Prompt) -> Tokens:
        """Returns a prompt's span H."""
        return self._headers[prompt.suffix]

    def divide(self, prompt: Prompt, generated: list[int]) -> Division | None:
        """Finds the answer among the tokens generated for a prompt. None means that it was never reached."""
        return self.answer_format.divide(self.header(prompt), generated)

    def target_read(self, prompt: Prompt, generated: list[int] | None) -> Read | None:
        """Returns the mean over the answer, in a pass through any reasoning. A cell with no answer has none."""
        if not generated:
            return None
        answer = self.divide(prompt, generated)
        if answer is None or answer.start == answer.stop:
            return None
        offset, forced = len(prompt.prefix) + len(prompt.suffix), tuple(generated[: answer.stop])
        return Read(TARGET, prompt.prefix, prompt.suffix, offset + answer.start, offset + answer.stop, forced)

    def target_reads(self, answers: Mapping[str, list[int]], sample: int = 0) -> ReadGrid:
        lines = self.sample(sample)
        return [[self.target_read(prompt, answers.get(prompt.key)) for prompt in line] for line in lines]

    def _lines(self, wanted: PartRead, position_free: bool) -> list[Line]:
        if wanted.part in self.alone:
            return [self.alone[wanted.part]]
        if wanted.part != "qry_iii" or not position_free:
            return self.lines
        if all(line.suffixes == self.lines[0].suffixes for line in self.lines):
            return [Line([], self.lines[0].suffixes)]
        return [Line([], line.suffixes) for line in self.lines]

    def _read(self, wanted: PartRead, prefix: Tokens, index: int) -> Read:
        suffix, header_length = self._suffixes[index], self.suffixes[index][1]
        query, end = len(prefix), len(prefix) + len(suffix)
        header = end - header_length
        start, stop = {
            "context": (0, query),
            "query": (query, header),
            "header": (header, end),
            "turn": (query, end),
            "prompt": (0, end),
        }[wanted.span]
        last = stop - 1
        start = last if wanted.summary.pool == "last" else min(start + wanted.summary.skip, last)
        return Read(wanted.group, prefix, suffix, start, stop, masked=wanted.part == "qry_iii" and bool(prefix))
