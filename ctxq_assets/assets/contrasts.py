"""The contrasts: a round's skills with their intervals and p-values, its paired gaps, and the diagnostics."""

from dataclasses import asdict

import numpy as np

from ctxq_assets.analysis.contrasts import contrast_tables, decomposability_table, possible_contrasts
from ctxq_assets.analysis.diagnostics import diagnostic_tables
from ctxq_assets.analysis.fitted import Fitted
from ctxq_assets.analysis.skill import skill_tables
from ctxq_assets.analysis.targets import target_tables
from ctxq_assets.assets.fits import RidgeFits, fits_node, made_its_targets
from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.assets.nulls import nulls_node
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round, Term
from ctxq_assets.study.schema import Study
from ctxq_assets.study.specs import Spec
from ctxq_resources.gates import Gate, require
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Manifest, Output, Recipe

INTERVALS = "low high error registered_low registered_high crossed_low crossed_high"
AGAINST_THE_NULL = "p_value p_sweep null_low null_high"
ABOUT_THE_TARGETS = ("variance_shares", "target_shifts")  # the same for all rounds that share their targets
REPRODUCED = ["value", "low", "high", "registered_low", "registered_high"]
TOLERANCE = 1e-12


class ContrastSpec(Spec):
    contrasts: list[tuple[str, list[Term]]]
    bootstrap: int
    seed: int
    half_width: float = 0.05


class Contrasts(Asset):
    name = "contrasts"
    description = "Skills, intervals, paired gaps and verdicts."
    group = "readout"
    version = 2
    gates = {"reproduce": "The parent's stored cells give its stored gaps and intervals."}
    tables = {
        "skill": columns(
            f"round genre regime arm layer headline:bool skill ambient_skill {INTERVALS} {AGAINST_THE_NULL} "
            "ceiling above_ceiling:bool deciding_family:text skill_without"
        ),
        "unseen_query_skill": columns(f"round genre arm layer headline:bool skill low high error {AGAINST_THE_NULL}"),
        "family_skill": columns("round genre regime arm layer family skill"),
        "contrasts": columns(
            f"round genre name:text layer headline:bool formula:text value {INTERVALS} verdict:text reason:text "
            "registered_verdict:text fraction_closed limited_by:text half_width families_needed:int "
            "queries_needed:int deciding_family:text value_without"
        ),
        "unseen_query_contrasts": columns(
            "round genre name:text layer headline:bool formula:text value low high error verdict:text reason:text "
            "half_width queries_needed:int"
        ),
        "family_contrasts": columns("round genre name:text layer family value"),
        "decomposability": columns(
            "round genre layer presentation:text defined:bool value low high denominator se_denominator guard "
            "reason:text"
        ),
        "null_bands": columns("round genre regime arm percentile skill"),
        "variance_shares": columns(
            "round genre layer space:text context query interaction noise context_low context_high query_low "
            "query_high interaction_low interaction_high noise_low noise_high noise_ceiling deciding_family:text "
            "context_without query_without interaction_without"
        ),
        "penalties": columns(
            "round genre regime arm layer selection:text family query_fold:int penalty first_weight "
            "second_weight skill family_fold:int"
        ),
        "ladder": columns("round genre regime arm layer penalty skill"),
        "selection_rules": columns("round genre arm layer selection:text skill"),
        "selection_folds": columns(
            "round genre arm layer selection:text family query_fold:int penalty skill family_fold:int"
        ),
        "target_shifts": columns("round genre layer context_id family shift"),
        "notes": NOTES,
    }

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        compared = (term.round for terms in round_.contrasts.values() for term in terms)
        inputs = [prompts_node(node.genre, node.round)]
        for name in dict.fromkeys([node.round, *compared]):
            inputs += [fits_node(name, node.genre), nulls_node(name, node.genre)]
        if round_.parent:
            inputs.append(Node(self.name, round_.parent.name, node.genre))  # `reproduce` compares with it
        return inputs

    def settings(self, node: Node, study: Study, round_: Round) -> ContrastSpec:
        return ContrastSpec(
            contrasts=list(round_.contrasts.items()),
            bootstrap=study.readout.bootstrap,
            seed=study.seed,
            half_width=study.readout.half_width,
        )

    def build(self, step: Step, run: Run) -> Output:
        recipe = step.state.recipe
        assert recipe is not None
        rounds = fitted_rounds(step, recipe)
        own = rounds[step.node.round]
        contrasts, notes = possible_contrasts(step.node.round, rounds, step.round.contrasts)
        tables = skill_tables(own) | contrast_tables(contrasts, step.study.readout.half_width)
        tables |= {"decomposability": decomposability_table(own)} | diagnostic_tables(own) | target_tables(own)
        files = {name: put_table(step.store, rows) for name, rows in tables.items() if rows}
        return Output(files, {"left_out": notes}, [self._reproduce(step)])

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        for table, file in manifest.files.items():
            if made_its_targets(step) or table not in ABOUT_THE_TARGETS:
                yield table, get_table(step.store, file)
        yield "notes", [{"note": note} for note in manifest.info["left_out"]]

    def _reproduce(self, step: Step) -> Gate:
        """The parent's stored cells must give its stored gaps and intervals."""
        parent = step.round.parent
        stored = step.load(Node(self.name, parent.name, step.node.genre)) if parent else None
        if not (parent and stored and "contrasts" in stored.files):
            return Gate("reproduce", "skipped", "there is no parent with contrasts")
        rounds, declared = fitted_rounds(step, stored.recipe), dict(ContrastSpec(**stored.recipe.settings).contrasts)
        fits = rounds[parent.name]
        again = {
            contrast.name: asdict(fits.estimate(*contrast.cells(fits.headline, fits.regime)))
            for contrast in possible_contrasts(parent.name, rounds, declared)[0]
        }
        rows = get_table(step.store, stored.files["contrasts"]).to_dict("records")
        before = {row["name"]: row for row in rows if row["layer"] == fits.headline}
        # An interval that cannot be had, as the family bootstrap of two families, is NaN on both sides.
        error = max(
            abs(np.nan_to_num(again[name][column]) - np.nan_to_num(before[name][column]))
            for name in again
            for column in REPRODUCED
        )
        faults = []
        if not error <= TOLERANCE:
            faults.append(f"`{parent.name}`'s cells give gaps that are {error:.1e} from its stored ones")
        passed = f"`{parent.name}`'s {len(again)} gaps and their intervals come back within {error:.0e}"
        return require("reproduce", faults, passed)


def fitted_rounds(step: Step, recipe: Recipe) -> dict[str, Fitted]:
    """Returns the fits and nulls that a recipe of the contrasts names, by round."""
    spec = ContrastSpec(**recipe.settings)
    read = {Node.named(name): step.project.revisions.manifest(revision) for name, revision in recipe.inputs.items()}
    return {
        node.round: Fitted(
            step.store, grid_of(step), fits, read[nulls_node(node.round, node.genre)], spec.bootstrap, spec.seed
        )
        for node, fits in read.items()
        if node.asset == RidgeFits.name
    }
