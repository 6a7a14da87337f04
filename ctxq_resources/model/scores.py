"""What the gates on the model's work found. These records are stored beside that work, and need no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxq_resources.gates import FAILS_UNDER, Gate, require

# A shortfall is in standard deviations of the logits. Rounding stays under these.
FLOAT32_SHORTFALL, SHORTFALL = 0.01, 0.15
# In 16 bits, rounding can also send a token to another expert, or across the edge of the nucleus.
MOST_STRAYS = 0.1


@dataclass(frozen=True)
class RowScore:
    """One captured row against the reference."""

    group: str
    key: str
    cosine: float  # the lowest over layers
    fault: str | None  # completes "a row ..."

    @property
    def failed(self) -> bool:
        return bool(self.fault) or self.cosine < FAILS_UNDER


@dataclass(frozen=True)
class AnswerScore:
    """The tokens of a few answers against the reference."""

    tokens: int
    ties: int  # not the reference's choice, but within rounding of it
    strays: int  # further from it than that
    exact: bool  # computed in float32

    @classmethod
    def of(cls, shortfalls: Sequence[float], exact: bool) -> AnswerScore:
        limit = FLOAT32_SHORTFALL if exact else SHORTFALL
        ties = sum(0 < shortfall <= limit for shortfall in shortfalls)
        return cls(len(shortfalls), ties, sum(shortfall > limit for shortfall in shortfalls), exact)

    @property
    def failed(self) -> bool:
        return self.strays > (0 if self.exact else max(1, MOST_STRAYS * self.tokens))


def decoding_gate(scores: Sequence[AnswerScore]) -> Gate:
    if not scores:
        return Gate("decoding", "skipped", "these answers were imported, or stored before this gate existed")
    faults = [
        f"{score.strays} of {score.tokens} generated tokens are not the ones that a plain forward pass chooses"
        for score in scores
        if score.failed
    ]
    tokens = sum(score.tokens for score in scores)
    others = sum(score.ties + score.strays for score in scores)
    return require(
        "decoding", faults, f"a plain forward pass chooses {1 - others / tokens:.1%} of the sampled tokens too"
    )
