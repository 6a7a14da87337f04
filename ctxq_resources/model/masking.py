"""Try the real attention mask: does it hide the context, and does the masked read then depend on position?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ctxq_resources.gates import Gate, require
from ctxq_resources.likeness import distances
from ctxq_resources.model.audit import span_means
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.overflow import overflow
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
        figures += f"; it is {self.drift:.1e} from the query run alone, which stands for it under {self.tolerance:g}"
        return require("mask", faults, figures)


@torch.inference_mode()
def probe_mask(model: LoadedModel, prompts: Sequence[Prompt]) -> MaskProbe:
    """Try the mask of the reference, which every captured row is then compared with."""

    def read(prefix: Tokens, suffix: Tokens, masked: bool) -> np.ndarray:
        end = len(prefix) + len(suffix)
        layers = model.reference.layers(prefix + suffix, len(prefix) if masked else 0)
        means = span_means(layers, [(len(prefix), end), (end - 1, end)])
        if not means.isfinite().all():
            raise overflow(model.dtype)
        return means.numpy()

    leaks, effects, drifts = [], [], []
    for prompt in prompts:
        masked = read(prompt.prefix, prompt.suffix, masked=True)
        swapped = tuple((token + 1) % model.config.vocab_size for token in reversed(prompt.prefix))
        leaks.append(float(distances(read(swapped, prompt.suffix, masked=True), masked).max()))
        effects.append(float(distances(read(prompt.prefix, prompt.suffix, masked=False), masked).max()))
        drifts.append(float(distances(read((), prompt.suffix, masked=False), masked).max()))
    return MaskProbe(max(leaks), min(effects), max(drifts), 1e-4 if model.exact else 0.1)
