"""Choose each next token from the logits, greedily or at random.

A random choice adds Gumbel noise to the log-probabilities and takes the largest, which is an exact draw. Unlike a
walk along the cumulative distribution, it is moved by rounding only in a near tie, so another batch gives the same
tokens. The vocabulary is folded into a square, and a line is drawn before a token in it: that needs the noise of
two sides of the square, not of its area, which is little enough to make on the CPU whatever the device.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ctxq_resources.model.decoding import Decoding

Draw = tuple[int, int]  # the seed of an answer's stream, and the token's position in that answer


def choose(logits: Tensor, decoding: Decoding, draws: Sequence[Draw]) -> Tensor:
    """Return the token for each row of (rows, vocabulary) logits."""
    if decoding.greedy:
        return logits.argmax(1)
    square = _folded(logits, decoding)
    line_noise, token_noise = _noise(draws, square)
    lines = (square.logsumexp(2) + line_noise).argmax(1)
    rows = torch.arange(len(square), device=square.device)
    return lines * square.shape[2] + (square[rows, lines] + token_noise).argmax(1)


def shortfalls(logits: Tensor, tokens: Tensor, decoding: Decoding, draws: Sequence[Draw]) -> Tensor:
    """Return how much each row's token lacks of being the choice, in logits. The choice itself lacks nothing."""

    def behind(scores: Tensor, chosen: Tensor) -> Tensor:
        return (scores.amax(1) - scores.gather(1, chosen[:, None])[:, 0]).nan_to_num(torch.inf, torch.inf)

    if decoding.greedy:
        return behind(logits.float(), tokens)
    square = _folded(logits, decoding)
    line_noise, token_noise = _noise(draws, square)
    lines, places = tokens // square.shape[2], tokens % square.shape[2]
    rows = torch.arange(len(square), device=square.device)
    of_line = behind(square.logsumexp(2) + line_noise, lines)
    of_token = behind(square[rows, lines] + token_noise, places)
    return torch.maximum(of_line, of_token) * decoding.temperature


def _folded(logits: Tensor, decoding: Decoding) -> Tensor:
    """Return (rows, side, side) log-probabilities, up to a constant. A token that cannot be drawn has -inf."""
    scaled = logits.float() / decoding.temperature
    if decoding.top_p < 1:
        scaled.masked_fill_(scaled < _least_in_nucleus(scaled, decoding.top_p), -torch.inf)
    side = math.ceil(math.sqrt(scaled.shape[1]))
    return torch.nn.functional.pad(scaled, (0, side * side - scaled.shape[1]), value=-torch.inf).view(-1, side, side)


def _least_in_nucleus(scaled: Tensor, top_p: float, count: int = 256) -> Tensor:
    """Return each row's lowest logit among the fewest tokens that hold `top_p` of the probability."""
    # Sorting the whole vocabulary would cost as much as a small model's forward pass, and few rows need it.
    top = scaled.topk(min(count, scaled.shape[1])).values
    reached = (top - scaled.logsumexp(1, keepdim=True)).exp().cumsum(1)
    least = top.gather(1, (reached[:, :-1] < top_p).sum(1, keepdim=True))
    short = reached[:, -1] < top_p
    if count < scaled.shape[1] and short.any():
        least[short] = _least_in_nucleus(scaled[short], top_p, count * 16)
    return least


def _noise(draws: Sequence[Draw], square: Tensor) -> tuple[Tensor, Tensor]:
    """Return (rows, side) Gumbel noise for the lines, and as much for the tokens of a line."""
    noise = np.stack([np.random.default_rng(draw).gumbel(size=(2, square.shape[1])) for draw in draws], 1)
    line_noise, token_noise = torch.from_numpy(noise).to(square)
    return line_noise, token_noise
