"""What the report's section on compared models shows."""

from dataclasses import dataclass
from typing import Any

from ctxq_assets.report.findings.models import difference_in_words
from ctxq_assets.report.reading import Tables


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
