"""The table of predictions: a row for each context and query."""

import numpy as np
import pandas as pd

from ctxq_assets.assets.fits import fit_order, fits_node
from ctxq_assets.assets.inputs.stored import battery_facts, contexts_of, grid_of
from ctxq_assets.assets.traits import stored_traits
from ctxq_assets.lineage.states import States
from ctxq_assets.lineage.step import Step
from ctxq_assets.prediction.capturing import capture_layer
from ctxq_assets.prediction.forecast import Forecast, Forecaster, regimes_for
from ctxq_assets.prediction.prompts import Given, read_prompts, reads_of, study_queries
from ctxq_assets.study.traits import LENGTH
from ctxq_assets.tasks.one_layer import OneLayer
from ctxq_resources.errors import InputError

# The first of each that the chat template allows is used.
NAMED_ARMS = {"stitched": ("pooled/arm_concat_i", "pooled/arm_concat_ii"), "full": ("parent/arm_full",)}


def predict(states: States, contexts: Given, queries: Given, arm: str, genre: str | None) -> pd.DataFrame:
    step, arm = _chosen(states, arm, genre)
    order, traits, default = fit_order(step), stored_traits(step), battery_facts(step).default_context
    prompts = read_prompts(step, contexts, queries, default)
    layer = OneLayer(step.store, order, order.headline)
    parts = [step.round.read(part) for part in order.arms[arm].parts]
    position_free = "qry_iii" in order.arms[arm].parts and len(layer.features(["qry_iii"])["qry_iii"]) == 1
    features = capture_layer(step, reads_of(step, prompts, parts, position_free), order.headline)

    in_grid = set(grid_of(step).contexts)
    known_contexts = [(context.system, context.messages) for context in contexts_of(step) if context.id in in_grid]
    known_queries = {query.text for query in study_queries(step)}
    given = [(context.system, context.messages) for context in prompts.contexts]
    regimes = regimes_for(
        [context not in known_contexts for context in given], [q.text not in known_queries for q in prompts.queries]
    )
    forecaster = Forecaster(layer, arm, features, regimes)
    forecasts = {"shift": Forecast(*np.full((3, *regimes.shape), np.nan))}
    if order.surface.default_context is not None:
        is_default = np.array([context == given[-1] for context in given])
        forecasts["shift"] = forecaster.shifts(order.surface.default_context, is_default)
    forecasts |= {name: forecaster.trait(values) for name, values in traits.items()}
    limits = {name: (0, 1) for name, trait in step.study.traits.items() if trait.pattern} | {LENGTH: (1, np.inf)}

    context_ids, query_ids = [c.id for c in prompts.contexts], [q.id for q in prompts.queries]
    table = {"context_id": np.repeat(context_ids, len(query_ids)), "query_id": np.tile(query_ids, len(context_ids))}
    for name, forecast in forecasts.items():
        for suffix, values in {"": forecast.value, "_low": forecast.low, "_high": forecast.high}.items():
            table[name + suffix] = values.clip(*limits.get(name, (None, None))).ravel()
        if name == "shift":
            table["out_of_range"] = forecaster.out_of_range().ravel()
    frame = pd.DataFrame(table | {"regime": regimes.ravel()})
    return frame[: -len(query_ids)] if prompts.has_default else frame


def _chosen(states: States, arm: str, genre: str | None) -> tuple[Step, str]:
    """Returns the step of the fits whose map is to predict, and the name of its arm."""
    trained = [name for name, block in states.study.genres.items() if not block.train_on]
    if genre not in (None, *trained):
        raise InputError(f"no map is trained on the genre `{genre}`. Choose from: {', '.join(trained)}")
    possible: dict[str, tuple[Step, str]] = {}
    for round_, setup in states.setups.items():
        step = Step(states, fits_node(round_, genre or trained[0]))
        if step.node in states.nodes:
            left_out = grid_of(step).left_out.keys()
            arms = [name for name, spec in setup.round.arms.items() if not left_out & spec.parts]
            possible |= {f"{round_}/{name}": (step, name) for name in arms}
    for name in NAMED_ARMS.get(arm, (arm,)):
        if name in possible:
            return possible[name]
    raise InputError(f"there is no arm `{arm}`. Choose from: {', '.join([*NAMED_ARMS, *possible])}")
