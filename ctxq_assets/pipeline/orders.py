"""Turn pending partitions into orders for the two tasks."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import BATTERY, FEATURE_ASSETS, Node, fitted_genres, pack_of
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import TARGET, Imports
from ctxq_assets.tasks.model_order import ModelOrder, answer_shelf
from ctxq_assets.tasks.readout_order import ReadoutOrder, Surface
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.hashing import digest

IMPORT_SAMPLE = 25


def imports_of(step: Step) -> Imports:
    """A round that changes generation makes its own answers, so only the root takes imports."""
    return (
        Imports(**step.store.get_json(step.prompts.files["imports"]))
        if step.view.round.generator == ROOT
        else Imports({}, {})
    )


def import_sample(imports: Imports, seed: int) -> list[str]:
    checkable = (key for key in imports.targets if imports.answers.get(key))
    return sorted(checkable, key=lambda key: digest(seed, key))[:IMPORT_SAMPLE]


def model_order(step: Step) -> ModelOrder:
    grid, cap = step.prompts.files["grid"], step.view.round.max_tokens
    if step.node.asset in FEATURE_ASSETS:
        return ModelOrder(grid, groups=step.settings["groups"])
    completions = step.find("completions", step.node.round)
    settled = (
        completions.files["answers"]
        if completions
        else step.prompts.files["answers"]
        if step.node.round == ROOT
        else None
    )
    if step.node.asset == "completions":
        return ModelOrder(grid, cap, settled, generate=True)
    imports, seed = imports_of(step), step.settings["seed"]
    imported = sorted(imports.targets.keys() - import_sample(imports, seed))
    done = answer_shelf(step.store, step.grid.model, cap, again=True).known()
    # An earlier sample serves again. Imported cells come next, since the check is there to test that join.
    ranked = sorted(
        step.grid.by_key,
        key=lambda key: (
            key not in imports.targets and key not in imports.answers,
            key not in done,
            digest(seed, key),
        ),
    )
    return ModelOrder(
        grid, cap, settled, targets=True, imported=imported, again=ranked[: step.settings["regeneration"]]
    )


def readout_order(step: Step) -> ReadoutOrder:
    """Of the fits, with no draws."""
    study, round_, grid = step.view.study, step.view.round, step.grid
    genres = fitted_genres(study, step.node.genre)
    trained = Step(step.plan, replace(step.node, genre=genres[0])).grid
    if trained.contexts != grid.contexts:
        raise CtxqError(f"the chat template leaves different contexts out of `{genres[0]}` and `{genres[-1]}`")

    def packs(part: str) -> list[str]:
        return [step.load(pack_of(round_, part, genre)).files["index"] for genre in genres]

    default = step.load(BATTERY).info["default_context"]
    index = grid.contexts.index(default) if default in grid.contexts else None
    surface = Surface(packs(TARGET), grid.families, trained.folds, study.readout.rank, round_.selection, index)
    arms = {name: arm.model_dump() for name, arm in round_.arms.items() if not grid.left_out.keys() & arm.parts}
    if not arms:
        raise CtxqError(f"round `{round_.name}` has no arm left: {'; '.join(grid.left_out.values())}")
    parts = {part: packs(part) for arm in arms.values() for part in arm["parts"]}
    return ReadoutOrder(surface, parts, arms, *study.layers(grid.model.layers))


def with_draws(order: ReadoutOrder, plan: Plan, node: Node) -> ReadoutOrder:
    settings = plan.settings(replace(node, asset="nulls"))
    return replace(order, draws=settings["permutations"], seed=settings["null_seed"])


def as_arguments(orders: Iterable[ModelOrder | ReadoutOrder]) -> list[dict[str, Any]]:
    return [asdict(order) for order in orders]
