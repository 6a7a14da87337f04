"""Sum spans of every layer's activations, on the device and in float32. Capture and generation both pool here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise, takewhile

import torch
from torch import Tensor

from ctxq_resources.model.attention import Prefix
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.prefill import Prefill
from ctxq_resources.model.reads import Pass, Read, Span, Tokens


def span_sums[Result](
    model: LoadedModel, spans: Sequence[Span], forward: Callable[[], Result]
) -> tuple[Tensor, Result]:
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


@dataclass(frozen=True)
class SharedStart:
    """The tokens with which many sequences begin, computed once. A span that begins in them is summed in two pieces."""

    model: LoadedModel
    prefix: Prefix
    rows: dict[str, Tensor]  # is given the row of each read that it serves
    early: dict[Span, Tensor] = field(default_factory=dict)  # the sums of spans among these tokens

    @property
    def length(self) -> int:
        return self.prefix.length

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


def shared_starts(model: LoadedModel, starts: Sequence[Pass], rows: dict[str, Tensor]) -> Iterator[SharedStart]:
    """Compute starts, which come longest first, several to a forward pass. Each names all the reads that follow it.

    `rows` is given those that end inside their start.
    """
    for batch in model.batches([one for one in starts if one.tail], lambda one: len(one.tail)):
        offsets = list(accumulate((len(one.tail) for one in batch), initial=0))
        early = [_spans_inside(one) for one in batch]
        spans = [(start + offset, stop + offset) for own, offset in zip(early, offsets) for start, stop in own]
        forward = partial(model.prefill, Prefix(0), [one.tail for one in batch], keep=True)
        sums, (attention, _) = span_sums(model, spans, forward)
        totals = iter(sums.cpu())
        for one, own, (first, last) in zip(batch, early, pairwise(offsets)):
            states = [(keys[:, first:last], values[:, first:last]) for keys, values in attention.kept]
            start = SharedStart(model, Prefix(len(one.tail), states), rows, {span: next(totals) for span in own})
            for read in one.reads:
                if read.stop <= start.length:
                    rows[read.key] = read.mean(start.early[read.start, read.stop])
            yield start
    yield from (SharedStart(model, Prefix(0), rows) for one in starts if not one.tail)


def _spans_inside(start: Pass) -> list[Span]:
    length = len(start.tail)
    return sorted({(read.start, min(read.stop, length)) for read in start.reads if read.start < length})
