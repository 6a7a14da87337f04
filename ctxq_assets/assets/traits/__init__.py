"""The traits: one number a cell, whose variance it is, and how well the prompt's activations foretell it."""

from collections import defaultdict
from typing import Any

import numpy as np

from ctxq_assets.analysis import traits as analysis
from ctxq_assets.analysis.fitted import Rows
from ctxq_assets.assets.completions import completions_node
from ctxq_assets.assets.fits import fit_inputs, fit_spec, fitted_genres
from ctxq_assets.assets.inputs.stored import grid_of, prompts_node, queries_node
from ctxq_assets.assets.nulls import null_spec
from ctxq_assets.assets.prompts import Prompts
from ctxq_assets.assets.traits.fitting import TraitFitter
from ctxq_assets.assets.traits.measuring import Measured, Measurer
from ctxq_assets.inputs.sources import local_path
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.fingerprints import Fingerprints
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats import Resampler
from ctxq_assets.stats.shares import SHARES
from ctxq_assets.study.rounds import Round, Term
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import FitSpec, NullSpec, Spec
from ctxq_assets.study.traits import LENGTH, Trait
from ctxq_assets.tasks.trait_values import TraitValues, mean_of_present
from ctxq_resources.errors import InputError
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Manifest, Output

KEY = "round genre trait:text layer"
FIT_ROLE = "fit of {} for"
ABOUT_THE_VALUES = ("trait_shares", "trait_contexts")  # the same for all rounds that share their answers


class TraitSpec(Spec):
    traits: list[tuple[str, Trait]]
    fits: dict[str, FitSpec]  # of the round, and of the ancestors that its contrasts compare it with
    nulls: NullSpec
    contrasts: list[tuple[str, list[Term]]]
    bootstrap: int
    seed: int


class Traits(Asset):
    name = "traits"
    description = "Each trait's value by cell, its shares, and how well each arm and the text foretell it."
    group = "readout"
    version = 1
    tables = {
        "trait_cells": columns(f"{KEY} context_id family query_id value arm predicted actual"),
        "trait_shares": columns(" ".join([KEY, *(f"{name} {name}_low {name}_high" for name in SHARES)])),
        "trait_contexts": columns(f"{KEY} context_id family mean low high rise rise_low rise_high"),
        "trait_skill": columns(f"{KEY} regime arm headline:bool skill low high p_value random_skill"),
        "trait_contrasts": columns(f"{KEY} regime name:text headline:bool value low high verdict:text reason:text"),
        "notes": NOTES,
    }

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        read = [source for compared in _compared(round_) for source in fit_inputs(study, compared, node.genre)]
        for genre in fitted_genres(study, node.genre):
            read += [queries_node(genre), completions_node(round_, genre)]
        if any(trait.scores for trait in study.traits.values()):
            # A score's genre may have to be told from its query's id.
            read += [prompts_node(genre, node.round) for genre in study.genres]
        return list(dict.fromkeys(read))

    def settings(self, node: Node, study: Study, round_: Round) -> TraitSpec:
        fits = {one.name: fit_spec(study, one, node.genre).at_the_headline for one in _compared(round_)}
        return TraitSpec(
            traits=list(study.traits.items()),
            fits=fits,
            nulls=null_spec(study),
            contrasts=list(round_.contrasts.items()),
            bootstrap=study.readout.bootstrap,
            seed=study.seed,
        )

    def sources(self, node: Node, project: Project) -> dict[str, str]:
        traits, fingerprints = project.study.traits.values(), Fingerprints(project.home.folder)
        files = [trait.scores.file if trait.scores else trait.direction for trait in traits]
        return {file: fingerprints.of_file(local_path(project.path.parent, file)) for file in files if file}

    def check(self, step: Step) -> None:
        inputs = self.inputs(step.node, step.study, step.round)
        if step.study.traits and all(step.find(source) for source in inputs if source.asset == Prompts.name):
            Measurer(step)

    def build(self, step: Step, run: Run) -> Output:
        measurer, store = Measurer(step), step.store
        if step.state.recipe and self.sources(step.node, step.project) != step.state.recipe.sources:
            raise InputError("one of the traits' files changed while it was being read. Run again")
        fitters = {one.name: TraitFitter(step, one) for one in _compared(step.round)}
        files: dict[str, str] = {}
        tables: dict[str, Rows] = defaultdict(list)
        notes = list(measurer.left_out)
        for name, measured in measurer.all().items():
            files[values_role(name)] = measured.trait.put(store)
            notes += measured.notes
            found, fit_files = _trait_tables(step, fitters, measured, files[values_role(name)])
            files |= {f"{role} {name}": file for role, file in fit_files.items()}
            if not found["trait_skill"] and name != LENGTH:
                notes.append(
                    f"The trait `{name}` has too few values in {step.node.genre}, or all alike, to be read out."
                )
            for table, rows in found.items():
                tables[table] += [row | {"trait": name, "layer": measurer.layer} for row in rows]
        files |= {table: put_table(store, rows) for table, rows in tables.items() if rows}
        return Output(files, {"traits": ", ".join([*measurer.traits, LENGTH]), "notes": notes})

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        made_its_answers = step.node.round in (step.round.generator, step.setup.pinned_by)
        for table in self.tables:
            if table in manifest.files and (made_its_answers or table not in ABOUT_THE_VALUES):
                yield table, get_table(step.store, manifest.files[table])
        yield "notes", [{"note": note} for note in manifest.info["notes"]]


def values_role(trait: str) -> str:
    """Names the file of a trait's values in a manifest."""
    return f"values {trait}"


def fit_role(round_: str, trait: str) -> str:
    """Names the file of a round's read-outs of a trait in a manifest."""
    return f"{FIT_ROLE.format(round_)} {trait}"


def stored_traits(step: Step) -> dict[str, TraitValues]:
    """Returns the values of each trait of the step's round and genre."""
    files = step.load(Node(Traits.name, step.node.round, step.node.genre)).files
    measured = [name for name in (*step.study.traits, LENGTH) if values_role(name) in files]
    return {name: TraitValues.get(step.store, files[values_role(name)]) for name in measured}


def _compared(round_: Round) -> list[Round]:
    """Lists a round, and the ancestors that its contrasts name.

    Their read-outs come from their packs and not from their own partitions, which a pin would have frozen with the
    traits of its day. Shards spare the work where it has been done.
    """
    named = {term.round for terms in round_.contrasts.values() for term in terms}
    return [ancestor for ancestor in round_.ancestry if ancestor.name in named or ancestor is round_]


def _trait_tables(
    step: Step, fitters: dict[str, TraitFitter], measured: Measured, values_file: str
) -> tuple[dict[str, Rows], dict[str, str]]:
    """Returns one trait's rows by table, and the files of its fits by role."""
    study, grid, store, own = step.study, grid_of(step), step.store, fitters[step.node.round]
    values, resampler = (
        mean_of_present(measured.samples),
        Resampler(grid.families, grid.groups, study.readout.bootstrap, study.seed),
    )
    cells = np.argwhere(~np.isnan(values)).tolist()
    cell_rows: list[dict[str, Any]] = [
        {"context_id": grid.contexts[c], "family": grid.families[c], "query_id": grid.queries[q], "value": values[c, q]}
        for c, q in cells
    ]
    tables: dict[str, Rows] = defaultdict(list, trait_cells=cell_rows)
    tables["trait_contexts"] = analysis.context_rows(values, grid, own.order.surface.default_context, resampler)
    if not cells or np.nanmin(values) == np.nanmax(values):
        return tables, {}
    tables["trait_shares"] = [analysis.share_row(measured.samples, grid)]

    files = {name: fitter.activations(values_file, null_spec(study)) for name, fitter in fitters.items()}
    fits = {name: analysis.TraitFit(list(fitters[name].order.arms), store.tensors(files[name])) for name in fitters}
    fit, leading = fits[step.node.round], analysis.leading_arm(own.order.arms)
    files = {FIT_ROLE.format(name): file for name, file in files.items()}
    if not fit.regimes:
        return tables, files
    files |= {"text for": own.text(values_file), "random directions for": own.random_directions(study.seed)}
    text, random = store.tensors(files["text for"]), store.tensors(files["random directions for"])
    tables["trait_skill"] = list(analysis.skill_rows(fit, text, random, resampler))
    contrasts = analysis.contrast_rows(fits, step.node.round, step.round.contrasts, leading, text, resampler)
    tables["trait_contrasts"] = list(contrasts)
    predicted, actual = fit.of(fit.regimes[0], "predicted", leading), fit.of(fit.regimes[0], "actual")
    for row, (context, query) in zip(cell_rows, cells):
        row |= {"arm": leading, "predicted": predicted[context, query], "actual": actual[context, query]}
    return tables, files
