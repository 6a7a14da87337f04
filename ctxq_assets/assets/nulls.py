"""The nulls: every arm's skill on permuted targets."""

from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import NEW_QUERIES, Fits
from ctxq_assets.assets.fits import fit_order, fits_node
from ctxq_assets.assets.inputs.stored import grid_of
from ctxq_assets.assets.work.cost import Cost
from ctxq_assets.assets.work.readout import ReadoutAsset, complete, files_by_layer, gpu_hours, layer_count
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, Coded, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import NullSpec
from ctxq_assets.tasks.readout_order import NullOrder, ReadoutOrder
from ctxq_resources.store.revisions import Manifest, Output


class Nulls(ReadoutAsset):
    name = "nulls"
    description = "Every arm's skill on permuted targets."
    version = 2
    stage = "nulls"
    tables = {
        "nulls": columns("round genre regime arm layer draw:int skill"),
        "unseen_query_nulls": columns("round genre arm layer draw:int skill"),
    }

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [fits_node(node.round, node.genre)]

    def settings(self, node: Node, study: Study, round_: Round) -> NullSpec:
        return null_spec(study)

    def order(self, step: Step) -> ReadoutOrder:
        nulls = NullOrder(version=self.version, spec=self.settings(step.node, step.study, step.round))
        return fit_order(step).model_copy(update={"nulls": nulls})

    def cost(self, step: Step) -> Cost:
        return Cost(drawn_layers=layer_count(step), gpu_hours=gpu_hours(step))

    def build(self, step: Step, run: Run) -> Output:
        order = complete(self, step, run)
        files = files_by_layer(order.null_shelf(step.store), order.layers)
        return Output(files, {"draws": step.study.readout.permutations})

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        fits = Fits(step.store, grid_of(step), step.load(fits_node(step.node.round, step.node.genre)))
        drawn = fits.drawn(manifest)
        yield "nulls", _draw_rows(fits, drawn[fits.regime]) | {"regime": fits.regime}
        if NEW_QUERIES in drawn:
            yield "unseen_query_nulls", _draw_rows(fits, drawn[NEW_QUERIES])


def _draw_rows(fits: Fits, skills: np.ndarray) -> dict[str, Any]:
    layer, arm, draw = np.indices(skills.shape).reshape(3, -1)
    return {
        "arm": Coded(arm, list(fits.arms)),
        "layer": np.array(fits.layers)[layer],
        "draw": draw,
        "skill": skills.ravel(),
    }


def null_spec(study: Study) -> NullSpec:
    seed = study.seed if study.readout.null_seed is None else study.readout.null_seed
    return NullSpec(permutations=study.readout.permutations, null_seed=seed, permute=study.readout.permute)


def nulls_node(round_: str, genre: str) -> Node:
    return Node(Nulls.name, round_, genre)
