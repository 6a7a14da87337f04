"""In-sample facts about one layer of the tested genre's targets, which are stored beside its fits."""

import numpy as np

from ctxq_assets.readout.reduction import PartRows
from ctxq_assets.readout.splits import Cells, Split
from ctxq_assets.stats.noise import Noise, sampling_noise
from ctxq_assets.stats.shares import estimate_shares
from ctxq_assets.stats.shifts import cell_shifts, context_shifts
from ctxq_assets.tasks.joint import Joint


def target_facts(joint: Joint, rows: PartRows, layer: int) -> dict[str, np.ndarray]:
    """Returns arrays by name. Those of the shares have a row for the principal components, then one for the whole."""
    layout, pack, default = joint.layout, joint.targets[-1], joint.surface.default_context
    contexts, queries = (np.arange(size) for size in layout.valid.shape)
    targets, valid = rows.values[:, layout.tested], layout.valid[:, layout.tested]
    tested = Cells(contexts, queries[layout.tested])
    components = rows.reduce([Split(tested, ())])[tested.key]
    reduced = np.where(valid[..., None], components.coordinates.cpu().numpy()[:, layout.tested], np.nan)

    noises: list[Noise | None] = [None, None]
    if len(pack.parts) > 1:
        samples = pack.samples(joint.store, layer)
        noises = [sampling_noise(samples, components.basis.axes.cpu().numpy()), sampling_noise(samples)]
    groups = layout.group[layout.tested]
    spaces = [estimate_shares(grid, layout.family, groups, noise) for grid, noise in zip((reduced, targets), noises)]
    shifts = np.full(valid.shape, np.nan) if default is None else cell_shifts(targets, default)
    return {
        "valid": valid,
        "sampled": np.array([noises[0] is not None]),
        "shares": np.stack([space.readable for space in spaces]),
        "shares/value": np.stack([space.value for space in spaces]),
        "shares/low": np.stack([space.low for space in spaces]),
        "shares/high": np.stack([space.high for space in spaces]),
        "shares/without_family": np.stack([space.without_family for space in spaces]),
        "shifts": context_shifts(shifts),
        "cell_shifts": shifts.astype(np.float32),
    }
