"""When a contrast earns a verdict, and which."""

from collections.abc import Mapping

POWER_FLOOR = 0.05
COLLAPSED = -0.05
ALPHA = 0.05
NEGLIGIBLE = 0.02  # a difference of skill that is too small to divide by, or to remark on
WITHHELD, INCONCLUSIVE = "withheld", "inconclusive"


def direction(low: float, high: float) -> str:
    if low > 0:
        return "positive"
    return "negative" if high < 0 else INCONCLUSIVE


def under_power_floor(best_full_prompt: float | None) -> bool:
    return best_full_prompt is not None and best_full_prompt < POWER_FLOOR


def reason_to_withhold(
    skills: Mapping[str, float], p_values: Mapping[str, float], best_full_prompt: float | None
) -> str | None:
    """Says why a contrast of these arms has no verdict, if so. `best_full_prompt` is the round's, over layers."""
    if under_power_floor(best_full_prompt):
        return f"the full prompt's skill is under {POWER_FLOOR} at every fitted layer"
    if collapsed := [f"{arm} (skill {value:.2f})" for arm, value in skills.items() if value < COLLAPSED]:
        return f"a read-out collapsed: {', '.join(collapsed)}"
    if p_values and all(p > ALPHA for p in p_values.values()):
        return "none of its arms beats its permutation null"
    return None
