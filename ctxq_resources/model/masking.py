"""Try the real attention mask: does it hide the context, and does the masked read then depend on position?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_resources.gates import Gate, require
from ctxq_resources.likeness import distances
from ctxq_resources.model.capture import span_means
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.reads import Prompt, Tokens


@dataclass(frozen=True)
class MaskProbe:
    leak: float  # how far other context tokens move the masked read
    effect: float  # how far the mask moves the read
    drift: float  # how far the masked read is from the query run alone, from position 0
    tolerance: float

    @property
    def position_free(self) -> bool:
        return self.drift < self.tolerance

    @property
    def gate(self) -> Gate:
        faults = []
        if not self.leak < min(self.tolerance, self.effect / 10):
            faults.append(f"swapping the context's tokens moves the masked read by {self.leak:.1e}")
        if not self.effect > 1e-3:
            faults.append(f"the mask changes the read by only {self.effect:.1e}")
        figures = f"a swapped context moves the masked read by {self.leak:.1e}; the mask moves it by {self.effect:.2f}"
        return require("mask", faults, figures)


@torch.inference_mode()
def probe_mask(model: LoadedModel, prompts: Sequence[Prompt]) -> MaskProbe:
    def read(prefix: Tokens, suffix: Tokens, masked: bool) -> Tensor:
        end = len(prefix) + len(suffix)
        return span_means(model.plain([prefix + suffix], len(prefix) * masked), [(len(prefix), end), (end - 1, end)])

    figures = []
    for prompt in prompts:
        masked = read(prompt.prefix, prompt.suffix, True)
        swapped = tuple((token + 1) % model.config.vocab_size for token in reversed(prompt.prefix))
        others = (
            read(swapped, prompt.suffix, True),
            read(prompt.prefix, prompt.suffix, False),
            read((), prompt.suffix, False),
        )
        figures.append([distances(other.numpy(), masked.numpy()).max() for other in others])
    leak, effect, drift = np.transpose(figures)
    return MaskProbe(float(leak.max()), float(effect.min()), float(drift.max()), 1e-4 if model.exact else 0.1)
