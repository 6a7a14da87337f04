"""The maps at the headline layer: every arm again with the direct path, and how the parts' maps relate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ctxq_assets.analysis.fitted import Fits, Rows
from ctxq_assets.assets.fits import fit_inputs, fit_order, fits_node
from ctxq_assets.assets.inputs.stored import grid_of
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats import Resampler, skill
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import Spec
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Manifest, Output

if TYPE_CHECKING:
    from ctxq_assets.tasks.one_layer import OneLayer


class MapSpec(Spec):
    bootstrap: int
    seed: int


class Maps(Asset):
    name = "maps"
    description = "Every arm with the direct path, and how the joint map relates to the context's and the query's."
    group = "readout"
    version = 1
    tables = {
        "direct_skill": columns(
            "round genre regime arm layer ambient_skill low high ridge_skill no_fit_skill retrieval chance"
        ),
        "direct_gains": columns("round genre arm layer part:text gain"),
        "map_angles": columns("round genre layer first:text second:text number:int angle chance"),
        "map_changes": columns("round genre layer part:text change cosine penalty_alone penalty_joint"),
    }

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [*fit_inputs(study, round_, node.genre), fits_node(node.round, node.genre)]

    def settings(self, node: Node, study: Study, round_: Round) -> MapSpec:
        return MapSpec(bootstrap=study.readout.bootstrap, seed=study.seed)

    def build(self, step: Step, run: Run) -> Output:
        from ctxq_assets.tasks.one_layer import OneLayer
        from ctxq_assets.tasks.three_maps import relation_tables

        order = fit_order(step)
        layer = OneLayer(step.store, order, order.headline)
        tables = _direct_tables(step, layer)
        if not order.fit.train_on:  # a transfer test has the maps of its training genre
            tables |= relation_tables(layer)
        files = {
            name: put_table(step.store, [row | {"layer": order.headline} for row in rows])
            for name, rows in tables.items()
            if rows
        }
        return Output(files, {"layer": order.headline})

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        for table, file in manifest.files.items():
            yield table, get_table(step.store, file)


def _direct_tables(step: Step, layer: OneLayer) -> dict[str, Rows]:
    from ctxq_assets.readout.direct_scores import score_direct_path

    grid, regime = grid_of(step), layer.joint.regimes[0]
    folds = layer.layout.folds(regime)
    twins = layer.twins()
    distinct = {name: layer.arms[name] for name in twins.values()}
    scores = score_direct_path(layer.direct_path(folds, distinct), distinct, folds)
    resampler = Resampler(grid.families, grid.groups, step.study.readout.bootstrap, step.study.seed)
    estimate = resampler.over_queries if regime == "unseen_query" else resampler.estimate
    residuals, reduced_total = Fits(step.store, grid, step.load(fits_node(step.node.round, step.node.genre))).errors(
        layer.layer
    )
    cells = layer.layout.valid[:, layer.layout.tested].sum()

    def skill_rows() -> Iterator[dict[str, Any]]:
        for arm, twin in twins.items():
            found = estimate(scores.ss_tot - scores.ss_res[twin], scores.ss_tot)
            yield {
                "regime": regime,
                "arm": arm,
                "ambient_skill": found.value,
                "low": found.low,
                "high": found.high,
                "ridge_skill": (reduced_total - residuals[arm]).sum() / scores.ss_tot.sum(),
                "no_fit_skill": skill(scores.no_fit_ss_res[twin], scores.ss_tot),
                "retrieval": scores.retrieved[twin].sum() / cells,
                "chance": scores.chance,
            }

    gains = [
        {"arm": arm, "part": part, "gain": float(np.median(by_fold))}
        for arm, twin in twins.items()
        for part, by_fold in zip(dict.fromkeys(layer.order.arms[arm].parts), scores.gains[twin].values())
    ]
    return {"direct_skill": list(skill_rows()), "direct_gains": gains}
