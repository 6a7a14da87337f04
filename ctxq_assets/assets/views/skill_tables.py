"""skill.duckdb: the rows that each asset gives for the study's last results."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ctxq_assets.assets.views import provenance
from ctxq_assets.assets.views.view import View
from ctxq_assets.lineage.home import Home
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Catalogue
from ctxq_assets.lineage.rows import Batches, Columns, TableRows
from ctxq_assets.lineage.states import LastResults
from ctxq_assets.lineage.step import Step
from ctxq_resources.store.database import replace_database, twin


class SkillTables(View):
    name = "skill_tables"
    description = "skill.duckdb, from every partition of the last results."
    version = 3

    def files(self, home: Home) -> list[Path]:
        return [home.database, twin(home.database)]

    def write(self, results: LastResults) -> None:
        write_tables(results, results.project.home.database)


def schema(catalogue: Catalogue) -> dict[str, Columns]:
    """Returns every table's columns."""
    return {name: columns for asset in catalogue.assets for name, columns in asset.tables.items()} | provenance.TABLES


def write_tables(results: LastResults, path: Path) -> None:
    from ctxq_assets.assets.views.arrow_rows import as_arrow, gathered  # a run with nothing to do needs no pandas

    tables = schema(results.project.catalogue)
    batches = ((table, as_arrow(rows, labels, tables[table])) for table, rows, labels in _labelled(results, tables))
    # `contexts` also has the columns that the user's file carries.
    replace_database(path, tables, gathered(batches), open_tables=["contexts"])


def _labelled(results: LastResults, tables: Mapping[str, Columns]) -> Iterator[tuple[str, TableRows, dict[str, str]]]:
    """Yields each batch of rows with its table, and with the round and genre that all of its rows have."""
    for table, rows in provenance.rows(results):
        yield table, rows, {}
    listed = set[tuple[str, str]]()
    for node, batches in _shown(results):
        for table, rows in batches:
            if "genre" not in tables[table]:  # every genre of a round has the same rows
                if (table, node.round) in listed:
                    continue
                listed.add((table, node.round))
            labels = {"round": node.round, "genre": node.genre}
            yield table, rows, {column: label for column, label in labels.items() if column in tables[table]}


def _shown(results: LastResults) -> Iterator[tuple[Node, Batches]]:
    """Yields what is current, and then, under each pinned round's name, its frozen inputs that no longer are."""
    distrusted = results.partitions_with_failed_gates
    current = {node: manifest for node, manifest in results.current.items() if node.partition not in distrusted}
    for node, manifest in current.items():
        step = Step(results, node)
        yield node, step.asset.rows(step, manifest)
    for holder, setup in results.setups.items():
        if setup.pinned_by != holder:
            continue
        genres = {node.genre for node in current if node.round == holder}
        for frozen in map(Node.named, setup.frozen):
            revision = results.seen_from(holder, frozen).manifest
            if frozen.genre in genres and revision and revision != current.get(frozen):
                step = Step(results, Node(frozen.asset, holder, frozen.genre))
                yield step.node, step.asset.pinned_rows(step, revision)
