"""What the page's explorer holds: a number for each cell, and the prompts and answers behind them.

A large study does not fit in a page, so cells are ranked. A cell's rank is its best place by any measure.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from ctxq_assets.report.findings.skills import arm_in_words
from ctxq_assets.report.reading import AT_HEADLINE, Tables
from ctxq_assets.study.compare import model_of, plain_name
from ctxq_assets.study.rounds import ROOT, root_of

MOST_CONTEXTS, MOST_QUERIES = 60, 150  # of each genre
MOST_CHARACTERS = 4_000_000  # of answers, over all genres and models
KINDS = ["error", "shift", "model", "trait", "length"]  # of measure, in the order in which they are offered

MEASURED = f"""
    CREATE OR REPLACE TEMP TABLE measured AS
    WITH fullest AS (
        FROM skill WHERE headline
        QUALIFY row_number() OVER (PARTITION BY round, genre
                                   ORDER BY arm != 'arm_full', arm != 'arm_concat_mix', skill DESC, arm) = 1)
    SELECT round, genre, 'error' AS kind, arm AS name, context_id, query_id, ss_res AS value
    FROM cell_skill SEMI JOIN fullest USING (round, genre, regime, layer, arm)
    UNION ALL SELECT round, genre, 'shift', '', context_id, query_id, shift FROM cell_shifts {AT_HEADLINE}
    UNION ALL SELECT model || '.parent', genre, 'model', '', context_id, query_id, total
              FROM model_shifts WHERE headline
    UNION ALL SELECT round, genre, 'trait', trait, context_id, query_id, value
              FROM trait_cells SEMI JOIN trait_shares USING (round, genre, trait) WHERE trait != 'length'
    UNION ALL SELECT round, genre, 'length', '', context_id, query_id, avg(len(token_ids) - coalesce(answer_start, 0))
              FROM completions GROUP BY ALL"""
# The default context's cell goes before all others of its query, since each of them is shown beside it.
RANKED = """
    CREATE OR REPLACE TEMP TABLE ranked AS
    WITH placed AS (
        SELECT genre, context_id, query_id, kind,
               row_number() OVER (PARTITION BY round, genre, kind, name
                                  ORDER BY value DESC, hash(context_id, query_id)) AS place
        FROM measured),
    cells AS (
        SELECT genre, context_id, query_id, coalesce(min(place) FILTER (kind != 'length'), min(place)) AS rank
        FROM placed GROUP BY ALL),
    axes AS (
        SELECT *, context_id IS NOT DISTINCT FROM $default AS is_default,
               min(rank) OVER (PARTITION BY genre, context_id) AS of_context,
               min(rank) OVER (PARTITION BY genre, query_id) AS of_query
        FROM cells)
    SELECT genre, context_id, query_id, if(is_default, of_query - 0.5, rank) AS rank FROM axes
    QUALIFY dense_rank() OVER (PARTITION BY genre ORDER BY NOT is_default, of_context, context_id) <= $contexts
        AND dense_rank() OVER (PARTITION BY genre ORDER BY of_query, query_id) <= $queries"""
ANSWERS = """
    WITH held AS (
        SELECT genre, context_id, query_id FROM completions JOIN ranked USING (genre, context_id, query_id)
        WHERE NOT hidden GROUP BY genre, context_id, query_id, rank
        QUALIFY sum(sum(length(concat(text, reasoning)))) OVER (ORDER BY rank, genre, context_id, query_id) <= ?)
    SELECT round, genre, context_id, query_id, text, reasoning, cut, empty, imported
    FROM completions SEMI JOIN held USING (genre, context_id, query_id) ORDER BY sample"""


class HeldAnswer(NamedTuple):
    """Each field is a place in the explorer's texts."""

    text: int
    reasoning: int
    remark: int


@dataclass(frozen=True)
class Measure:
    kind: str
    label: str
    about: str
    values: list[float | None]  # by context, then query


@dataclass(frozen=True)
class Sheet:
    """One round's answers to one genre. Texts are given by their places, and cells are by context, then query."""

    genre: str
    round: str
    model: str
    hidden: bool
    contexts: list[str]
    families: list[str]
    queries: list[str]
    all_cells: int  # of the study, of which these may be a selection
    templated: bool  # whether the prompts are as the chat template wrote them; 0.1.0 did not keep that
    starts: list[int]  # of each context's prompts
    ends: list[int]  # of each cell's prompt, from the query's turn on
    answers: list[list[HeldAnswer]]  # each cell's samples, or none if it is not held
    measures: list[Measure] = field(default_factory=list)


@dataclass(frozen=True)
class Explorer:
    default_context: str | None
    sheets: list[Sheet]
    texts: list[str]  # each distinct one once


class _Texts(dict[str, int]):
    def place(self, text: str | None) -> int:
        return self.setdefault(text or "", len(self))


def explorer(tables: Tables) -> Explorer:
    default, texts = tables.setting("default context"), _Texts()
    tables.database.execute(MEASURED)
    tables.database.execute(RANKED, {"default": default, "contexts": MOST_CONTEXTS, "queries": MOST_QUERIES})
    answers: dict[tuple[str, ...], list[HeldAnswer]] = defaultdict(list)
    for row in tables.rows(ANSWERS, MOST_CHARACTERS):
        held = HeldAnswer(texts.place(row.text), texts.place(row.reasoning), texts.place(_remark(row)))
        answers[row.round, row.genre, row.context_id, row.query_id].append(held)
    answered = """SELECT round, genre, bool_or(bool_or(hidden)) OVER (PARTITION BY genre) AS hidden,
                         count(DISTINCT (context_id, query_id)) AS cells
                  FROM completions GROUP BY round, genre ORDER BY round != 'parent', min(rowid)"""
    sheets = {(row.round, row.genre): _sheet(tables, row, answers, texts) for row in tables.rows(answered)}
    _add_measures(tables, sheets)
    return Explorer(default, list(sheets.values()), list(texts))


def _remark(answer: Any) -> str:
    if answer.text is None:
        return "Only its activations were imported."
    remarks = {"Imported.": answer.imported, "Cut at the token cap.": answer.cut, "Empty, and left out.": answer.empty}
    return " ".join(remark for remark, holds in remarks.items() if holds)


def _sheet(tables: Tables, answered: Any, answers: dict[tuple[str, ...], list[HeldAnswer]], texts: _Texts) -> Sheet:
    round_, genre = answered.round, answered.genre
    sql = """SELECT context_id, query_id, query FROM completions c SEMI JOIN ranked USING (genre, context_id, query_id)
             WHERE round = ? AND genre = ? ORDER BY c.rowid"""
    cells = tables.rows(sql, round_, genre)
    contexts = list(dict.fromkeys(cell.context_id for cell in cells))
    queries = {cell.query_id: cell.query for cell in cells}
    battery = {row.context_id: row for row in _of_the_round(tables, "FROM contexts WHERE round = ?", round_)}

    starts_sql = "FROM prompt_starts WHERE round = ? AND genre = ?"
    starts = {row.context_id: row.text for row in _of_the_round(tables, starts_sql, round_, genre)}
    ends_sql = "FROM prompt_ends SEMI JOIN ranked USING (genre, context_id, query_id) WHERE round = ? AND genre = ?"
    ends = {(row.context_id, row.query_id): row.text for row in _of_the_round(tables, ends_sql, round_, genre)}
    grid = list(product(contexts, queries))
    templated = all(cell in ends for cell in grid)
    if not templated:
        starts = {context: _as_turns(battery[context]) for context in contexts}
        ends = {(context, query): f"user: {queries[query]}" for context, query in grid}
    return Sheet(
        genre=genre,
        round=plain_name(round_),
        model=tables.model_name(model_of(round_)),
        hidden=answered.hidden,
        contexts=contexts,
        families=[battery[context].family for context in contexts],
        queries=list(queries),
        all_cells=answered.cells,
        templated=templated,
        starts=[texts.place(starts[context]) for context in contexts],
        ends=[texts.place("" if answered.hidden else ends[cell]) for cell in grid],
        answers=[answers.get((round_, genre, *cell), []) for cell in grid],
    )


def _of_the_round(tables: Tables, sql: str, round_: str, *parameters: str) -> list[Any]:
    """Returns a round's rows of inputs. Unless it is pinned, they stand under a round that it descends from."""
    for name in (round_, root_of(round_), ROOT):
        if rows := tables.rows(sql, name, *parameters):
            return rows
    return []


def _as_turns(context: Any) -> str:
    turns = [{"role": "system", "content": context.system}] if context.system else []
    return "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns + json.loads(context.messages))


def _add_measures(tables: Tables, sheets: dict[tuple[str, str], Sheet]) -> None:
    """Gives each measure to the sheet of the answers that it was taken from."""
    sql = """SELECT round, genre, kind, name, list((context_id, query_id, value)) AS cells
             FROM measured SEMI JOIN ranked USING (genre, context_id, query_id) WHERE isfinite(value)
             GROUP BY round, genre, kind, name ORDER BY list_position(?, kind), list_position(?, round), name"""
    read = """SELECT p.round, p.genre, pinned_by, pinned, split_part(input_partition, '/', 1) AS answered_in
              FROM partitions p JOIN lineage USING (asset, "partition")
              WHERE asset = 'fits' AND input_asset = 'target_packs' AND ends_with(input_partition, '/' || genre)"""
    owners = {}
    for row in tables.rows(read):
        frozen = row.pinned and (row.pinned_by, row.genre) in sheets
        owners[row.round, row.genre] = row.pinned_by if frozen else row.answered_in
    for row in tables.rows(sql, KINDS, tables.rounds):
        owner = row.round if (row.round, row.genre) in sheets else owners.get((row.round, row.genre), "")
        sheet, (label, about) = sheets.get((owner, row.genre)), _in_words(tables, row)
        # A pinned round measures its ancestor's answers again.
        if sheet and all(measure.label != label for measure in sheet.measures):
            found = {(context, query): float(f"{value:.6g}") for context, query, value in row.cells}
            values = [found.get(cell) for cell in product(sheet.contexts, sheet.queries)]
            sheet.measures.append(Measure(row.kind, label, about, values))


def _in_words(tables: Tables, row: Any) -> tuple[str, str]:
    """Returns a measure's label, and a sentence on what it is."""
    unit = "1 is the typical distance between two queries' answer activations."
    match row.kind:
        case "error":
            arm = f"{arm_in_words(row.name)} ({tables.round_name(row.round)})"
            return f"Error: {arm}", "The error is the squared distance from the held-out prediction to the target."
        case "shift":
            return "Shift from the default context", f"A shift is the distance from the default context's cell. {unit}"
        case "model":
            return f"Shift from {tables.model_name()}", f"A shift is the distance from the first model's cell. {unit}"
        case "trait":
            return f"Trait: {row.name}", "A trait is a number for each answer that the study defines."
        case _:
            return "Length of the answer", "The length is in tokens."
