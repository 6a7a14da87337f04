"""A study's results, for notebooks. Like every reader, it sees only what is current or pinned."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ctxq_assets.pipeline.orders import readout_order
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import Node, pack_of
from ctxq_assets.report.reading import Tables
from ctxq_assets.report.schema import SCHEMA
from ctxq_assets.report.views import behind, rebuild_tables
from ctxq_assets.tasks.grid import TARGET
from ctxq_resources.errors import InputError, StoreError
from ctxq_resources.store.packs import load_pack

if TYPE_CHECKING:
    from ctxq_assets.readout import FittedMap


def _one_of(kind: str, value: object, known: Any) -> None:
    if value not in known:
        raise InputError(f"there is no {kind} {value!r}. Choose from: {', '.join(map(str, known))}")


class Results:
    """`home` is the folder that holds skill.duckdb. Each call sees the home as it then is, and holds no file open."""

    def __init__(self, home: str | Path) -> None:
        self.home = Project.last_run(home).home

    def _tables(self) -> Tables:
        project = Project.last_run(self.home)
        if "skill_tables" in behind(Plan(project)):
            with project.lock():  # a run may finish while this waits
                rebuild_tables(Plan(Project.last_run(self.home)))
        return Tables(project.database)

    def sql(self, query: str, *parameters: Any) -> pd.DataFrame:
        with self._tables() as tables:
            return tables(query, *parameters)

    def table(self, table: str, /, **equal: Any) -> pd.DataFrame:
        """A table's rows, where each named column has the given value, or one of a list."""
        _one_of("table", table, SCHEMA)
        for column in equal:
            _one_of("column", column, SCHEMA[table])
        conditions = "".join(f' AND "{column}" IN ?' for column in equal)
        values = (value if isinstance(value, list) else [value] for value in equal.values())
        return self.sql(f"FROM {table} WHERE true{conditions}", *values)

    def chart(self, name: str) -> Any:
        """One of the report's figures, as an Altair chart."""
        from ctxq_assets.report.figures import FIGURES, draw

        _one_of("figure", name, FIGURES)
        with self._tables() as tables:
            if chart := draw(name, tables):
                return chart
        raise StoreError(f"no current results go into the figure `{name}`")

    def _step(self, partition: str) -> Step:
        plan = Plan(Project.last_run(self.home))
        _one_of("partition", partition, [node.partition for node in plan.nodes if node.asset == "fits"])
        for node in plan.nodes:
            if node.partition == partition and (state := plan.state(node)).status == "failed":
                raise StoreError(f"{node} failed: {state.reason}")
        return Step(plan, Node.named(f"fits/{partition}"))

    def labels(self, partition: str) -> dict[str, list[Any]]:
        """What the rows and columns of `activations` stand for."""
        grid = self._step(partition).grid
        return {
            "contexts": grid.contexts,
            "families": grid.families,
            "queries": grid.queries,
            "query_folds": grid.folds,
        }

    def activations(self, partition: str, part: str, layer: int) -> np.ndarray:
        """A part, or "target": (contexts or 1, queries or 1, hidden), in file order, with NaN at missing cells."""
        step = self._step(partition)
        rounds = [r for r in reversed(step.view.round.ancestry) if r.summary == step.view.round.summary]
        holders = {name: round_ for round_ in reversed(rounds) for name in round_.parts} | {TARGET: step.view.round}
        if part in step.grid.left_out:
            raise InputError(f"`{part}` is left out: {step.grid.left_out[part]}")
        _one_of("part", part, holders)
        _one_of(
            "layer",
            layer,
            range(step.grid.model.layers - (part == TARGET and step.view.study.lacks_last_layer)),
        )
        pack = step.load(pack_of(holders[part], part, step.node.genre))
        return load_pack(step.store, pack.files["index"])[part].layer(step.store, layer)

    def fitted_map(self, partition: str, arm: str, layer: int | None = None) -> "FittedMap":
        """An arm's map, fitted on all the cells that train it. By default, at the headline layer."""
        from ctxq_assets.tasks.joint import Joint

        step = self._step(partition)
        step.load(step.node)
        order = readout_order(step)
        _one_of("arm", arm, order.arms)
        _one_of("layer", layer := order.headline if layer is None else layer, order.layers)
        return Joint(step.store, [order]).fitted_map(arm, layer)
