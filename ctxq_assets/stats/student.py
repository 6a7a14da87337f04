"""Student's t, which widens an interval that rests on few families or queries."""

import numpy as np
from numpy.typing import ArrayLike


def t_quantile(freedom: ArrayLike) -> np.ndarray:
    """Returns the multiple of a standard error that makes a 95% interval."""
    from scipy.special import stdtrit  # here, so that a run with nothing to do does not wait for SciPy

    return stdtrit(freedom, 0.975)
