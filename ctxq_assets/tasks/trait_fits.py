"""Read a trait out of a round's parts, out of the prompt's words, and, for comparison, random directions too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from ctxq_assets.readout.arms import Arm, Selection
from ctxq_assets.readout.fold import Coordinates, training_sets
from ctxq_assets.readout.parallel import default_device
from ctxq_assets.readout.permutations import draw_permutations
from ctxq_assets.readout.reduction import PartRows, coordinates_of
from ctxq_assets.readout.scores import Readout
from ctxq_assets.readout.splits import Fold, Layout
from ctxq_assets.stats.design import FAMILIES_TO_HOLD_OUT
from ctxq_assets.study.specs import NullSpec
from ctxq_assets.tasks.one_layer import OneLayer
from ctxq_assets.tasks.trait_values import TraitValues
from ctxq_resources.errors import InputError

RANDOM_DIRECTIONS = 32
TEXT_RANK = 256
Arrays = dict[str, np.ndarray]  # by `regime/name`; cell arrays cover the tested queries


def layout_of(layer: OneLayer, trait: TraitValues) -> Layout:
    return replace(layer.layout, valid=layer.layout.valid & ~np.isnan(trait.values))


def folds_of(layout: Layout, regime: str) -> list[Fold]:
    """Returns a regime's folds, or none if too few cells are left for it."""
    if regime != "unseen_query" and layout.families_with_cells < FAMILIES_TO_HOLD_OUT:
        return []
    try:
        return layout.folds(regime)
    except InputError:
        return []


@torch.inference_mode()
def fit_trait(layer: OneLayer, trait: TraitValues, nulls: NullSpec) -> Arrays:
    """Returns each arm's held-out errors, predictions and permuted draws, in each regime that the trait allows."""
    layout, selection, arrays = layout_of(layer, trait), layer.order.fit.selection, Arrays()
    for regime in layer.joint.regimes_with_nulls:
        if not (folds := folds_of(layout, regime)):
            continue
        coordinates = layer.coordinates(layout, folds, layer.arms, selection)
        readout = _readout(layout, folds, _values(layer, trait), coordinates, layer.arms, selection)
        scores = readout.fit()
        if not scores.ss_tot.any():
            continue
        actual = np.full(layout.valid.shape, np.nan)
        for fold in folds:
            cells = layout.mask(fold.split.test[0])
            actual[cells] = trait.values_for(fold.query_fold, layer.targets)[cells]
        actual = actual[:, layout.tested]
        draws = draw_permutations(layout, regime, nulls.permute, nulls.permutations, nulls.null_seed)
        arrays |= {
            f"{regime}/ss_res": scores.ss_res,
            f"{regime}/ss_tot": scores.ss_tot,
            f"{regime}/actual": actual,
            f"{regime}/predicted": actual - scores.actual + scores.predicted,  # both are less the training mean
            f"{regime}/null": readout.null(draws),
        }
    return arrays


@torch.inference_mode()
def fit_text(layer: OneLayer, trait: TraitValues, words: Mapping[str, np.ndarray]) -> Arrays:
    """Returns the held-out errors of a ridge on `words`, the TF-IDF vectors of the contexts and of the queries."""
    layout, arms, arrays = layout_of(layer, trait), {"text": tuple(words)}, Arrays()
    for regime in layer.joint.regimes_with_nulls:
        if folds := folds_of(layout, regime):
            parts = {
                part: PartRows(words[part], layout, TEXT_RANK, standardise=False).reduce(splits)
                for part, splits in training_sets(layout, folds, arms, "nested").items()
            }
            coordinates = coordinates_of(parts)
            scores = _readout(layout, folds, _values(layer, trait), coordinates, arms, "nested").fit()
            arrays[f"{regime}/ss_res"] = scores.ss_res[0]
    return arrays


@torch.inference_mode()
def fit_random_directions(layer: OneLayer, seed: int) -> Arrays:
    """Returns each arm's pooled skill on directions that are drawn with the targets' own covariance."""
    layout, selection, arrays = layer.layout, layer.order.fit.selection, Arrays()
    rows = layer.targets[layout.valid]
    mixtures = np.random.default_rng(seed).standard_normal((len(rows), RANDOM_DIRECTIONS), np.float32)
    directions = (rows - rows.mean(0)).T @ mixtures
    values = (layer.targets @ (directions / np.linalg.norm(directions, axis=0))).astype(float)
    for regime in layer.joint.regimes_with_nulls:
        folds = layout.folds(regime)
        coordinates = layer.coordinates(layout, folds, layer.arms, selection)
        scores = _readout(layout, folds, lambda _: values, coordinates, layer.arms, selection).fit()
        arrays[f"{regime}/skill"] = 1 - scores.ss_res.sum((1, 2)) / scores.ss_tot.sum()
    return arrays


def _values(layer: OneLayer, trait: TraitValues) -> Callable[[Fold], np.ndarray]:
    return lambda fold: trait.values_for(fold.query_fold, layer.targets)[..., None]


def _readout(
    layout: Layout,
    folds: Sequence[Fold],
    values_of: Callable[[Fold], np.ndarray],
    coordinates: Coordinates,
    arms: Mapping[str, Arm],
    selection: Selection,
) -> Readout:
    """The values are few, so they are centred and not reduced."""
    targets = {}
    for fold in folds:
        values = values_of(fold)
        centred = np.where(layout.valid[..., None], values - values[layout.mask(fold.split.train)].mean(0), 0)
        targets[fold.split.train.key] = torch.tensor(centred, dtype=torch.float32, device=default_device())
    return Readout(layout, list(folds), targets, coordinates, arms, selection)
