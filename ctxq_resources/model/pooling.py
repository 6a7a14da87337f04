"""Sum spans of every layer's activations, on the device and in float32. Capture and generation both pool here."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import TypeVar

import torch
from torch import Tensor

from ctxq_resources.model.attention import Prefix
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.prefill import Prefill
from ctxq_resources.model.reads import Pass, Read, Span, Tokens

Result = TypeVar("Result")


def span_sums(model: LoadedModel, spans: Sequence[Span], forward: Callable[[], Result]) -> tuple[Tensor, Result]:
    """Return (spans, layers, hidden) sums over the tokens of one forward pass, and what that pass returned.

    The pass's tokens are counted end to end. The sums stay on the model's device.
    """
    if not spans:
        return torch.empty(0), forward()
    sizes = torch.tensor([stop - start for start, stop in spans])
    members = torch.tensor([place for span in spans for place in range(*span)], device=model.device)
    offsets = (sizes.cumsum(0) - sizes).to(model.device)
    sums: list[Tensor] = []

    def pool(states: Tensor) -> None:
        tokens, device = states.flatten(0, 1).float(), states.device
        bags = torch.nn.functional.embedding_bag(members.to(device), tokens, offsets.to(device), mode="sum")
        sums.append(bags.to(model.device))

    with model.watching(pool):
        result = forward()
    return torch.stack(sums, 1), result


def common_start(sequences: Iterable[Tokens]) -> Tokens:
    """Return the tokens with which all of the sequences begin, short of the last token of any."""
    columns = zip(*(sequence[:-1] for sequence in sequences))
    return tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


class SharedStart:
    """The tokens with which many sequences begin, computed once. A span that begins in them is summed in two pieces.

    `rows` is given the row of each of `reads` that ends among these tokens, and later those of the passes that follow.
    """

    def __init__(
        self, model: LoadedModel, tokens: Tokens, reads: Sequence[Read], rows: dict[str, Tensor], hidden: bool = False
    ) -> None:
        self.model, self.rows, self.length = model, rows, len(tokens)
        self.prefix = Prefix(self.length)
        self.early: dict[Span, Tensor] = {}
        if hidden:
            return
        spans = sorted({(read.start, min(read.stop, self.length)) for read in reads if read.start < self.length})
        sums, self.prefix = span_sums(model, spans, partial(model.prefix, tokens))
        self.early = dict(zip(spans, sums.cpu()))
        for read in reads:
            if read.stop <= self.length:
                rows[read.key] = read.mean(self.early[read.start, read.stop])

    def follow(self, passes: Sequence[Pass], to_decode: bool = False) -> tuple[Prefill, Tensor]:
        """Run passes, longest first, whose tails come right after these tokens.

        With `to_decode`, what comes back holds their keys and values, and the logits after each.
        """
        served: list[Read] = []
        spans: list[Span] = []
        offset = -self.length
        for one in passes:
            reads = [read for read in one.reads if read.stop > self.length]
            served += reads
            spans += [(max(read.start, self.length) + offset, read.stop + offset) for read in reads]
            offset += len(one.tail)
        tails = [one.tail for one in passes]
        forward = partial(self.model.prefill, self.prefix, tails, keep=to_decode, predict=to_decode)
        sums, result = span_sums(self.model, spans, forward)
        for read, total in zip(served, sums.cpu()):
            self.rows[read.key] = read.mean(total + self.early.get((read.start, self.length), 0))
        return result
