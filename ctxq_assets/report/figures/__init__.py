"""The report's Altair figures, in the order in which it shows them."""

from collections.abc import Callable
from dataclasses import dataclass

import altair as alt

from ctxq_assets.report.figures import checks, gaps, models, penalties, skill, targets, traits
from ctxq_assets.report.figures.style import THEME, Chart, NothingToDraw
from ctxq_assets.report.reading import Tables


@dataclass(frozen=True)
class Figure:
    make: Callable[[Tables], Chart]
    title: str
    caption: str
    compares_models: bool = False  # any other figure is of the study's own model


FIGURES = {
    "headline": Figure(
        skill.headline,
        "Held-out skill at the headline layer",
        "Whiskers are 95% two-way intervals, black ticks are in-sample ceilings, and the grey band holds 95% of the "
        "permuted draws. In every figure, a skill under -0.3 is drawn at -0.3; its tooltip has the true value.",
    ),
    "contrasts": Figure(
        gaps.overall,
        "Paired contrasts at the headline layer",
        "The coloured line is the two-way interval that the verdict rests on. The grey one is the family bootstrap. "
        "In every figure, a gap past ±1 is drawn at ±1.",
    ),
    "families": Figure(
        skill.families, "Skill in each held-out family", "A dot is a family; the tick is the pooled skill."
    ),
    "family_contrasts": Figure(
        gaps.by_family, "Contrasts in each held-out family", "A dot is one family's paired gap."
    ),
    "predicted": Figure(
        skill.predicted,
        "Predicted against actual",
        "Held-out cells of the first genre, on their fold's first target component. A panel shows up to 1,000 cells.",
    ),
    "layers": Figure(
        skill.layers,
        "Skill by layer",
        "The dashed line is the highest arm's 97.5th percentile of each permuted draw's best layer. "
        "The vertical line is the headline layer, fixed before fitting.",
    ),
    "contrast_layers": Figure(
        gaps.by_layer, "Contrasts by layer", "Bands are two-way intervals, not corrected for the sweep."
    ),
    "rounds": Figure(
        skill.rounds,
        "Round against round",
        "The same arm under each round's summary, with two-way intervals.",
    ),
    "dilution": Figure(
        gaps.dilution,
        "One mean over the whole prompt, or two span means",
        "Both read the same forward pass, and both are shown minus the stitched pair. "
        "Families run from short to long contexts.",
    ),
    "regimes": Figure(skill.regimes, "Which axis is held out", "Bars are pooled skill; dots are families."),
    "shares": Figure(
        targets.shares,
        "Whose variance is in the answer activation",
        "In sample, for the whole activation and for the principal components that the read-outs predict. "
        "Bands are 95% intervals.",
    ),
    "context_strength": Figure(
        targets.context_strength,
        "How far each context moves the answers and targets",
        "Against the default context, for the same queries. A target shift of 1 is the typical distance between two "
        "queries' targets. Contexts near the origin are ignored by the model, and add little to the context share.",
    ),
    "trait_cells": Figure(
        traits.heat_map,
        "Each trait, by context and query",
        "Even rows mean that the context sets the trait, and even columns that the query does. A panel shows up to "
        "40 contexts, from both ends of the ranking, and 60 queries.",
    ),
    "trait_contexts": Figure(
        traits.contexts, "Which contexts raise each trait", "Lines are 95% intervals over queries."
    ),
    "trait_predicted": Figure(
        traits.predicted,
        "Each trait, predicted against actual",
        "Held-out cells, read from the prompt before the first answer token. A panel shows up to 600 cells.",
    ),
    "presentations": Figure(
        skill.presentations, "Three ways to show the query without its context", "With two-way intervals."
    ),
    "transfer": Figure(
        skill.transfer,
        "Transfer to a genre that no read-out was trained on",
        "Bars are pooled skill, against the training genre's mean; dots are held-out families.",
    ),
    "ladder": Figure(
        penalties.ladder,
        "Skill at each fixed penalty",
        "An arm that is healthy only at large penalties has its signal, and is let down by the choice of penalty.",
    ),
    "selection_rules": Figure(
        penalties.rules, "Skill under each rule for choosing the penalty", "Bars are pooled; dots are folds."
    ),
    "selection_choices": Figure(penalties.choices, "The penalty that each rule chose", "A circle's area counts folds."),
    "model_shifts": Figure(
        models.shifts,
        "How far a compared model moves each cell",
        "A shift of 1 is the typical distance between two queries' targets. The most shifted contexts and queries "
        f"come first, up to {models.MOST_CONTEXTS} and {models.MOST_QUERIES} of them. In the report, click a cell to "
        "read its answers.",
        compares_models=True,
    ),
    "regeneration": Figure(
        checks.regeneration,
        "Cells generated and captured a second time",
        "A tail is expected on a GPU: rounding can flip one token, and the answer then diverges. The line is at 0.99.",
    ),
    "identity": Figure(
        checks.identity,
        "Stored rows against plain forward passes",
        "Each sampled row's lowest cosine over layers. A row right of the line (0.99) fails its gate.",
    ),
}


def draw(name: str, tables: Tables) -> Chart | None:
    """None if the study has no data for it."""
    try:
        chart = FIGURES[name].make(tables if FIGURES[name].compares_models else tables.own_model)
    except NothingToDraw:
        return None
    # Altair copies a chart, rows and all, at each call, so these are set in place.
    chart.title = alt.Title(FIGURES[name].title, anchor="start", fontSize=16, offset=12)
    chart.config = alt.Config(**THEME)
    return chart
