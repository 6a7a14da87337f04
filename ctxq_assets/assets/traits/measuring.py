"""Work out each trait's value in every cell: from a direction, from scores, or from the answer's text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ctxq_assets.assets.comparison.pair import why_apart
from ctxq_assets.assets.completions import answer_rows, completions_node
from ctxq_assets.assets.fits import fitted_genres
from ctxq_assets.assets.inputs.stored import battery_facts, contexts_of, grid_of, layers_of
from ctxq_assets.assets.target_packs import targets_node
from ctxq_assets.inputs.directions import Direction, read_direction
from ctxq_assets.inputs.problems import collecting
from ctxq_assets.inputs.scores import Scores, read_scores
from ctxq_assets.inputs.sources import local_path
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.traits import LENGTH, Trait
from ctxq_assets.tasks.targets import TargetPack
from ctxq_assets.tasks.trait_values import TraitValues, contrasting_direction, mean_of_present, project
from ctxq_resources.errors import InputError


@dataclass(frozen=True)
class Measured:
    trait: TraitValues
    samples: np.ndarray  # the tested genre's value for each sampled answer: (samples, contexts, queries)
    notes: list[str] = field(default_factory=list)


class Measurer:
    """It reads the traits' files as it is made, and so refuses a bad one before any costly work."""

    def __init__(self, step: Step) -> None:
        self.step, self.grid = step, grid_of(step)
        self.genres = fitted_genres(step.study, step.node.genre)
        self.layer = layers_of(step)[1]
        reasons = {name: _why_not_its_own(step, trait) for name, trait in step.study.traits.items()}
        self.traits = {name: trait for name, trait in step.study.traits.items() if not reasons[name]}
        self.left_out = [f"The trait `{name}` is left out: {reason}." for name, reason in reasons.items() if reason]
        self.directions: dict[str, np.ndarray] = {}
        self.sides: dict[str, tuple[list[int], list[int]]] = {}
        self.scores: dict[str, Scores] = {}
        problems: list[str] = []
        for name, trait in self.traits.items():
            with collecting(problems, f"traits.{name}: "):
                self._read(name, trait)
        if problems:
            raise InputError(problems)

    def all(self) -> dict[str, Measured]:
        measured = {}
        for name, trait in self.traits.items():
            if trait.direction:
                measured[name] = self._projected(self.directions[name], None)
            elif trait.contexts:
                measured[name] = self._contrasted(name)
            elif trait.scores:
                measured[name] = self._scored(name)
            else:
                measured[name] = self._matched(re.compile(str(trait.pattern)))
        return measured | {LENGTH: self._of_answers(_length)}

    def _read(self, name: str, trait: Trait) -> None:
        step, model, base = self.step, self.grid.model, self.step.project.path.parent
        if trait.direction:
            path = local_path(base, trait.direction)
            self.directions[name] = read_direction(path, str(trait.layers), self.layer, model.layers, model.hidden)
        elif trait.contexts:
            self.sides[name] = sides_of(step, trait)
        elif trait.scores:
            contexts = {context.id for context in contexts_of(step)}
            queries = {genre: set(grid_of(step, genre).queries) for genre in step.study.genres}
            self.scores[name] = read_scores(trait.scores, base, contexts, queries, step.round.generation.samples)

    @cached_property
    def _packs(self) -> list[TargetPack]:
        manifests = (self.step.load(targets_node(self.step.round, genre)) for genre in self.genres)
        return [TargetPack.load(self.step.store, manifest.files["index"]) for manifest in manifests]

    def _from_samples(self, by_genre: list[np.ndarray], **direction: Any) -> Measured:
        """A cell with no answer has no value, whatever a file may say."""
        masked = [np.where(pack.valid, samples, np.nan) for pack, samples in zip(self._packs, by_genre)]
        values = np.concatenate([mean_of_present(samples) for samples in masked], 1)
        return Measured(TraitValues(values, **direction), masked[-1])

    def _projected(self, direction: np.ndarray, held_out: np.ndarray | None) -> Measured:
        store = self.step.store
        by_genre = [
            np.stack([project(part.layer(store, self.layer), direction) for part in pack.parts]) for pack in self._packs
        ]
        return self._from_samples(by_genre, direction=direction, held_out_directions=held_out)

    def _contrasted(self, name: str) -> Measured:
        """The direction comes from the training genre. A transfer test holds out none of that genre's queries."""
        targets, sides = self._packs[0].layer(self.step.store, self.layer), self.sides[name]
        direction, held_out = contrasting_direction(targets, *sides), None
        if len(self.genres) == 1:
            folds = np.array(self.grid.folds)
            held_out = np.stack([contrasting_direction(targets[:, folds != fold], *sides) for fold in np.unique(folds)])
        if np.isnan(direction).any() or (held_out is not None and np.isnan(held_out).any()):
            raise InputError(f"traits.{name}: its contexts have too few answers, or the same, to give a direction")
        return self._projected(direction, held_out)

    def _scored(self, name: str) -> Measured:
        scores, grid = self.scores[name], self.grid
        by_genre = [scores.on_grid(genre, grid.contexts, grid_of(self.step, genre).queries) for genre in self.genres]
        measured = self._from_samples(by_genre)
        if scores.unknown:
            measured.notes.append(
                f"{len(scores.unknown):,} rows of the scores of `{name}` name no cell of this study, and are left out. "
                f"The first is {scores.unknown[0].removeprefix(f'{self.step.project.path.parent}/')}."
            )
        missing = np.argwhere(self._packs[-1].valid & np.isnan(measured.samples).all(0))
        if len(missing):
            context, query = missing[0]
            measured.notes.append(
                f"{len(missing):,} cells of {self.genres[-1]} have no score for `{name}`, and are left out of it. The "
                f"first is context `{grid.contexts[context]}` with query `{grid.queries[query]}`."
            )
        return measured

    def _matched(self, pattern: re.Pattern[str]) -> Measured:
        return self._of_answers(lambda answer: float(bool(pattern.search(answer["text"]))))

    def _of_answers(self, measure: Callable[[Mapping[str, Any]], float]) -> Measured:
        by_genre = []
        for genre, answers in zip(self.genres, self._answers):
            values = [np.nan if a["token_ids"] is None or not _length(a) else measure(a) for a in answers]
            shape = len(self.grid.contexts), len(grid_of(self.step, genre).queries), -1
            by_genre.append(np.moveaxis(np.reshape(values, shape), 2, 0))
        return self._from_samples(by_genre)

    @cached_property
    def _answers(self) -> list[list[dict[str, Any]]]:
        """Returns each genre's rows of `completions`, by context, then query, then sample."""
        step, rows = self.step, []
        for genre in self.genres:
            in_genre = Step(step.states, Node(step.node.asset, step.node.round, genre))
            rows.append(answer_rows(in_genre, step.load(completions_node(step.round, genre))))
        return rows


def _why_not_its_own(step: Step, trait: Trait) -> str | None:
    """Says why a compared model cannot have one of the study's traits, if it cannot."""
    if not step.round.model:
        return None
    if trait.scores:
        return "its scores are of the first model's answers"
    if trait.direction and (reason := why_apart(step)):
        return f"its direction is the first model's, and {reason}"
    if trait.contexts:
        against = trait.against or [str(battery_facts(step).default_context)]
        for context in (*trait.contexts, *against):
            if context in grid_of(step).dropped_contexts:
                return f"the chat template leaves out its context `{context}`"
    return None


def sides_of(step: Step, trait: Trait) -> tuple[list[int], list[int]]:
    """Returns the rows of the contexts that a trait contrasts, and of those that it contrasts them against."""
    contexts, default = grid_of(step).contexts, battery_facts(step).default_context
    against = trait.against or ([default] if default else [])
    if not against:
        raise InputError("name the contexts to contrast them with, in `against`")
    for name in (*(trait.contexts or []), *against):
        if name not in contexts:
            raise InputError(f"the study has no context `{name}`, or its chat template leaves it out")
    return [contexts.index(name) for name in trait.contexts or []], [contexts.index(name) for name in against]


def derived_direction(step: Step, name: str) -> Direction:
    """Returns a trait's contrasting direction at every layer, from all queries of the genre that trains."""
    genre, sides = fitted_genres(step.study, step.node.genre)[0], sides_of(step, step.study.traits[name])
    pack = TargetPack.load(step.store, step.load(targets_node(step.round, genre)).files["index"])
    layers = grid_of(step).model.layers
    vectors = np.zeros((layers, grid_of(step).model.hidden), np.float32)
    for layer in range(layers - 1 if step.study.lacks_last_layer else layers):
        vectors[layer] = np.nan_to_num(contrasting_direction(pack.layer(step.store, layer), *sides))
    return Direction(name, vectors)


def _length(answer: Mapping[str, Any]) -> float:
    return 0 if answer["unreached"] else len(answer["token_ids"]) - (answer["answer_start"] or 0)
