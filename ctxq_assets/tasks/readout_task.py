"""Fit, and draw nulls for, whichever layers the store lacks. Of a large grid, one layer is in memory at a time."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, partial
from itertools import product

import numpy as np
import torch

from ctxq_assets.readout.arms import LADDER, RULES, Blend
from ctxq_assets.readout.parallel import computing_on
from ctxq_assets.readout.permutations import draw_permutations
from ctxq_assets.readout.ridge_gate import ridge_gate
from ctxq_assets.readout.scores import Scores
from ctxq_assets.tasks.joint import Joint
from ctxq_assets.tasks.layer_workers import do_layers
from ctxq_assets.tasks.readout_order import FIXED_PENALTY, ReadoutOrder
from ctxq_assets.tasks.reduced_layer import ReducedLayer
from ctxq_assets.tasks.target_facts import target_facts
from ctxq_resources.compute.task import Share
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import Gate, enforce
from ctxq_resources.model.resident import release
from ctxq_resources.progress import Tracker
from ctxq_resources.store.files import Store

BY_ARM = ("ss_res", "predicted", "penalty", "ladder", "mixture")
# The rounds that are fitted together, each beside those whose nulls are then drawn together.
LayerWork = list[tuple[Joint | None, Joint | None]]


@torch.inference_mode()
@computing_on(None)
def read_out(store: Store, share: Share, orders: Sequence[ReadoutOrder]) -> None:
    """Does one machine's share of the orders. Shares divide the layers."""
    release()
    layers = sorted({layer for order in orders for layer in order.layers})[share.index :: share.count]
    # The headline layer takes longest, so it should not be the one that a core is left with at the end.
    layers.sort(key=lambda layer: layer != orders[0].headline)
    unfitted, undrawn = [order.unfitted(store) for order in orders], [order.undrawn(store) for order in orders]
    footings = [order.footing for order in orders]

    @cache
    def joint(members: tuple[int, ...]) -> Joint | None:
        return Joint(store, [orders[index] for index in members]) if members else None

    work: dict[int, LayerWork] = {}
    for layer, footing in product(layers, dict.fromkeys(footings)):
        alike = [index for index, own in enumerate(footings) if own == footing]
        # A round's order for nulls repeats its order for fits.
        fits = {orders[index].fit_shelf(store).folder: index for index in alike if layer in unfitted[index]}
        nulls = [index for index in alike if layer in undrawn[index]]
        if fits or nulls:
            work.setdefault(layer, []).append((joint(tuple(fits.values())), joint(tuple(nulls))))
    if not work:
        return
    gate, tracker = ridge_gate(), Tracker("Fitting and drawing nulls", len(work))
    enforce([gate])
    calls = [partial(_do_layer, store, layer, own, gate) for layer, own in work.items()]
    cells = max(len(order.surface.families) * len(order.surface.groups) for order in orders)
    do_layers(calls, cells, store, tracker.advance)


@torch.inference_mode()
@computing_on(None)
def _do_layer(store: Store, layer: int, work: LayerWork, gate: Gate) -> None:
    with store.remembering():  # rounds and genres share much of a layer's rows
        for fitted, drawn in work:
            reduced = ReducedLayer(layer)
            if fitted:
                _fit_layer(fitted, reduced, gate)
            if drawn:
                _draw_layer(drawn, reduced)


def _fit_layer(joint: Joint, reduced: ReducedLayer, gate: Gate) -> None:
    layout, selection, store, layer = joint.layout, joint.fit.selection, joint.store, reduced.layer
    rows = reduced.target_rows(joint)
    reduced.reduce_targets(rows, joint.regimes)
    shared = target_facts(joint, rows, layer) | {"penalties": np.array(LADDER), "family_folds": layout.family_fold}
    del rows

    by_regime = {regime: (layout.folds(regime), joint.arms, selection) for regime in joint.regimes}
    plain = {name: arm for name, arm in joint.arms.items() if not isinstance(arm, Blend)}
    is_headline = any(order.headline == layer for order in joint.orders)
    rules = (*RULES, FIXED_PENALTY) if is_headline and plain else ()
    by_rule = {rule: (layout.folds(joint.regimes[0]), plain, rule) for rule in rules}
    reduced.reduce_parts(joint, [*by_regime.values(), *by_rule.values()])

    scores = {regime: reduced.readout(joint, request).fit() for regime, request in by_regime.items()}
    for regime, result in scores.items():
        if not result.ss_tot.sum() > 0:
            raise CtxqError(f"the targets do not vary at layer {layer}, so skill is undefined")
        labels = [(fold.family_fold, fold.query_fold) for fold in layout.folds(regime)]
        named = {
            "ss_tot": result.ss_tot,
            "actual": result.actual,
            "ambient_tot": reduced.ambient[regime],
            "folds": np.array([[-1 if label is None else label for label in pair] for pair in labels]),
        }
        shared |= {f"{regime}/{name}": values for name, values in named.items()}
    if is_headline:
        refits = {
            str(rule): scores[joint.regimes[0]] if rule == selection else reduced.readout(joint, request).fit()
            for rule, request in by_rule.items()
        }
        _store_rules(joint, layer, refits, list(plain))
    for order, members in zip(joint.orders, joint.rows):
        own = {f"{regime}/{name}": getattr(scores[regime], name)[members] for regime in scores for name in BY_ARM}
        order.fit_shelf(store).put(str(layer), {"scores": store.put_tensors(shared | own)}, gate=asdict(gate))


def _store_rules(joint: Joint, layer: int, rules: dict[str, Scores], plain: list[str]) -> None:
    names = list(joint.arms)
    for order, members in zip(joint.orders, joint.rows):
        tensors: dict[str, np.ndarray] = {}
        for rule, scores in rules.items():
            fitted = names if len(scores.ss_res) == len(names) else plain
            own = [fitted.index(names[row]) for row in members if names[row] in plain]
            tensors |= {f"{rule}/ss_res": scores.ss_res[own], f"{rule}/penalty": scores.penalty[own]}
        order.rule_shelf(joint.store).put(str(layer), {"rules": joint.store.put_tensors(tensors)})


def _draw_layer(joint: Joint, reduced: ReducedLayer) -> None:
    store, layout, nulls = joint.store, joint.layout, joint.orders[0].nulls
    assert nulls is not None
    requests = {regime: (layout.folds(regime), joint.arms, joint.fit.selection) for regime in joint.regimes_with_nulls}
    if not reduced.targets:
        reduced.reduce_targets(reduced.target_rows(joint), list(requests))
    reduced.reduce_parts(joint, list(requests.values()))
    spec, skills = nulls.spec, {}
    for regime, request in requests.items():
        draws = draw_permutations(layout, regime, spec.permute, spec.permutations, spec.null_seed)
        skills["skill" if regime == joint.regimes[0] else f"{regime}/skill"] = reduced.readout(joint, request).null(
            draws
        )
    for order, members in zip(joint.orders, joint.rows):
        own = {name: by_arm[members] for name, by_arm in skills.items()}
        order.null_shelf(store).put(str(reduced.layer), {"null": store.put_tensors(own)})
