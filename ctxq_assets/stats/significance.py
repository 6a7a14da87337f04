"""Skill, and how it stands against permuted draws."""

import numpy as np

# Draws run in float32, and one that equals the observed fit must still count against it.
TIE, RELATIVE_TIE = 1e-7, 1e-5


def skill(ss_res: np.ndarray, ss_tot: np.ndarray) -> float:
    return float(1 - ss_res.sum() / ss_tot.sum())


def ambient_skill(ss_res: np.ndarray, ss_tot: np.ndarray, ambient_tot: np.ndarray) -> float:
    """The target axes are orthonormal, so a prediction removes as much unreduced error as reduced."""
    return float((ss_tot.sum() - ss_res.sum()) / ambient_tot.sum())


def p_value(observed: float, draws: np.ndarray) -> float:
    """Returns the share of draws that reach the observed skill, which counts as one of them."""
    tolerance = max(TIE, RELATIVE_TIE * abs(observed))
    return float((1 + (draws >= observed - tolerance).sum()) / (1 + len(draws)))
