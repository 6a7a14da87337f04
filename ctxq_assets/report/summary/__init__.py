"""The summary that leads the page and the terminal: the study's size, its answers, and what is in doubt."""

from dataclasses import dataclass

from ctxq_assets.report.reading import Tables
from ctxq_assets.report.summary.answer import Answer
from ctxq_assets.report.summary.attention import about_attention, attention_test
from ctxq_assets.report.summary.doubts import doubts, failures
from ctxq_assets.report.summary.variance import about_the_models, about_the_traits, about_the_variance, whole_shares
from ctxq_assets.report.text_tables import TextTable, contrasts_table, interval_text

# A genre's size is that of the round `parent`, or else of a pinned round that has outlived it.
SIZES = """SELECT genre, count(DISTINCT context_id) AS contexts, count(DISTINCT family) AS families,
                  count(DISTINCT query_id) AS queries, count(*) AS answers, count_if(imported)::INT AS imported
           FROM completions
           JOIN (SELECT context_id, first(family ORDER BY rowid) AS family FROM contexts GROUP BY ALL)
               USING (context_id)
           GROUP BY round, genre QUALIFY row_number() OVER (PARTITION BY genre ORDER BY round != 'parent', round) = 1"""


@dataclass(frozen=True)
class Size:
    genre: str
    contexts: int
    families: int
    queries: int
    answers: int
    imported: int


@dataclass(frozen=True)
class Summary:
    """The answers are those of one genre, which leads. Where there are others, `genres` has a row for each."""

    study: str
    model: str
    layer: int | None
    size: Size | None  # of the leading genre
    failures: list[str]
    answers: list[Answer]  # on the variance, and on attention
    further_answers: list[Answer]  # on compared models and traits
    doubts: list[str]
    genres: TextTable | None
    contrasts: TextTable  # of the leading genre

    def by_heading(self) -> dict[str, list[str]]:
        """Returns it as sentences under headings."""
        sections = {
            "Failed or out of date": self.failures,
            "Findings": [answer.brief for answer in self.answers + self.further_answers],
            "In doubt": self.doubts,
        }
        return {heading: sentences for heading, sentences in sections.items() if sentences}


def summarise(tables: Tables) -> Summary:
    own = tables.own_model
    sizes = {record["genre"]: Size(**record) for record in own.records(SIZES)}
    genre = _leading_genre(own) or next((genre for genre in own.genres if genre in sizes), None)
    answers, further = [], []
    if genre:
        answers = [*about_the_variance(own, genre), about_attention(own, genre)]
        further = [*about_the_models(tables, genre), *about_the_traits(own, genre)]
    return Summary(
        study=tables.setting("study") or "",
        model=tables.model_name(),
        layer=tables.headline_layer(),
        size=sizes.get(genre),
        failures=list(failures(tables)),
        answers=answers,
        further_answers=further,
        doubts=list(doubts(tables, genre)),
        genres=_genres_table(own, sizes) if len(own.genres) > 1 else None,
        contrasts=contrasts_table(own, [genre] if genre else []),
    )


def _leading_genre(tables: Tables) -> str | None:
    """Names the first genre that has results, and trains its own read-outs if any does."""
    rows = tables.rows("SELECT genre FROM skill WHERE headline ORDER BY regime = 'transfer', rowid LIMIT 1")
    return rows[0].genre if rows else None


def _genres_table(tables: Tables, sizes: dict[str, Size]) -> TextTable:
    rows = []
    for genre in tables.genres:
        shares, test = whole_shares(tables, genre), attention_test(tables, genre)
        values = [getattr(shares, name, None) for name in ("context", "query", "interaction")]
        rows.append(
            [
                genre,
                f"{sizes[genre].contexts * sizes[genre].queries:,}" if genre in sizes else "",
                *("" if value is None else f"{value:.0%}" for value in values),
                f"{test.value:+.3f}" if test else "",
                interval_text(test.low, test.high, "+.3f") if test else "",
                test.verdict if test else "no results",
            ]
        )
    return TextTable(
        ["Genre", "Cells", "Context", "Query", "Interaction", "Attention", "95% interval", "Verdict"], rows
    )
