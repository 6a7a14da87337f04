"""Riders are the reads that are pooled while their tokens are generated, so that a token crosses the model once.

A target's span is known only when its answer has ended. Until then an answer is summed in pieces, which are cut
wherever that span could begin or end. Without reasoning or stop texts, that makes one piece.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.draft import Draft
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.pooling import span_sums
from ctxq_resources.model.reads import Prompt, Read, Span


@dataclass(frozen=True)
class Riders:
    """The reads that are wanted of some prompts, and the rows that generation has pooled of them so far."""

    of_prompt: Callable[[Prompt], Sequence[Read]] = lambda _: ()  # none is masked
    of_answer: Callable[[Prompt, list[int]], Read | None] = lambda *_: None  # is given an answer without its stop
    gated: bool = True  # whether a sample of the rows is compared with the reference
    rows: dict[str, Tensor] = field(default_factory=dict)

    def reads(self, prompts: Sequence[Prompt], answers: Mapping[str, list[int]]) -> list[Read]:
        """List each wanted read once, now that the answers are known."""
        reads = [read for prompt in prompts for read in self.of_prompt(prompt)]
        reads += filter(None, (self.of_answer(prompt, answers[prompt.key]) for prompt in prompts))
        return list({(read.group, read.key): read for read in reads}.values())


@dataclass
class _Answer:
    draft: Draft
    pieces: dict[Span, Tensor] = field(default_factory=dict)
    summed: int = 0  # how many of its tokens are in the pieces


class AnswerSums:
    """Pools the answers of one batch as it is decoded. A draft that is given as None is left out."""

    def __init__(
        self, model: LoadedModel, drafts: Sequence[Draft | None], answer_format: AnswerFormat, riders: Riders
    ) -> None:
        self.model, self.answer_format, self.riders = model, answer_format, riders
        self.answers = [_Answer(draft) if draft else None for draft in drafts]  # by row, until its target is pooled
        self.fed = 0  # how many tokens of each answer have crossed the model
        self.running: Tensor | None = None  # (rows, layers, hidden): the sum of each row's unfinished piece

    def awaits(self, row: int) -> bool:
        """Tell whether a row's target needs another step. It does when the answer's last token is still unfed."""
        return self.answers[row] is not None

    def retain(self, rows: Sequence[int]) -> None:
        """Drop all other rows."""
        self.answers = [self.answers[row] for row in rows]
        if self.running is not None:
            self.running = self.running[list(rows)]

    def feed[Result](self, step: Callable[[], Result]) -> Result:
        """Run a step that feeds each row its newest token."""
        if not any(self.answers):
            return step()
        states, result = span_sums(self.model, [(row, row + 1) for row in range(len(self.answers))], step)
        self.running = states if self.running is None else self.running.add_(states)
        self.fed += 1
        return result

    def settle(self) -> None:
        """Take note of the tokens that were just chosen, and pool each target that is now complete."""
        for row, answer in enumerate(self.answers):
            if answer is None:
                continue
            draft = answer.draft
            if self.fed and (not draft.open or self.answer_format.may_divide(draft.tokens, self.fed)):
                self._cut(row, answer)
            if draft.open:
                continue
            read = self.riders.of_answer(draft.prompt, self.answer_format.trim(draft.tokens))
            if read and read.stop > draft.prompt.length + self.fed:
                continue
            self.answers[row] = None
            if read:
                self._pool(read, answer)

    def _pool(self, read: Read, answer: _Answer) -> None:
        """Add up the pieces of a span. One that they do not fit exactly is left to capture."""
        inside = [(start, stop) for start, stop in answer.pieces if read.start <= start and stop <= read.stop]
        if sum(stop - start for start, stop in inside) == read.stop - read.start:
            self.riders.rows[read.key] = read.mean(torch.stack([answer.pieces[span] for span in inside]).sum(0))

    def _cut(self, row: int, answer: _Answer) -> None:
        assert self.running is not None
        offset = answer.draft.prompt.length
        answer.pieces[offset + answer.summed, offset + self.fed] = self.running[row].to("cpu", copy=True)
        answer.summed = self.fed
        self.running[row] = 0
