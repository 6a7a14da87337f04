"""Fit, and draw nulls for, whichever layers the store lacks. One layer is in memory at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import LADDER, RULES, Blend, Selection
from ctxq_assets.readout.fold import training_sets
from ctxq_assets.readout.parallel import computing_on, default_device
from ctxq_assets.readout.permutations import draw_permutations
from ctxq_assets.readout.reduction import CellRows, reduce_feature
from ctxq_assets.readout.ridge_gate import ridge_gate
from ctxq_assets.readout.scores import Readout, Scores, reduce_targets
from ctxq_assets.readout.splits import Fold
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.joint import Joint
from ctxq_assets.tasks.readout_order import FIXED_PENALTY, ReadoutOrder
from ctxq_assets.tasks.target_facts import target_facts
from ctxq_resources.compute.task import Share
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import Gate, enforce
from ctxq_resources.model.resident import release
from ctxq_resources.progress import Tracker
from ctxq_resources.store.files import Store

BY_ARM = ("ss_res", "predicted", "penalty", "ladder", "mixture")
Reduced = dict[str, dict[str, Tensor]]  # by part, then by the key of the training set


@torch.inference_mode()
@computing_on(None)
def read_out(store: Store, share: Share, orders: Sequence[ReadoutOrder]) -> None:
    """Does one machine's share of the orders. Shares divide the layers."""
    release()
    layers = sorted({layer for order in orders for layer in order.layers})[share.index :: share.count]

    def batches(missing: list[set[int]]) -> list[tuple[int, tuple[int, ...]]]:
        """Returns, layer by layer, the indices of the orders that can be computed together."""
        together: dict[tuple[int, str], list[int]] = {}
        for layer in layers:
            for index, left in enumerate(missing):
                if layer in left:
                    together.setdefault((layer, orders[index].footing), []).append(index)
        return [(layer, tuple(batch)) for (layer, _), batch in together.items()]

    @cache
    def joint(batch: tuple[int, ...]) -> Joint:
        return Joint(store, [orders[index] for index in batch])

    if fits := batches([order.unfitted(store) for order in orders]):
        gate, tracker = ridge_gate(), Tracker("Fitting", len(fits))
        enforce([gate])
        for layer, of_one_layer in groupby(fits, key=lambda fit: fit[0]):
            with store.remembering():  # rounds and genres share much of a layer's rows
                for _, batch in of_one_layer:
                    _fit_layer(joint(batch), layer, gate)
                    tracker.advance()
    nulls = batches([order.undrawn(store) for order in orders])
    tracker = Tracker("Drawing nulls", len(nulls))
    for layer, batch in nulls:
        _draw_layer(joint(batch), layer)
        tracker.advance()


def _fit_layer(joint: Joint, layer: int, gate: Gate) -> None:
    layout, spec, store = joint.layout, joint.fit, joint.store
    folds = {regime: layout.folds(regime) for regime in joint.regimes}
    headline = folds[joint.regimes[0]]
    plain = {name: arm for name, arm in joint.arms.items() if not isinstance(arm, Blend)}
    refit = any(order.headline == layer for order in joint.orders)

    rows = CellRows(joint.values(TARGET, layer), layout, spec.rank, standardise=False)
    reduced: Reduced = {TARGET: {}}
    shared = target_facts(joint, rows, layer) | {"penalties": np.array(LADDER), "family_folds": layout.family_fold}
    ambient = {}
    for regime in folds:
        coordinates, ambient[regime] = reduce_targets(rows, folds[regime])
        reduced[TARGET] |= coordinates
    del rows
    sets = training_sets(layout, [fold for regime in folds.values() for fold in regime], joint.arms, spec.selection)
    more = training_sets(layout, headline, plain, "nested") if refit else {}
    for part in sets:
        reduced[part] = reduce_feature(joint.values(part, layer), layout, spec.rank, sets[part] + more.get(part, []))

    def fit(chosen: list[Fold], arms: Mapping[str, Any], selection: Selection) -> Scores:
        return Readout(layout, chosen, reduced[TARGET], reduced, arms, selection).fit()

    scores = {regime: fit(folds[regime], joint.arms, spec.selection) for regime in folds}
    for regime, result in scores.items():
        if not result.ss_tot.sum() > 0:
            raise CtxqError(f"the targets do not vary at layer {layer}, so skill is undefined")
        held_out = [[-1 if label is None else label for label in (f.family_fold, f.query_fold)] for f in folds[regime]]
        named = {
            "ss_tot": result.ss_tot,
            "actual": result.actual,
            "ambient_tot": ambient[regime],
            "folds": np.array(held_out),
        }
        shared |= {f"{regime}/{name}": values for name, values in named.items()}
    if refit:
        rules = {
            str(rule): scores[joint.regimes[0]] if rule == spec.selection else fit(headline, plain, rule)
            for rule in ((*RULES, FIXED_PENALTY) if plain else ())
        }
        _store_rules(joint, layer, rules, list(plain))

    # The coordinates are kept so that nulls, under any seed, refit nothing.
    permuted = [fold for regime in joint.regimes_with_nulls for fold in folds[regime]]
    kept = training_sets(layout, permuted, joint.arms, spec.selection)
    kept[TARGET] = [fold.split.train for fold in permuted]
    files = {part: store.put_tensors({c.key: reduced[part][c.key].cpu().numpy() for c in kept[part]}) for part in kept}
    for order, members in zip(joint.orders, joint.rows):
        own = {f"{regime}/{name}": getattr(scores[regime], name)[members] for regime in scores for name in BY_ARM}
        parts = {part: files[joint.name(order, part)] for part in order.parts}
        stored = {"scores": store.put_tensors(shared | own), TARGET: files[TARGET], **parts}
        order.fit_shelf(store).put(str(layer), stored, gate=asdict(gate))


def _store_rules(joint: Joint, layer: int, rules: dict[str, Scores], plain: list[str]) -> None:
    names = list(joint.arms)
    for order, members in zip(joint.orders, joint.rows):
        tensors: dict[str, np.ndarray] = {}
        for rule, scores in rules.items():
            fitted = names if len(scores.ss_res) == len(names) else plain
            own = [fitted.index(names[row]) for row in members if names[row] in plain]
            tensors |= {f"{rule}/ss_res": scores.ss_res[own], f"{rule}/penalty": scores.penalty[own]}
        order.rule_shelf(joint.store).put(str(layer), {"rules": joint.store.put_tensors(tensors)})


def _draw_layer(joint: Joint, layer: int) -> None:
    store, layout, nulls = joint.store, joint.layout, joint.orders[0].nulls
    assert nulls is not None
    reduced: Reduced = {}
    for order in joint.orders:
        files = order.fit_shelf(store).get(str(layer))["files"]
        for part in (TARGET, *order.parts):
            known = reduced.setdefault(TARGET if part == TARGET else joint.name(order, part), {})
            keys = [key for key in store.tensor_names(files[part]) if key not in known]
            for key, values in zip(keys, store.each_tensor([(files[part], key) for key in keys]), strict=True):
                known[key] = torch.tensor(values, device=default_device())
    spec, skills = nulls.spec, {}
    for regime in joint.regimes_with_nulls:
        readout = Readout(layout, layout.folds(regime), reduced[TARGET], reduced, joint.arms, joint.fit.selection)
        name = "skill" if regime == joint.regimes[0] else f"{regime}/skill"
        skills[name] = readout.null(draw_permutations(layout, regime, spec.permute, spec.permutations, spec.null_seed))
    for order, members in zip(joint.orders, joint.rows):
        own = {name: by_arm[members] for name, by_arm in skills.items()}
        order.null_shelf(store).put(str(layer), {"null": store.put_tensors(own)})
