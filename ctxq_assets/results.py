"""A study's last results, for notebooks."""

import tempfile
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from filelock import Timeout

from ctxq_assets.assets.feature_packs import features_node
from ctxq_assets.assets.fits import RidgeFits, fit_order
from ctxq_assets.assets.inputs.stored import grid_of
from ctxq_assets.assets.target_packs import targets_node
from ctxq_assets.assets.traits.measuring import derived_direction
from ctxq_assets.assets.views import TABLES
from ctxq_assets.assets.views.provenance import out_of_date_sentence
from ctxq_assets.assets.views.skill_tables import schema, write_tables
from ctxq_assets.catalogue import CATALOGUE
from ctxq_assets.inputs.directions import Direction
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import last_results
from ctxq_assets.lineage.states import LastResults
from ctxq_assets.lineage.step import Step
from ctxq_assets.origins import Activations, Origin
from ctxq_assets.report.reading import Tables
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.targets import TargetPack
from ctxq_resources.errors import InputError, StoreError
from ctxq_resources.store.database import copy_database
from ctxq_resources.store.packs import load_pack

if TYPE_CHECKING:
    from ctxq_assets.prediction.prompts import Given
    from ctxq_assets.readout import FittedMap


class OutOfDateWarning(UserWarning):
    """The study has changed since these results were made."""


class Results:
    """`home` is the folder that holds skill.duckdb. Each call sees the home as it then is, and never waits.

    A skill.duckdb that is on its own, given as the file or as its folder, has the tables and the charts.
    """

    def __init__(self, home: str | Path) -> None:
        path = Path(home).expanduser().resolve()
        self.home = path.parent if path.is_file() else path
        self._lone_file = _lone_file(path)
        if not self._lone_file:
            Project.last_run(CATALOGUE, self.home)  # so that a folder that is no home is refused at once
        self._scratch: tuple[str, tempfile.TemporaryDirectory[str]] | None = None  # private tables, with their stamp

    def sql(self, query: str, *parameters: Any) -> pd.DataFrame:
        with Tables(self._database()) as tables:
            return tables(query, *parameters)

    def table(self, table: str, /, **equal: Any) -> pd.DataFrame:
        """Returns a table's rows, where each named column has the given value, or one of a list."""
        _one_of("table", table, schema(CATALOGUE))
        conditions = "".join(f' AND "{column}" IN ?' for column in equal)
        values = (value if isinstance(value, list) else [value] for value in equal.values())
        with Tables(self._database()) as tables:
            columns = [row.column_name for row in tables.rows(f"DESCRIBE {table}")]
            for column in equal:
                _one_of("column", column, columns)
            return tables(f"FROM {table} WHERE true{conditions}", *values)

    def chart(self, name: str, **chosen: str | int) -> Any:
        """Returns one of the report's figures as an Altair chart, with its selectors set to what is `chosen`."""
        from ctxq_assets.report.figures import FIGURES, draw
        from ctxq_assets.report.figures.notebook import as_altair

        _one_of("figure", name, FIGURES)
        with Tables(self._database()) as tables:
            drawing = draw(name, tables)
        if drawing is None:
            raise StoreError(f"no current results go into the figure `{name}`")
        return as_altair(drawing, chosen)

    def labels(self, partition: str) -> dict[str, list[Any]]:
        """Says what the rows and columns of `activations` stand for."""
        grid = grid_of(self._step(partition))
        return {
            "contexts": grid.contexts,
            "families": grid.families,
            "queries": grid.queries,
            "query_folds": grid.folds,
        }

    def activations(self, partition: str, part: str, layer: int) -> np.ndarray:
        """Returns a part, or "target": (contexts or 1, queries or 1, hidden), in file order, NaN at missing cells."""
        step = self._step(partition)
        grid, genre = grid_of(step), step.node.genre
        if part in grid.left_out:
            raise InputError(f"`{part}` is left out: {grid.left_out[part]}")
        packs = {
            str(name): features_node(ancestor, name, genre)
            for ancestor in step.round.ancestry
            if ancestor.summary == step.round.summary
            for name in ancestor.parts
        }
        _one_of("part", part, [*packs, TARGET])
        if part != TARGET:
            _one_of("layer", layer, range(grid.model.layers))
            values = load_pack(step.store, step.load(packs[part]).files["index"])[part].layer(step.store, layer)
            return Activations.of(values, _origin(step, part, layer))
        _one_of("layer", layer, range(grid.model.layers - 1 if step.study.lacks_last_layer else grid.model.layers))
        index = step.load(targets_node(step.round, genre)).files["index"]
        return Activations.of(TargetPack.load(step.store, index).layer(step.store, layer), _origin(step, part, layer))

    def fitted_map(self, partition: str, arm: str, layer: int | None = None, direct: bool = False) -> FittedMap:
        """Fits an arm on all the cells that train it, by default at the headline layer and with no direct path."""
        from ctxq_assets.tasks.one_layer import OneLayer

        step = self._step(partition)
        step.load(step.node)
        order = fit_order(step)
        layer = order.headline if layer is None else layer
        _one_of("arm", arm, order.arms)
        _one_of("layer", layer, order.layers)
        fitted = OneLayer(step.store, order, layer).fitted_map(arm, direct)
        return replace(fitted, origins={part: _origin(step, part, layer) for part in fitted.bases})

    def direction(self, partition: str, trait: str) -> Direction:
        """Returns the direction that a trait derives from contrasting contexts, at every layer."""
        step = self._step(partition)
        _one_of("derived trait", trait, [name for name, block in step.study.traits.items() if block.contexts])
        return derived_direction(step, trait)

    def predict(
        self, contexts: Given = None, queries: Given = None, arm: str = "stitched", genre: str | None = None
    ) -> pd.DataFrame:
        """Does as `ctxq predict` does. Each of `contexts` and `queries` is a file, or a list of texts or of rows."""
        from ctxq_assets.prediction.table import predict

        return predict(self._last_results(), contexts, queries, arm, genre)

    def _last_results(self) -> LastResults:
        if self._lone_file:
            raise StoreError(f"{self._lone_file} holds only tables. Activations and maps need the study's whole home")
        results = last_results(Project.last_run(CATALOGUE, self.home))
        if results is None:
            raise StoreError(f"the store of {self.home} holds no results of the study that last ran there")
        if results.snapshot.out_of_date:
            warnings.warn(out_of_date_sentence(results), OutOfDateWarning, stacklevel=4)
        return results

    def _step(self, partition: str) -> Step:
        results = self._last_results()
        fits = {node.partition: node for node in results.nodes if node.asset == RidgeFits.name}
        _one_of("partition", partition, fits)
        if failed := results.partitions_with_failed_gates.get(partition):
            raise StoreError(f"{failed} failed: {results.state(failed).reason}")
        return Step(results, fits[partition])

    def _database(self) -> Path:
        if self._lone_file:
            return self._copy_of(self._lone_file)
        results = self._last_results()
        home, store = results.project.home, results.project.store
        if not TABLES.is_behind(results):
            return home.database
        if home.writable and not store.keeps_changes_in_memory:  # reading leaves an older home as it is
            with suppress(Timeout), home.lock(wait=False):
                TABLES.refresh(self._last_results())
                return home.database
            if _holds_replaced_results(results):
                message = "These results are out of date: a run is under way, and they are those of the last."
                warnings.warn(message, OutOfDateWarning, stacklevel=3)
                return home.database
        return self._private_tables(TABLES.stamp(results), partial(write_tables, results))

    def _copy_of(self, file: Path) -> Path:
        """Returns a private copy, which no holder of the file can block, and which has today's columns."""
        stamp = f"{file.stat().st_mtime_ns} {file.stat().st_size}"
        path = self._private_tables(stamp, lambda path: copy_database(file, path, schema(CATALOGUE)))
        with Tables(path) as tables:
            if out_of_date := tables.setting("out of date"):
                warnings.warn(out_of_date, OutOfDateWarning, stacklevel=4)
        return path

    def _private_tables(self, stamp: str, write: Callable[[Path], None]) -> Path:
        """Returns tables that only this object reads. They are written again when the stamp changes."""
        if self._scratch is None or self._scratch[0] != stamp:
            folder = tempfile.TemporaryDirectory(prefix="ctxq-tables-")
            write(Home(Path(folder.name)).database)
            self._scratch = stamp, folder
        return Home(Path(self._scratch[1].name)).database


def _lone_file(path: Path) -> Path | None:
    """Returns the file of tables that a path names, unless it is part of a home."""
    file = path if path.is_file() else Home(path).database
    home = Home(file.parent)
    if file == home.database and home.last_run.exists():
        return None
    return file if file.is_file() else None


def _origin(step: Step, part: str, layer: int) -> Origin:
    model, summary = grid_of(step).model, step.round.summary
    words = "answer mean" if part == TARGET else f"pool={summary.pool} span={summary.span} skip={summary.skip}"
    return Origin(model.name, model.numerics, layer, part, words)


def _holds_replaced_results(results: LastResults) -> bool:
    """Says whether the home's tables hold this study's results that a run has begun to replace."""
    home = results.project.home
    if results.partitions_with_failed_gates or not TABLES.is_of(results):
        return False
    with Tables(home.database) as tables:
        shown = {row.revision for row in tables.rows("SELECT revision FROM partitions WHERE revision NOT NULL")}
    return not shown <= set(results.snapshot.revisions.values())


def _one_of(kind: str, value: object, known: Collection[Any]) -> None:
    if value not in known:
        raise InputError(f"there is no {kind} {value!r}. Choose from: {', '.join(map(str, known))}")
