"""Score the direct path on held-out cells, beside a reference with no fit and by retrieval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ctxq_assets.readout.arms import Arm, parts_of
from ctxq_assets.readout.direct import DirectPath
from ctxq_assets.readout.parallel import each_if_small
from ctxq_assets.readout.rectangle import cut
from ctxq_assets.readout.splits import Fold


@dataclass(frozen=True)
class DirectScores:
    """Cell arrays are (contexts, tested queries), and zero at missing cells. Errors are of the unreduced targets."""

    ss_tot: np.ndarray
    ss_res: dict[str, np.ndarray]  # by arm
    no_fit_ss_res: dict[str, np.ndarray]  # of the sum of the arm's parts, plus a constant
    retrieved: dict[str, np.ndarray]  # 1 where a cell's own target is the nearest of its fold's to its prediction
    chance: float  # the share that a guess would retrieve
    gains: dict[str, dict[str, list[float]]]  # by arm and part, one a fold


@torch.inference_mode()
def score_direct_path(path: DirectPath, arms: Mapping[str, Arm], folds: Sequence[Fold]) -> DirectScores:
    layout = path.layout
    ss_tot = np.zeros(layout.valid.shape)
    ss_res, no_fit, retrieved = ({name: np.zeros_like(ss_tot) for name in arms} for _ in range(3))
    gains: dict[str, dict[str, list[float]]] = {name: {part: [] for part in parts_of([arms[name]])} for name in arms}

    def score(fold: Fold) -> dict[str, dict[str, float]]:
        """Fills in a fold's test cells, and returns each arm's gains."""
        train, test = fold.split.train, fold.split.test[0]
        cells, fits = layout.mask(test), path.fit(arms, train, fold.regime)
        valid = torch.from_numpy(layout.valid[test.index]).to(path.targets.device)
        for name, fit in fits.items():
            actual = cut(path.targets, test)[valid] - fit.mean
            predicted = path.predict(fit, train, test)[valid] - fit.mean
            added = sum(cut(path.carried[part], test) - centre for part, centre in fit.centres.items())
            ss_tot[cells] = _squares(actual)
            ss_res[name][cells] = _squares(actual - predicted)
            no_fit[name][cells] = _squares(actual - torch.as_tensor(added).expand(*valid.shape, -1)[valid])
            retrieved[name][cells] = torch.cdist(predicted, actual).argmin(1).cpu().numpy() == np.arange(len(actual))
        return {name: fit.gains for name, fit in fits.items()}

    for by_arm in each_if_small(score, folds, layout.valid.size):
        for name, by_part in by_arm.items():
            for part, gain in by_part.items():
                gains[name][part].append(gain)

    def tested(by_arm: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[:, layout.tested] for name, values in by_arm.items()}

    chance = len(folds) / layout.valid[:, layout.tested].sum()
    return DirectScores(ss_tot[:, layout.tested], tested(ss_res), tested(no_fit), tested(retrieved), chance, gains)


def _squares(rows: Tensor) -> np.ndarray:
    return rows.square().sum(1).cpu().numpy()
