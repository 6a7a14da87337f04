"""The rows of skill.duckdb, a batch at a time. Results come only from partitions that are current."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ctxq_assets.analysis.fitted import Fits
from ctxq_assets.pipeline.orders import imports_of
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import BATTERY, Node
from ctxq_assets.report.provenance import provenance_tables
from ctxq_assets.report.schema import SCHEMA
from ctxq_assets.study.rounds import ROOT
from ctxq_resources.store.parquet import get_table
from ctxq_resources.store.revisions import Manifest

Batches = Iterator[tuple[str, pd.DataFrame]]


def batches(plan: Plan) -> Batches:
    yield from provenance_tables(plan)
    failed, listed = {node.partition for node in plan.nodes if plan.state(node).status == "failed"}, set[str]()
    for node, manifest in _shown(plan):
        if node.partition not in failed:
            for table, rows in READERS[node.asset](Step(plan, node), manifest):
                if table == "contexts" and node.round in listed:  # every genre has the same
                    continue
                listed |= {node.round} if table == "contexts" else set()
                labels = {
                    key: _repeated(getattr(node, key), len(rows)) for key in ("round", "genre") if key in SCHEMA[table]
                }
                yield table, rows.assign(**labels)


def _shown(plan: Plan) -> Iterator[tuple[Node, Manifest]]:
    """What is current; then, under a pinned round's name, its prompts and answers where they are no longer those."""
    for node in plan.nodes:
        if node.asset in READERS and (manifest := plan.state(node).manifest):
            yield node, manifest
    for name in plan.pins.keys() & plan.views.keys():
        view = plan.views[name]
        for genre, (asset, owner) in product(
            view.study.genres, [("prompts", ROOT), ("completions", view.round.generator)]
        ):
            node = Node(asset, owner, genre)
            usable = plan.state(Node("fits", name, genre)).manifest
            if usable and (frozen := plan.load(node, name)) != plan.state(node).manifest:
                yield Node(asset, name, genre), frozen


def _repeated(label: str, count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(count, np.int8), [label])


def _queries(step: Step) -> list[dict[str, Any]]:
    return step.store.get_json(step.load(Node("queries", ROOT, step.node.genre)).files["queries"])


def _prompts(step: Step, _: Manifest) -> Batches:
    grid = step.grid
    names = {"id": "query_id", "text": "query", "group": "query_group", "fold": "query_fold"}
    yield "queries", pd.DataFrame(_queries(step)).rename(columns=names)
    notes = [f"The context `{name}` is left out: {why}." for name, why in grid.dropped_contexts.items()]
    notes += [f"The presentation `{part}` is left out, with its arms: {why}." for part, why in grid.left_out.items()]
    if step.view.study.lacks_last_layer:
        notes.append("The last layer is left out: the imported targets hold it only after the final norm.")
    yield "notes", pd.DataFrame({"note": notes})
    tokens = {context: len(line.prefix) for context, line in zip(grid.contexts, grid.lines)}
    contexts = pd.DataFrame(step.store.get_json(step.load(BATTERY).files["contexts"]))
    contexts = contexts.assign(messages=contexts.messages.map(json.dumps), tokens=contexts.id.map(tokens))
    yield "contexts", contexts.rename(columns={"id": "context_id"})


def _completions(step: Step, manifest: Manifest) -> Batches:
    grid, store = step.grid, step.store
    answers, texts = (store.get_json(manifest.files[role]) for role in ("answers", "texts"))
    imports = imports_of(step)
    queries, cap, rows = _queries(step), step.view.round.max_tokens, []
    for context, line in zip(grid.contexts, grid.prompts):
        for query, key in zip(queries, (prompt.key for prompt in line)):
            length = imports.targets[key]["tokens"] if answers[key] is None else len(answers[key])
            imported = key in imports.answers or key in imports.targets
            answer = texts.get(key), answers[key], length == cap, not length, imported
            rows.append((context, query["id"], query["text"], *answer))
    columns = ["context_id", "query_id", "query", "text", "token_ids", "cut", "empty", "imported"]
    yield (
        "completions",
        pd.DataFrame(rows, columns=columns).assign(hidden=step.view.study.genres[step.node.genre].hidden),
    )

    if (default := step.load(BATTERY).info["default_context"]) in grid.contexts:
        reference, shifts = [answers[prompt.key] for prompt in grid.prompts[grid.contexts.index(default)]], []
        for context, family, line in zip(grid.contexts, grid.families, grid.prompts):
            pairs = [(a, b) for p, b in zip(line, reference) if (a := answers[p.key]) is not None and b is not None]
            if pairs:
                unshared = [len(set(a) ^ set(b)) / max(1, len({*a, *b})) for a, b in pairs]
                shifts.append((context, family, np.mean([a != b for a, b in pairs]), np.mean(unshared)))
        yield "answer_shifts", pd.DataFrame(shifts, columns=["context_id", "family", "changed", "distance"])


def _regeneration(step: Step, manifest: Manifest) -> Batches:
    cells = step.store.get_json(manifest.files["regeneration"])
    rows = [
        cell | {"layer": layer, "cosine": cosine} for cell in cells for layer, cosine in enumerate(cell.pop("cosines"))
    ]
    yield "regeneration", pd.DataFrame(rows)


def _cells(step: Step, manifest: Manifest) -> Batches:
    fits = Fits(step.store, step.grid, manifest)
    grid, arms, valid = step.grid, fits.arms, fits.array(fits.order.headline, "valid")
    contexts, queries = (np.tile(index, len(arms)) for index in np.nonzero(valid))
    families, family = np.unique(grid.families, return_inverse=True)
    cells = pd.DataFrame(
        {
            "arm": pd.Categorical.from_codes(np.repeat(np.arange(len(arms)), valid.sum()), arms),
            "context_id": pd.Categorical.from_codes(contexts, grid.contexts),
            "family": pd.Categorical.from_codes(family[contexts], families),
            "query_id": pd.Categorical.from_codes(queries, grid.queries),
        }
    )

    def with_values(regime: str, layer: int, by_arm: str, shared: str) -> pd.DataFrame:
        first, second = (fits.array(layer, f"{regime}/{name}") for name in (by_arm, shared))
        return cells.assign(layer=layer, **{by_arm: first[:, valid].ravel(), shared: np.tile(second[valid], len(arms))})

    for regime, layer in product(fits.order.surface.regimes, fits.order.layers):
        yield (
            "cell_skill",
            with_values(regime, layer, "ss_res", "ss_tot").assign(regime=_repeated(regime, len(cells))),
        )
    yield "predictions", with_values(fits.regime, fits.order.headline, "predicted", "actual")


def _nulls(step: Step, manifest: Manifest) -> Batches:
    fits = Fits(step.store, step.grid, step.load(Node("fits", step.node.round, step.node.genre)))
    draws = np.stack([step.store.tensor(manifest.files[f"null {layer}"], "skill") for layer in fits.order.layers])
    layer, arm, draw = np.indices(draws.shape).reshape(3, -1)
    columns = {
        "arm": pd.Categorical.from_codes(arm, fits.arms),
        "layer": np.array(fits.order.layers)[layer],
        "draw": draw,
    }
    yield (
        "nulls",
        pd.DataFrame(columns | {"regime": _repeated(fits.regime, draws.size), "skill": draws.ravel()}),
    )


def _statistics(step: Step, manifest: Manifest) -> Batches:
    for table, file in manifest.files.items():
        # Facts about the targets stand once: with the round that made them, or with a pinned round's own.
        if table not in ("variance_shares", "target_shifts") or _first_on_its_targets(step):
            yield table, get_table(step.store, file)
    yield "notes", pd.DataFrame({"note": manifest.info["left_out"]})


def _first_on_its_targets(step: Step) -> bool:
    return step.node.round in (step.view.round.generator, step.view.pinned_round)


READERS = {
    "prompts": _prompts,
    "completions": _completions,
    "target_packs": _regeneration,
    "fits": _cells,
    "nulls": _nulls,
    "contrasts": _statistics,
}
