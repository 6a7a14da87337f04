"""A round's statistics: skills with their intervals and p-values, its contrasts, and the diagnostics."""

import pandas as pd

from ctxq_assets.analysis import diagnostics
from ctxq_assets.analysis.contrasts import contrast_tables, decomposability_table
from ctxq_assets.analysis.fitted import Fitted
from ctxq_assets.analysis.skill import skill_tables
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.pipeline.wiring import Node
from ctxq_assets.study.rounds import Term
from ctxq_resources.gates import Gate, require
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Output, Recipe

REPRODUCED = ["value", "low", "high", "registered_low", "registered_high"]
TOLERANCE = 1e-12


def build(step: Step, options: RunOptions) -> Output:
    recipe = step.plan.state(step.node).recipe
    assert recipe is not None
    rounds, declared = _read(step, recipe)
    own = rounds[step.node.round]
    contrasts, notes = contrast_tables(step.node.round, rounds, declared, own.order.layers)
    tables = skill_tables(own) | contrasts | {"decomposability": decomposability_table(own)} | diagnostics.tables(own)
    files = {name: put_table(step.store, pd.DataFrame(rows)) for name, rows in tables.items() if rows}
    return Output(files, {"left_out": notes}, [_reproduce(step)])


def _read(step: Step, recipe: Recipe) -> tuple[dict[str, Fitted], dict[str, list[Term]]]:
    """The fits and the contrasts that a recipe names."""
    read = {Node.named(name): step.project.revisions.manifest(revision) for name, revision in recipe.inputs.items()}
    draws, seed = recipe.settings["bootstrap"], recipe.settings["seed"]
    rounds = {
        node.round: Fitted(step.store, step.grid, fits, read[Node("nulls", node.round, node.genre)], draws, seed)
        for node, fits in read.items()
        if node.asset == "fits"
    }
    return rounds, {name: [Term(**term) for term in terms] for name, terms in recipe.settings["contrasts"]}


def _reproduce(step: Step) -> Gate:
    """The parent's stored cells must give its stored gaps and intervals."""
    parent = step.view.round.parent
    stored = step.load(Node("contrasts", parent.name, step.node.genre)) if parent else None
    if not (parent and stored and "contrasts" in stored.files):
        return Gate("reproduce", "skipped", "there is no parent with contrasts")
    rounds, declared = _read(step, stored.recipe)
    layer = rounds[parent.name].order.headline
    again = pd.DataFrame(contrast_tables(parent.name, rounds, declared, [layer])[0]["contrasts"]).set_index("name")
    before = get_table(step.store, stored.files["contrasts"]).query(f"layer == {layer}").set_index("name")
    error = float((again[REPRODUCED] - before[REPRODUCED]).abs().to_numpy().max())
    faults = (
        [] if error <= TOLERANCE else [f"`{parent.name}`'s cells give gaps that are {error:.1e} from its stored ones"]
    )
    return require(
        "reproduce",
        faults,
        f"`{parent.name}`'s {len(again)} gaps and their intervals come back within {error:.0e}",
    )
