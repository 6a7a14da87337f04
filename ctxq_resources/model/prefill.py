"""Attention for whole sequences that follow one prefix."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ctxq_resources.model.attention import KeysAndValues, Options, Prefix, visible

MOST_PADDING = 0.75  # a sequence shorter than this share of its bucket's longest starts a new bucket


def _similar_lengths(lengths: Sequence[int]) -> Iterator[slice]:
    """Divide descending lengths into runs that need little padding."""
    first = 0
    for index, length in enumerate(lengths):
        if length < MOST_PADDING * lengths[first]:
            yield slice(first, index)
            first = index
    yield slice(first, len(lengths))


class Prefill:
    """The sequences come longest first. With `keep`, `kept` collects each layer's new keys and values."""

    def __init__(self, prefix: Prefix, lengths: Sequence[int], device: torch.device, keep: bool = False) -> None:
        self.prefix = prefix
        self.keep = keep
        self.kept: list[KeysAndValues] = []
        self.buckets: list[Tensor] = []  # (sequences, longest): each one's places among the packed tokens
        self.masks: dict[tuple[int, int, int, int | None, torch.device], Tensor] = {}
        sizes = torch.tensor(lengths)[:, None]
        starts = sizes.cumsum(0) - sizes
        real = []
        for run in _similar_lengths(lengths):
            steps = torch.arange(lengths[run.start])
            # A short sequence is padded with copies of its last token.
            self.buckets.append((starts[run] + steps.minimum(sizes[run] - 1)).to(device))
            real.append((steps < sizes[run]).flatten())
        self.real = torch.cat(real).nonzero()[:, 0].to(device)  # the buckets' places that are not padding

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        if self.keep:
            self.kept.append((key.transpose(0, 1).contiguous(), value.transpose(0, 1).contiguous()))
        outputs = []
        for bucket in self.buckets:
            index = bucket.flatten().to(query.device)
            q, k, v = (x.index_select(0, index).unflatten(0, bucket.shape).transpose(1, 2) for x in (query, key, value))
            if self.prefix.states:  # a copy of one layer, which lives only for this call
                prefix_keys, prefix_values = self.prefix.states[layer]
                k = torch.cat([prefix_keys.expand(len(q), -1, -1, -1), k], 2)
                v = torch.cat([prefix_values.expand(len(q), -1, -1, -1), v], 2)
            outputs.append(self._causal(q, k, v, options).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.real.to(query.device))

    def _causal(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        """Attend within one bucket. Each input is (sequences, heads, tokens, width)."""
        sequences, heads, length, _ = q.shape
        _, key_heads, seen, _ = k.shape
        if seen == length and not options.softcap and length <= (options.window or length):
            return scaled_dot_product_attention(q, k, v, is_causal=True, scale=options.scale, enable_gqa=True)
        # Query heads that share a key head become more rows, which keeps the fused kernels with a mask.
        sharing = heads // key_heads
        shape = (sharing, length, seen, options.window, q.device)
        if shape not in self.masks:
            positions = torch.arange(seen, device=q.device)
            self.masks[shape] = visible(positions[-length:, None] - positions, options.window).repeat(sharing, 1)
        q = q.reshape(sequences, key_heads, sharing * length, -1)
        if options.softcap:
            scores = options.capped(q.float() @ k.float().mT * options.scale)
            output = scores.masked_fill_(~self.masks[shape], -torch.inf).softmax(-1).to(v) @ v
        else:
            output = scaled_dot_product_attention(q, k, v, attn_mask=self.masks[shape], scale=options.scale)
        return output.reshape(sequences, heads, length, -1)
