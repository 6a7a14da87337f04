"""The report's figures, in the order in which it shows them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ctxq_assets.report.figures import checks, gaps, models, penalties, skill, targets, traits
from ctxq_assets.report.figures.drawing import Drawing
from ctxq_assets.report.figures.rows import NothingToDraw
from ctxq_assets.report.reading import Tables


@dataclass(frozen=True)
class Figure:
    """A figure, and what the page says around it. The drawing has its own title and key."""

    make: Callable[[Tables], Drawing]
    section: Literal["main", "models", "traits", "diagnostics"]
    heading: str
    caption: str


FIGURES = {
    "headline": Figure(
        skill.headline,
        "main",
        "What can be read from each part of the prompt?",
        "An arm's ceiling is the most that its parts could tell, even of the cells that it was trained on. The grey "
        "band is the null: what the arm scores once the targets are shuffled. A bar inside it has read nothing.",
    ),
    "contrasts": Figure(
        gaps.overall,
        "main",
        "Does attention add anything?",
        "A contrast is one arm's skill minus another's, on the same cells. Its verdict is positive or negative if "
        "the interval lies on one side of zero, and inconclusive if not. It is withheld if the read-outs that it "
        "compares do not work. The test of attention reads the query's tokens twice, at the same positions: once as "
        "they are, and once with their attention to the context masked.",
    ),
    "shares": Figure(
        targets.shares,
        "main",
        "Whose variance is it?",
        "The shares need no read-out, and hold for these contexts and queries. They are given for the whole "
        "activation, and for the principal components that the read-outs predict.",
    ),
    "layers": Figure(
        skill.layers,
        "main",
        "Is the headline layer typical?",
        "The dashed line allows for choosing the best layer afterwards. It is the 97.5th percentile of each "
        "shuffle's best layer, for the arm in which that is highest.",
    ),
    "model_shifts": Figure(
        models.shifts,
        "models",
        "Where does a compared model differ?",
        "Click a cell to read each model's answer in the explorer.",
    ),
    "trait_cells": Figure(
        traits.heat_map,
        "traits",
        "Does the context or the query set the trait?",
        "Even rows mean that the context sets it, and even columns that the query does. Click a cell to read it.",
    ),
    "trait_contexts": Figure(
        traits.contexts,
        "traits",
        "Which contexts raise it?",
        f"Of more than {traits.MOST_CONTEXTS} contexts, those at both ends of the ranking are shown.",
    ),
    "trait_predicted": Figure(
        traits.predicted,
        "traits",
        "Is it known before the answer?",
        "The read-out sees only the prompt, before the first answer token.",
    ),
    "context_strength": Figure(
        targets.context_strength,
        "diagnostics",
        "Does the model heed the contexts?",
        "If most contexts change few answers, a small context share says little about the model. Of more than "
        f"{targets.MOST_CONTEXTS} contexts, those at both ends of the ranking are shown.",
    ),
    "families": Figure(
        skill.families,
        "diagnostics",
        "Is a skill carried by one family?",
        "Each family is scored by read-outs that were trained without it. Point at a dot for its name.",
    ),
    "family_contrasts": Figure(
        gaps.by_family,
        "diagnostics",
        "Is a contrast carried by one family?",
        "Point at a ring for its family's name.",
    ),
    "contrast_layers": Figure(
        gaps.by_layer,
        "diagnostics",
        "Does a contrast hold at other layers?",
        "The intervals do not allow for choosing a layer afterwards.",
    ),
    "rounds": Figure(
        skill.rounds,
        "diagnostics",
        "Does it matter how the prompt is summarised?",
        "These are the arms that more than one round has.",
    ),
    "dilution": Figure(
        gaps.dilution,
        "diagnostics",
        "Do long contexts drown the query?",
        "Both arms read the same forward pass: one as a mean over all its tokens, and the other as the context's mean "
        f"beside the query's. The {gaps.MOST_FAMILIES} longest families are shown, at most.",
    ),
    "regimes": Figure(
        skill.regimes,
        "diagnostics",
        "Is it new families or new queries that are hard?",
        "A regime says what a test cell has that no training cell had: its family, its query, or both.",
    ),
    "presentations": Figure(
        skill.presentations,
        "diagnostics",
        "Does it matter how the query is shown alone?",
        "A presentation hides the context: by an empty system prompt, by none, or by masking attention to it.",
    ),
    "transfer": Figure(
        skill.transfer,
        "diagnostics",
        "Does it hold on another kind of query?",
        "The read-outs were trained on another genre, and skill is measured against that genre's mean.",
    ),
    "predicted": Figure(
        skill.predicted,
        "diagnostics",
        "Is an arm biased, or only noisy?",
        "Each cell is placed on the first principal component of its own training set. Click one to read it.",
    ),
    "ladder": Figure(
        penalties.ladder,
        "diagnostics",
        "Did an arm collapse because of its penalty?",
        "The penalty shrinks a read-out's weights. An arm that is healthy only at large penalties has its signal, and "
        "is let down by the choice of penalty.",
    ),
    "selection_rules": Figure(
        penalties.rules,
        "diagnostics",
        "Does the rule for choosing the penalty matter?",
        "A fold is one split of the cells into training and test. Each rule chooses a penalty from a fold's training "
        "cells, by leaving out one cell, one query, or (nested) whole families and queries.",
    ),
    "selection_choices": Figure(
        penalties.choices,
        "diagnostics",
        "Which penalties were chosen?",
        "A rule that always chooses the smallest or the largest has found no good one.",
    ),
    "identity": Figure(
        checks.identity,
        "diagnostics",
        "Can the activations be trusted?",
        "A sample of the stored activations is computed again in the plainest way. A row right of the line fails "
        "its gate.",
    ),
    "regeneration": Figure(
        checks.regeneration,
        "diagnostics",
        "Does a second run give the same targets?",
        "A tail is expected on a GPU: rounding can flip one token, and the answer then diverges.",
    ),
}


def draw(name: str, tables: Tables) -> Drawing | None:
    """Returns a figure's drawing, or None if the study has no results that go into it."""
    try:
        return FIGURES[name].make(tables)
    except NothingToDraw:
        return None
