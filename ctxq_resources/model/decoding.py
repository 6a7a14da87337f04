"""The settings that decide an answer, beside the model, the prompt and the stops. It needs no torch."""

from dataclasses import dataclass

from ctxq_resources.model.reads import Prompt, token_hash
from ctxq_resources.store.hashing import digest


@dataclass(frozen=True)
class Decoding:
    """How each next token is chosen, and how many there may be."""

    max_tokens: int
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    seed: int = 0

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    def stream(self, prompt: Prompt) -> int:
        """Return the seed of this prompt's random stream, which fits a signed 64-bit integer."""
        return int(digest(self.seed, token_hash((), prompt.tokens), prompt.sample)[:15], 16)
