"""A synthetic layer: context, query and joint causes with power-law spectra, seen through random maps."""

from dataclasses import dataclass

import numpy as np

STUDY_FAMILIES = (14, 10, 8, 6, 5, 5, 2)
ARMS = {
    "arm_ctx": ["ctx"],
    **{f"arm_qry_{form}": [f"qry_{form}"] for form in ("i", "ii", "iii")},
    **{f"arm_concat_{form}": ["ctx", f"qry_{form}"] for form in ("i", "ii", "iii")},
    "arm_full": ["full"],
}
CAUSES = 256


@dataclass
class Grid:
    targets: np.ndarray
    features: dict[str, np.ndarray]
    families: np.ndarray
    query_folds: np.ndarray


def synthetic_grid(
    sizes: tuple[int, ...] = STUDY_FAMILIES, queries: int = 144, hidden: int = 3584, seed: int = 0
) -> Grid:
    rng, causes = np.random.default_rng(seed), min(CAUSES, hidden)
    family = np.repeat(np.arange(len(sizes)), sizes)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    def cause(*shape: int) -> np.ndarray:
        return normal(*shape, causes) * np.arange(1, causes + 1, dtype=np.float32) ** -0.6

    def seen(*weighted: np.ndarray) -> np.ndarray:
        signal = sum((x.reshape(-1, causes) @ normal(causes, hidden)).reshape(*x.shape[:2], hidden) for x in weighted)
        return signal + 0.1 * normal(*np.shape(signal)) + 4 * normal(hidden)

    context = 0.8 * cause(len(family), 1) + 0.6 * cause(len(sizes), 1)[family]
    query, joint = cause(1, queries), cause(len(family), queries)
    features = {
        "ctx": seen(context),
        "qry_i": seen(query + 0.3 * cause(1, queries)),
        "qry_ii": seen(query + 0.3 * cause(1, queries)),
        "qry_iii": seen(query, 0.2 * cause(len(family), queries)),
        "full": seen(0.7 * context, query, 0.5 * joint),
    }
    targets = seen(0.3 * context, query + 0.4 * cause(1, queries), 0.4 * joint)
    return Grid(targets, features, np.array([f"family {f}" for f in family]), rng.permutation(queries) % 4)
