"""What the report's section on compared models shows."""

from dataclasses import dataclass
from typing import Any

from ctxq_assets.report.findings.models import difference_in_words
from ctxq_assets.report.reading import Tables
from ctxq_assets.study.compare import round_of
from ctxq_assets.study.rounds import ROOT

LONGEST_TEXT = 600  # characters; the page holds every cell's answers


@dataclass(frozen=True)
class ComparedModel:
    name: str
    description: str | None
    differences: list[tuple[str, Any]]  # each row of `model_contrasts`, after what it compares
    contexts: list[Any]
    retention: list[Any]


def compared_models(tables: Tables) -> list[ComparedModel]:
    models = []
    for name in tables.models:
        sql = "FROM model_contrasts WHERE model = ? AND headline AND kind != 'trait_context' ORDER BY genre, rowid"
        models.append(
            ComparedModel(
                name=name,
                description=tables.setting(f"compared model {name}"),
                differences=[(difference_in_words(row), row) for row in tables.rows(sql, name)],
                contexts=tables.rows(
                    "FROM model_context_shifts WHERE model = ? AND headline ORDER BY genre, rank", name
                ),
                retention=tables.rows("FROM model_retention WHERE model = ? ORDER BY genre, rowid", name),
            )
        )
    return models


def answers_by_cell(tables: Tables) -> dict[str, Any]:
    """Returns what the page's script needs to show every model's answer in any cell. Hidden text is left out.

    A genre's answers are by model, then context, then query. Those of a cell with several are its first sample's.
    """
    if not tables.models:
        return {}
    contexts = tables.rows("SELECT context_id, system, messages FROM contexts WHERE round = ? ORDER BY rowid", ROOT)
    genres = []
    for genre in tables.own_model.genres:
        sql = "SELECT query_id, query FROM queries WHERE round = ? AND genre = ? ORDER BY rowid"
        queries = tables.rows(sql, ROOT, genre)
        rows = [_first_samples(tables, round_of(model, ROOT), genre) for model in ("", *tables.models)]
        if not rows[0] or any(row.hidden for by_cell in rows for row in by_cell.values()):
            continue
        answers = [
            [[_shown(by_cell.get((context.context_id, query.query_id))) for query in queries] for context in contexts]
            for by_cell in rows
        ]
        listed = [{"id": query.query_id, "text": _shortened(query.query)} for query in queries]
        genres.append({"id": genre, "queries": listed, "answers": answers})
    return {
        "models": [tables.setting("model"), *tables.models],
        "contexts": [{"id": context.context_id, "text": _context_in_words(context)} for context in contexts],
        "genres": genres,
    }


def _first_samples(tables: Tables, round_: str, genre: str) -> dict[tuple[str, str], Any]:
    sql = "SELECT context_id, query_id, text, cut, hidden FROM completions WHERE round = ? AND genre = ? AND sample = 0"
    return {(row.context_id, row.query_id): row for row in tables.rows(sql, round_, genre)}


def _shown(answer: Any) -> str:
    if answer is None or answer.text is None:
        return "(none)"
    return _shortened(answer.text or "(empty)") + (" [cut]" if answer.cut else "")


def _context_in_words(context: Any) -> str:
    turns = "" if context.messages == "[]" else f"\nEarlier turns: {context.messages}"
    return _shortened((context.system or "(no system prompt)") + turns)


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
