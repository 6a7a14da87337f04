"""Attention for one new token in each of many rows, which follow a few prefixes.

A row attends to its prefix and to its own tokens in two products, each for all rows at once, and the two softmaxes
are then joined. For the first, the rows are arranged as (prefixes, seats), so that no prefix is ever copied.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctxq_resources.model.attention import KeysAndValues, Options, Prefix, visible

HIDDEN = torch.finfo(torch.float32).min  # finite, since a row may see none of its prefix


@dataclass
class Cache:
    """One layer's keys and values, each (rows or prefixes, key heads, capacity, width).

    Keys are written in float32, since some models' scores are far too large to be rounded to 16 bits.
    """

    keys: Tensor
    values: Tensor

    @classmethod
    def empty(cls, like: KeysAndValues, count: int, capacity: int) -> Cache:
        keys, values = like
        return cls(
            keys.new_zeros(count, len(keys), capacity, keys.shape[2], dtype=torch.float32),
            values.new_zeros(count, len(values), capacity, values.shape[2]),
        )

    def attend(self, query: Tensor, bias: Tensor, options: Options) -> tuple[Tensor, Tensor]:
        """Return the output for (count, key heads, seats, sharing, width) queries, and the log of its total weight."""
        seen = bias.shape[-1]
        scores = (query.flatten(2, 3) @ self.keys[:, :, :seen].mT).unflatten(2, query.shape[2:4])
        scores = options.capped(scores).add_(bias)
        weights = scores.softmax(-1)
        log_total = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
        output = weights.flatten(2, 3).to(self.values.dtype) @ self.values[:, :, :seen]
        return output.unflatten(2, query.shape[2:4]).float(), log_total


@dataclass(frozen=True)
class Row:
    prefix: int  # which of the prefixes it follows. Rows of one prefix lie together
    length: int  # its own tokens at the start
    limit: int  # the most own tokens that it will ever hold


class Decode:
    def __init__(self, prefix_lengths: Sequence[int], rows: Sequence[Row], device: torch.device) -> None:
        self.prefix_lengths = torch.tensor(prefix_lengths, device=device)
        self.prefix_capacity = max(1, *prefix_lengths)
        self.owners = torch.tensor([row.prefix for row in rows], device=device)
        self.limits = torch.tensor([row.limit for row in rows], device=device)
        self.newest = torch.tensor([row.length - 1 for row in rows], device=device)  # among its own tokens
        self.capacity = max(row.limit for row in rows)
        self.seen = max(row.length for row in rows)
        self.shared: list[Cache] = []  # by layer
        self.own: list[Cache] = []
        self.biases: dict[int | None, tuple[Tensor, Tensor]] = {}  # by window, for this step
        self._seat_rows()

    def fill(self, index: int, prefix: Prefix, rows: slice, kept: Sequence[KeysAndValues]) -> None:
        """Take over a prefix, and what a `Prefill` kept of these rows after it."""
        if not self.own:
            self.own = [Cache.empty(states, len(self.owners), self.capacity) for states in kept]
            self.shared = [Cache.empty(states, len(self.prefix_lengths), self.prefix_capacity) for states in kept]
        for cache, (keys, values) in zip(self.shared, prefix.states):
            cache.keys[index, :, : prefix.length] = keys
            cache.values[index, :, : prefix.length] = values
        steps = torch.arange(self.capacity, device=self.newest.device)
        places = (steps <= self.newest[rows, None]).nonzero().T
        for cache, (keys, values) in zip(self.own, kept):
            row, step = places.to(keys.device)
            cache.keys[rows][row, :, step] = keys.transpose(0, 1).float()
            cache.values[rows][row, :, step] = values.transpose(0, 1)

    def retain(self, rows: Sequence[int]) -> None:
        """Drop all other rows."""
        index = torch.tensor(rows, device=self.owners.device)
        self.owners, self.limits, self.newest = self.owners[index], self.limits[index], self.newest[index]
        self.seen = int(self.newest.max()) + 1
        for cache in self.own:
            index = index.to(cache.keys.device)
            cache.keys, cache.values = cache.keys[index], cache.values[index]
        self._seat_rows()

    def advance(self) -> Tensor:
        """Make room for one more token in each row, and return those tokens' positions."""
        # A row that is full stays in place, since the batch's highest position can change the rotary factors.
        self.newest = torch.minimum(self.newest + 1, self.limits - 1)
        self.seen = min(self.seen + 1, self.capacity)
        self.biases.clear()
        return self.prefix_lengths[self.owners] + self.newest

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        if options.window not in self.biases:
            self.biases[options.window] = self._biases(options.window)
        # These stay where they are, unless the model is spread over several devices.
        tensors = (self.rows, self.newest, self.owners, self.seats, self.seated, *self.biases[options.window])
        rows, newest, owners, seats, seated, own_bias, shared_bias = (x.to(query.device) for x in tensors)

        own = self.own[layer]
        own.keys[rows, :, newest] = key.float()
        own.values[rows, :, newest] = value
        scaled = query.float().unflatten(1, (key.shape[1], -1)) * options.scale  # (rows, key heads, sharing, width)
        on_own, own_total = (x[:, :, 0] for x in own.attend(scaled[:, :, None], own_bias, options))
        shared = self.shared[layer].attend(scaled[seated].transpose(1, 2), shared_bias, options)
        on_prefix, prefix_total = (x[owners, :, seats] for x in shared)
        return on_own.lerp(on_prefix, (prefix_total - own_total).sigmoid()).flatten(1, 2).to(query.dtype)

    def _seat_rows(self) -> None:
        """Give each row a seat behind its prefix. An empty seat repeats row 0, and its result is never read."""
        self.rows = torch.arange(len(self.owners), device=self.owners.device)
        self.seats = self.rows - torch.searchsorted(self.owners, self.owners)
        self.seated = self.rows.new_zeros(len(self.prefix_lengths), int(self.seats.max()) + 1)
        self.seated[self.owners, self.seats] = self.rows

    def _biases(self, window: int | None) -> tuple[Tensor, Tensor]:
        """Return what to add to the scores of a row's own tokens and of its prefix's, to hide those out of sight."""
        device = self.newest.device
        own = visible(self.newest[:, None, None] - torch.arange(self.seen, device=device), window)
        before_end = self.prefix_lengths[:, None, None] - torch.arange(self.prefix_capacity, device=device)
        shared = before_end > 0
        if window:
            shared = shared & visible(self.newest[self.seated][:, :, None] + before_end, window)
        return torch.where(own, 0.0, HIDDEN)[:, None, :, None], torch.where(shared, 0.0, HIDDEN)[:, None, :, None]
