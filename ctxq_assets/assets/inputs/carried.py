"""Give the columns that a battery's sources carry their place in the `contexts` table."""

from collections.abc import Collection, Sequence

from ctxq_assets.assets.inputs.stored import StoredContext
from ctxq_assets.lineage.rows import KEY_COLUMNS
from ctxq_assets.report.escaping import printable


def carried_columns(battery: Sequence[StoredContext], own_columns: Collection[str]) -> list[dict[str, str | None]]:
    """Returns each context's value in every carried column. A name that means something else gains `file_`."""
    taken = {*own_columns, *KEY_COLUMNS, "rowid", ""}
    names = {}
    for column in dict.fromkeys(column for context in battery for column in context.carried):
        name = printable(column)
        while name in taken:
            name = f"file_{name}"
        taken.add(name)
        names[column] = name
    return [{name: context.carried.get(column) for column, name in names.items()} for context in battery]
