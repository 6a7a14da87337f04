"""The fits: every arm's held-out errors, by cell, layer and regime."""

from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.analysis.fitted import Fits
from ctxq_assets.analysis.targets import grid_warnings
from ctxq_assets.assets.feature_packs import features_node
from ctxq_assets.assets.inputs.stored import BATTERY, battery_facts, grid_of, layers_of, prompt_facts, prompts_node
from ctxq_assets.assets.target_packs import targets_node
from ctxq_assets.assets.work.cost import Cost
from ctxq_assets.assets.work.readout import ReadoutAsset, complete, files_by_layer, gpu_hours, layer_count
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, Coded, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import FitSpec
from ctxq_assets.tasks.readout_order import ReadoutOrder, Surface
from ctxq_resources.errors import CtxqError
from ctxq_resources.gates import Gate
from ctxq_resources.store.revisions import Manifest, Output


class RidgeFits(ReadoutAsset):
    name = "fits"
    description = "Held-out errors of every arm, by cell, layer and regime."
    version = 3
    stage = "fits"
    gates = {"ridge": "The fast solver equals explicit refits, and the iterative PCA a plain one."}
    tables = {
        "cell_skill": columns("round genre regime arm layer context_id family query_id ss_res ss_tot"),
        "predictions": columns("round genre arm layer context_id family query_id predicted actual"),
        "cell_shifts": columns("round genre layer context_id family query_id shift"),
        "warnings": columns("round genre warning:text"),
    }

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return fit_inputs(study, round_, node.genre)

    def settings(self, node: Node, study: Study, round_: Round) -> FitSpec:
        return fit_spec(study, round_, node.genre)

    def order(self, step: Step) -> ReadoutOrder:
        return fit_order(step)

    def cost(self, step: Step) -> Cost:
        facts, layers = prompt_facts(step), layer_count(step)
        cell_bytes = (len(step.round.arms) + 2) * 48  # errors and predictions, in three regimes
        return Cost(fitted_layers=layers, stored_bytes=layers * facts.cells * cell_bytes, gpu_hours=gpu_hours(step))

    def build(self, step: Step, run: Run) -> Output:
        order, store = complete(self, step, run), step.store
        shelf, headline = order.fit_shelf(store), str(order.headline)
        files = files_by_layer(shelf, order.layers) | order.rule_shelf(store).get(headline)["files"]
        facts = {"layers": len(order.layers), "headline_layer": order.headline, "arms": len(order.arms)}
        return Output(files, facts, [Gate(**shelf.get(headline)["gate"])])

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        fits = Fits(step.store, grid_of(step), manifest)
        valid = fits.valid
        labels = _cell_labels(fits, valid, copies=len(fits.arms))
        labels["arm"] = Coded(np.repeat(np.arange(len(fits.arms)), valid.sum()), list(fits.arms))

        def cells(regime: str, layer: int, by_arm: str, shared: str) -> dict[str, Any]:
            return labels | {
                "layer": layer,
                by_arm: fits.array(layer, f"{regime}/{by_arm}")[:, valid].ravel(),
                shared: np.tile(fits.array(layer, f"{regime}/{shared}")[valid], len(fits.arms)),
            }

        for regime, layer in product(fits.regimes, fits.layers):
            yield "cell_skill", cells(regime, layer, "ss_res", "ss_tot") | {"regime": regime}
        yield "predictions", cells(fits.regime, fits.headline, "predicted", "actual")
        if made_its_targets(step):
            yield "warnings", [{"warning": warning} for warning in grid_warnings(fits)]
            yield from _cell_shift_rows(fits)


def made_its_targets(step: Step) -> bool:
    """Says whether facts about the targets stand under this round, of all that share them."""
    return step.node.round in (step.round.generator, step.setup.pinned_by)


def fits_node(round_: str, genre: str) -> Node:
    return Node(RidgeFits.name, round_, genre)


def fitted_genres(study: Study, genre: str) -> list[str]:
    """Lists the genre that trains, then the one that is tested if it is another."""
    trained_on = study.genres[genre].train_on
    return [trained_on, genre] if trained_on else [genre]


def fit_inputs(study: Study, round_: Round, genre: str) -> list[Node]:
    """Lists the partitions that a round's read-outs of a genre are fitted from."""
    genres = fitted_genres(study, genre)
    targets = [targets_node(round_, name) for name in genres]
    features = [features_node(round_, part, name) for part in round_.parts for name in genres]
    prompts = [prompts_node(name, round_.name) for name in genres]
    return [BATTERY, *prompts, *targets, *dict.fromkeys(features)]


def fit_order(step: Step, ancestor: Round | None = None) -> ReadoutOrder:
    """Returns the order for the fits of the step's genre, in its own round or in an ancestor of it."""
    study, round_, grid = step.study, ancestor or step.round, grid_of(step)
    genres = fitted_genres(study, step.node.genre)
    trained = grid_of(step, genres[0])
    if trained.contexts != grid.contexts:
        raise CtxqError(f"the chat template leaves different contexts out of `{genres[0]}` and `{genres[-1]}`")
    possible_arms = [arm for arm in round_.arms.values() if not grid.left_out.keys() & arm.parts]
    if not possible_arms:
        raise CtxqError(f"round `{round_.name}` has no arm left: {'; '.join(grid.left_out.values())}")
    default = battery_facts(step).default_context
    surface = Surface(
        targets=[step.load(targets_node(round_, genre)).files["index"] for genre in genres],
        families=grid.families,
        folds=trained.folds,
        groups=[group for genre in genres for group in grid_of(step, genre).groups],
        default_context=grid.contexts.index(default) if default and default in grid.contexts else None,
    )
    parts = {
        str(part): [step.load(features_node(round_, part, genre)).files["index"] for genre in genres]
        for arm in possible_arms
        for part in arm.parts
    }
    layers, headline = layers_of(step)
    return ReadoutOrder(
        version=step.project.assets[RidgeFits.name].version,
        fit=fit_spec(study, round_, step.node.genre),
        surface=surface,
        parts=parts,
        layers=layers,
        headline=headline,
    )


def fit_spec(study: Study, round_: Round, genre: str) -> FitSpec:
    return FitSpec(
        arms=list(round_.arms.items()),
        selection=round_.selection,
        rank=study.readout.rank,
        train_on=study.genres[genre].train_on,
        layers=study.readout.layers,
        headline_layer=study.readout.headline_layer,
        lacks_last_layer=study.lacks_last_layer,
        family_folds=study.readout.family_folds,
    )


def _cell_shift_rows(fits: Fits) -> Batches:
    if not fits.has("cell_shifts"):
        return
    for layer in fits.layers:
        shifts = fits.array(layer, "cell_shifts")
        known = ~np.isnan(shifts)
        yield "cell_shifts", _cell_labels(fits, known) | {"layer": layer, "shift": shifts[known]}


def _cell_labels(fits: Fits, cells: np.ndarray, copies: int = 1) -> dict[str, Any]:
    """Labels a row for each of the chosen cells, in the order of the stored arrays, so many times over."""
    grid = fits.grid
    contexts, queries = (np.tile(index, copies) for index in np.nonzero(cells))
    families, family_of_context = np.unique(grid.families, return_inverse=True)
    return {
        "context_id": Coded(contexts, grid.contexts),
        "family": Coded(family_of_context[contexts], families.tolist()),
        "query_id": Coded(queries, grid.queries),
    }
