"""What an arm reads, and how its penalty is chosen."""

from collections.abc import Iterable
from dataclasses import dataclass

Design = tuple[str, ...]  # the parts that one ridge concatenates
Selection = str | float

LADDER = tuple(10.0**power for power in range(-2, 7))
LEAVE_OUT_PENALTIES = 6  # `press` and `query_groups` stop at 1e3
RULES = ("press", "query_groups", "nested")


@dataclass(frozen=True)
class Blend:
    """a x (the first design's prediction) + b x (the second's), with a and b fitted inside the training set."""

    first: Design
    second: Design


Arm = Design | Blend


def designs_of(arms: Iterable[Arm]) -> list[Design]:
    """Returns the distinct designs that these arms fit, in order."""
    pairs = ((arm.first, arm.second) if isinstance(arm, Blend) else (arm,) for arm in arms)
    return list(dict.fromkeys(design for pair in pairs for design in pair))


def parts_of(arms: Iterable[Arm]) -> list[str]:
    """Returns the distinct parts that these arms read, in order."""
    return list(dict.fromkeys(part for design in designs_of(arms) for part in design))


def penalties_for(selection: Selection) -> tuple[float, ...]:
    """Returns the ladder, followed by a fixed penalty that is not on it."""
    return LADDER if isinstance(selection, str) or selection in LADDER else (*LADDER, float(selection))
