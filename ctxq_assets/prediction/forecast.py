"""Turn new prompts' activations into shifts and trait values, with intervals from the study's held-out errors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import parts_of
from ctxq_assets.readout.direct import DirectFit, DirectPath
from ctxq_assets.readout.novelty import novelty, novelty_limit
from ctxq_assets.readout.parallel import default_device
from ctxq_assets.readout.splits import Cells, Fold, Layout
from ctxq_assets.stats.shifts import cell_shifts, shift_unit
from ctxq_assets.tasks.one_layer import OneLayer
from ctxq_assets.tasks.trait_fits import folds_of, layout_of
from ctxq_assets.tasks.trait_values import TraitValues, project

QUANTILES = (0.05, 0.95)


@dataclass(frozen=True)
class Forecast:
    """Each array is (contexts, queries). What cannot be said is NaN."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Forecaster:
    """It applies one arm, fitted with the direct path on the whole study, to new cells.

    Args:
        features: each part of the new cells: (contexts or 1, queries or 1, hidden).
        regimes: (contexts, queries), the regime whose held-out errors stand for each new cell's.
    """

    def __init__(self, layer: OneLayer, arm: str, features: Mapping[str, np.ndarray], regimes: np.ndarray) -> None:
        self.layer, self.arm, self.features, self.regimes = layer, arm, features, regimes
        self.arms = {arm: layer.arms[arm]}
        self.own = layer.features(parts_of(self.arms.values()))

    def out_of_range(self) -> np.ndarray:
        """Flags the cells with a part that is more novel than any of the study's was when it was held out."""
        layout, flagged = self.layer.layout, np.zeros(self.regimes.shape, bool)
        train = self.layer.whole_fold(layout).split.train
        for part, values in self.own.items():
            basis = self.layer.basis(part, layout, train)
            found = novelty(self.features[part], basis.mean.cpu().numpy(), basis.scale.cpu().numpy())
            flagged |= found > novelty_limit(values, layout)
        return flagged

    @torch.inference_mode()
    def shifts(self, default: int, is_default: np.ndarray) -> Forecast:
        """The new cells' last context is the default one, and `default` is its row in the study."""
        layer, layout = self.layer, self.layer.layout
        whole, folds = layer.whole_fold(layout), self._folds(layout)
        path = layer.direct_path([whole, *(fold for listed in folds.values() for fold in listed)], self.arms)
        unit, actual = shift_unit(layer.targets, default), cell_shifts(layer.targets, default)
        fit, coordinates = self._fit(path, whole), self._new_coordinates(layout)

        def row(context: int) -> Tensor:
            """Predicts a context at a time, since all of a large grid's activations would not fit in memory."""
            carried = {part: _tensor(values[min(context, len(values) - 1)]) for part, values in self.features.items()}
            return fit.predict({p: c[min(context, len(c) - 1)] for p, c in coordinates.items()}, carried)

        count = len(self.regimes)
        reference = row(count - 1)
        seen = np.stack([(row(context) - reference).norm(dim=1).cpu().numpy() for context in range(count)]) / unit
        forecast = Forecast(*np.full((3, *self.regimes.shape), np.nan))
        for regime, listed in folds.items():
            held_out = np.full(layout.valid.shape, np.nan)
            for fold in listed:
                train, test = fold.split.train, fold.split.test[0]
                held_fit, beside = self._fit(path, fold), Cells(np.array([default]), test.queries)
                moved = path.predict(held_fit, train, test) - path.predict(held_fit, train, beside)
                held_out[test.index] = moved.norm(dim=2).cpu().numpy() / unit
            held_out[default] = np.nan
            # A prediction leaves out what it cannot foresee, so its distance alone would be too small.
            unforeseen = max(0.0, np.nanmean(actual**2 - held_out**2)) if listed else 0.0
            errors = actual - np.sqrt(held_out**2 + unforeseen)
            self._fill(forecast, regime, np.sqrt(seen**2 + unforeseen), errors)
        for values in vars(forecast).values():
            values[is_default] = 0
        return Forecast(*(values.clip(0) for values in vars(forecast).values()))

    @torch.inference_mode()
    def trait(self, trait: TraitValues) -> Forecast:
        """For a direction, the path carries each part's own projection on it. Other traits have the ridge alone."""
        layer, layout = self.layer, layout_of(self.layer, trait)
        forecast, known = Forecast(*np.full((3, *self.regimes.shape), np.nan)), trait.values[layout.valid]
        if len(known) < 2:
            return forecast
        whole, folds = layer.whole_fold(layout), self._folds(layout)
        every_fold = [whole, *(fold for listed in folds.values() for fold in listed)]
        coordinates = layer.coordinates(layout, every_fold, self.arms, "nested")

        def carried(features: Mapping[str, np.ndarray], query_fold: int | None) -> dict[str, np.ndarray]:
            direction = trait.direction_for(query_fold)
            return {} if direction is None else {p: project(x, direction)[..., None] for p, x in features.items()}

        paths = {
            fold: DirectPath(
                layout, trait.values_for(fold, layer.targets)[..., None], carried(self.own, fold), coordinates
            )
            for fold in {fold.query_fold for fold in every_fold}
        }
        new = {part: _tensor(values) for part, values in carried(self.features, None).items()}
        value = self._fit(paths[None], whole).predict(self._new_coordinates(layout), new)[..., 0].cpu().numpy()
        for regime, listed in folds.items():
            errors = np.full(layout.valid.shape, np.nan)
            for fold in listed:
                path, test = paths[fold.query_fold], fold.split.test[0]
                predicted = path.predict(self._fit(path, fold), fold.split.train, test)[..., 0].cpu().numpy()
                errors[test.index] = trait.values_for(fold.query_fold, layer.targets)[test.index] - predicted
            self._fill(forecast, regime, value, errors)
        return forecast

    def _folds(self, layout: Layout) -> dict[str, list[Fold]]:
        return {str(regime): folds_of(layout, str(regime)) for regime in np.unique(self.regimes)}

    def _fit(self, path: DirectPath, fold: Fold) -> DirectFit:
        return path.fit(self.arms, fold.split.train, fold.regime)[self.arm]

    def _new_coordinates(self, layout: Layout) -> dict[str, Tensor]:
        train = self.layer.whole_fold(layout).split.train
        bases = {part: self.layer.basis(part, layout, train) for part in self.own}
        return {
            part: torch.stack([basis.project(_tensor(x)) for x in self.features[part]]) for part, basis in bases.items()
        }

    def _fill(self, forecast: Forecast, regime: str, value: np.ndarray, errors: np.ndarray) -> None:
        """An interval always holds its own value, even where the held-out errors all lie to one side."""
        cells, errors = self.regimes == regime, errors[~np.isnan(errors)]
        forecast.value[cells] = np.broadcast_to(value, cells.shape)[cells]
        if len(errors):
            low, high = np.quantile(errors, QUANTILES)
            forecast.low[cells] = forecast.value[cells] + min(0, low)
            forecast.high[cells] = forecast.value[cells] + max(0, high)


def regimes_for(new_contexts: Collection[bool], new_queries: Collection[bool]) -> np.ndarray:
    """Returns the regime that matches each cell. The study's own cells count as new queries under known contexts."""
    for_a_new_context = np.where(list(new_queries), "both_unseen", "unseen_family")
    return np.where(np.array(list(new_contexts))[:, None], for_a_new_context, "unseen_query")


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, device=default_device())
