"""Relate the joint map, which reads the context beside the query, to the map of each alone."""

from typing import Any

import numpy as np

from ctxq_assets.readout.maps import FittedMap
from ctxq_assets.readout.relations import chance_angles, change, principal_angles, written_subspace
from ctxq_assets.tasks.one_layer import OneLayer

QUERY_PARTS = ("qry_i", "qry_ii", "qry_iii", "qry_mix")  # the first that a round reads in all three ways is used
PAIRS = (("context", "query"), ("context", "joint"), ("query", "joint"))


def relation_tables(layer: OneLayer) -> dict[str, list[dict[str, Any]]]:
    """Returns nothing for a round that lacks one of the three arms."""
    names = {arm: name for name, arm in layer.arms.items()}
    complete = (part for part in QUERY_PARTS if {("ctx",), (part,), ("ctx", part)} <= names.keys())
    if (query := next(complete, None)) is None:
        return {}
    designs = {"context": ("ctx",), "query": (query,), "joint": ("ctx", query)}
    maps = {role: layer.fitted_map(names[design]) for role, design in designs.items()}
    alone = {role: _written(layer, maps[role], designs[role][0]) for role in ("context", "query")}
    beside = {role: _written(layer, maps["joint"], designs[role][0]) for role in alone}
    written = alone | {"joint": beside["context"] + beside["query"]}
    subspaces = {role: written_subspace(rows) for role, rows in written.items()}

    angles = []
    for first, second in PAIRS:
        pair = subspaces[first], subspaces[second]
        if all(subspace.size for subspace in pair):
            for number, (angle, chance) in enumerate(zip(principal_angles(*pair), chance_angles(*pair)), 1):
                angles.append({"first": first, "second": second, "number": number, "angle": angle, "chance": chance})
    changes = [
        {
            "part": role,
            "change": found.size,
            "cosine": found.cosine,
            "penalty_alone": maps[role].penalties[designs[role]],
            "penalty_joint": maps["joint"].penalties[designs["joint"]],
        }
        for role in alone
        if (found := change(alone[role], beside[role]))
    ]
    return {"map_angles": angles, "map_changes": changes}


def _written(layer: OneLayer, fitted: FittedMap, part: str) -> np.ndarray:
    """Returns what one part adds to each valid cell's prediction, on the targets' principal axes."""
    rows = fitted.bases[part].project(layer.features([part])[part]) @ fitted.weights[part]
    return np.broadcast_to(rows, (*layer.layout.valid.shape, rows.shape[2]))[layer.layout.valid]
