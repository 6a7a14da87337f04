"""The model contrasts: a compared model's round against the same round of the first model."""

from collections.abc import Iterator
from dataclasses import replace

from ctxq_assets.analysis import model_contrasts, model_traits
from ctxq_assets.analysis.contrasts import possible_contrasts
from ctxq_assets.analysis.fitted import Fitted, Rows
from ctxq_assets.analysis.model_contrasts import Pairing, Row
from ctxq_assets.analysis.traits import TraitFit
from ctxq_assets.assets.comparison.pair import counterpart, first_step, same_tokens, why_apart
from ctxq_assets.assets.contrasts import Contrasts, fitted_rounds
from ctxq_assets.assets.fits import RidgeFits, fit_order
from ctxq_assets.assets.inputs.stored import BATTERY, grid_of, queries_node
from ctxq_assets.assets.target_packs import targets_node
from ctxq_assets.assets.traits import Traits, fit_role
from ctxq_assets.assets.traits.measuring import Measurer
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.compare import at_same_depth
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_assets.study.traits import LENGTH
from ctxq_assets.tasks.targets import TargetPack
from ctxq_resources.store.parquet import get_table, put_table
from ctxq_resources.store.revisions import Manifest, Output

Pair = tuple[Step, Step]  # the first model's, then the compared model's


class ModelContrasts(Asset):
    name = "model_contrasts"
    description = "Paired differences from the first model, and how much of that model's map still holds."
    group = "comparison"
    version = 1
    tables = {
        "model_contrasts": columns(
            "model:text round genre kind:text trait:text name:text regime layer compared_layer:int headline:bool "
            "first second value low high verdict:text reason:text"
        ),
        "model_retention": columns("model:text round genre regime arm layer skill own_skill retention low high"),
        "notes": NOTES,
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return [Node(self.name, round_.name, genre) for genre in round_.paired_genres]

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        own = [replace(node, asset=asset.name) for asset in (RidgeFits, Contrasts, Traits)]
        return [*map(counterpart, own), *own]

    def build(self, step: Step, run: Run) -> Output:
        pair = first_step(step), step
        if _footing(pair[0]) != _footing(step):
            note = (
                f"{step.node.round} is not compared with {pair[0].node.round}, since a pin holds one of them at other "
                "settings or inputs than the other."
            )
            return Output({}, {"notes": [note]})
        pairing = Pairing.of(grid_of(pair[0]), grid_of(step), step.study.readout.bootstrap, step.study.seed)
        rounds = [fitted_rounds(one, one.load(replace(one.node, asset=Contrasts.name)).recipe) for one in pair]
        fits = [by_round[one.node.round] for one, by_round in zip(pair, rounds)]
        notes: list[str] = []
        where = {"layer": fits[0].headline, "compared_layer": fits[1].headline, "headline": True}
        differences = list(_by_layer(pair, pairing, rounds))
        differences += [where | row for row in _by_trait(pair, pairing, notes)]
        tables = {"model_contrasts": differences, "model_retention": _retention(pair, fits, notes)}
        return Output({name: put_table(step.store, rows) for name, rows in tables.items() if rows}, {"notes": notes})

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        for table, file in manifest.files.items():
            yield table, get_table(step.store, file).assign(model=step.round.model)
        yield "notes", [{"note": note} for note in manifest.info["notes"]]


def _footing(step: Step) -> tuple[object, ...]:
    """Returns all that two rounds must share for a difference between them to be one of their models."""
    round_, inputs = step.round, (BATTERY, queries_node(step.node.genre))
    readout = step.study.readout.model_dump(include={"rank", "layers", "headline_layer", "family_folds"})
    settings = readout, step.study.genres[step.node.genre].train_on, round_.generation, round_.summary, round_.selection
    return *settings, *(step.load(node).files for node in inputs)


def _made_its_answers(step: Step) -> bool:
    return step.round.generator == step.node.round


def _by_layer(pair: Pair, pairing: Pairing, rounds: list[dict[str, Fitted]]) -> Iterator[Row]:
    """Compares shares, skills and contrasts at each of the first model's layers, and at the same depth of the other."""
    store, genre = pair[0].store, pair[0].node.genre
    first, second = fits = [by_round[one.node.round] for one, by_round in zip(pair, rounds)]
    contrasts = [possible_contrasts(one.node.round, known, one.round.contrasts)[0] for one, known in zip(pair, rounds)]
    packs = [TargetPack.load(store, one.load(targets_node(one.round, genre)).files["index"]) for one in pair]
    for layer in first.layers:
        layers = layer, at_same_depth(layer, first.grid.model.layers, second.grid.model.layers)
        where = {"layer": layer, "compared_layer": layers[1], "headline": layer == first.headline}
        if _made_its_answers(pair[1]):
            samples = [pack.samples(store, own) for pack, own in zip(packs, layers)]
            yield from (where | {"kind": "share"} | row for row in pairing.shares(samples))
        for regime in (regime for regime in first.draws if regime in second.draws):
            in_regime = where | {"regime": regime, "headline": layer == first.headline and regime == first.regime}
            yield from (in_regime | row for row in model_contrasts.skill_rows(pairing, fits, layers, regime))
            yield from (in_regime | row for row in model_contrasts.contrast_rows(pairing, contrasts, layers, regime))


def _by_trait(pair: Pair, pairing: Pairing, notes: list[str]) -> Iterator[Row]:
    """Compares each trait that both models have, and notes those whose values are on different scales."""
    store, measured = pair[0].store, [Measurer(one).all() for one in pair]
    files = [one.load(replace(one.node, asset=Traits.name)).files for one in pair]
    for name in (name for name in measured[0] if name in measured[1]):
        rows = Rows()
        if _made_its_answers(pair[1]):
            samples = [by_name[name].samples for by_name in measured]
            if reason := _why_other_scale(pair[1], name):
                notes.append(f"The means of the trait `{name}` are not compared, since {reason}.")
            else:
                rows += model_traits.mean_rows(pairing, samples)
            rows += [{"kind": "trait_share"} | row for row in pairing.shares([one[..., None] for one in samples])]
        fitted = [own.get(fit_role(one.node.round, name)) for one, own in zip(pair, files)]
        fits = [TraitFit(list(fit_order(one).arms), store.tensors(file)) for one, file in zip(pair, fitted) if file]
        if len(fits) == len(pair):
            rows += model_traits.skill_rows(pairing, fits)
        yield from (row | {"trait": name} for row in rows)


def _why_other_scale(step: Step, trait: str) -> str | None:
    if trait == LENGTH:
        return None if same_tokens(step) else "the models count other tokens"
    return "each model has its own direction for it" if step.study.traits[trait].contexts else None


def _retention(pair: Pair, fits: list[Fitted], notes: list[str]) -> Rows:
    if why_apart(pair[1]):  # the shifts give the note
        return []
    first, second = fits
    if first.grid.contexts != second.grid.contexts or first.regime != second.regime:
        notes.append("How much of the first model's map it retains is left out: the two have other held-out folds.")
        return []
    from ctxq_assets.readout.retention import carried_gains
    from ctxq_assets.tasks.one_layer import OneLayer

    own, other = (OneLayer(one.store, fit_order(one), first.headline) for one in pair)
    arms = {name: arm for name, arm in own.arms.items() if other.arms.get(name) == arm}
    parts = list(dict.fromkeys(part for name in arms for part in own.order.arms[name].parts))
    activations = [(layer.targets, layer.features(parts)) for layer in (own, other)]
    spec = own.order.fit
    gains = carried_gains(activations[0], activations[1], arms, own.layout, first.regime, spec.rank, spec.selection)
    where = {"regime": first.regime, "layer": first.headline}
    return [where | row for row in model_contrasts.retention_rows(second, first.regime, gains)]
