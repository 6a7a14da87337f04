"""What a design of families and queries can support, known before anything is run."""

import math

from ctxq_assets.stats.power import Spread
from ctxq_assets.stats.student import t_quantile
from ctxq_assets.stats.verdicts import ALPHA

FAMILIES_TO_HOLD_OUT = 3  # one to test on, and two, so that choosing a penalty can hold one out in turn
MOST_FAMILY_FOLDS = 12  # each fold costs time, memory and disk in proportion to the whole grid
FEWEST_DRAWS = math.ceil(1 / ALPHA) - 1
LARGE_GAP = 0.1  # as large as the original study's main result

# Two contrasts of one real study, from `python -m benchmarks.power HOME GENRE`. docs/method.md describes it.
STEADY = Spread(family=0.0024, query=0.0051, pair=0.016)
UNSTEADY = Spread(family=0.055, query=0.0017, pair=0.015)


def outlook(families: int, groups: int, permutations: int) -> list[str]:
    """Returns sentences on what so many families and groups of queries are likely to settle."""
    sentences = []
    if families < FAMILIES_TO_HOLD_OUT:
        sentences.append(
            "No family can be held out with fewer than three, so the read-outs are tested only on new queries."
        )
        best = float(t_quantile(groups - 1)) * math.sqrt((STEADY.query + STEADY.pair / families) / groups)
        expected = f"about ±{best:.2f} at best"
    else:
        best, worst = (float(spread.half_width(families, groups)) for spread in (STEADY, UNSTEADY))
        expected = f"about ±{best:.2f} to ±{max(best, worst):.2f}"
    if best > LARGE_GAP:
        sentences.append(
            f"This design is too small to settle anything: expect a contrast's interval to be {expected}, "
            f"where {LARGE_GAP} is a large gap. Add {_scarcer(families, groups)} first."
        )
    else:
        sentences.append(f"Expect a contrast's interval to be {expected}.")
    if permutations < FEWEST_DRAWS:
        sentences.append(
            f"With {permutations} permutations, no p can reach {ALPHA} and every verdict is withheld. "
            f"Set `readout.permutations` to {FEWEST_DRAWS} or more."
        )
    return sentences


def _scarcer(families: int, groups: int) -> str:
    if families < FAMILIES_TO_HOLD_OUT:
        return "queries"
    more_families, more_queries = STEADY.half_width([2 * families, families], [groups, 2 * groups])
    return "families" if more_families <= more_queries else "queries"
