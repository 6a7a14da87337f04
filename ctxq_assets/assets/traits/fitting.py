"""Fit a round's read-outs of each trait. Each is a shard of its own, so adding a trait refits no other."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ctxq_assets.assets.fits import fit_order, fitted_genres
from ctxq_assets.assets.inputs.stored import contexts_of, grid_of, queries_of
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.step import Step
from ctxq_assets.stats.tfidf import tf_idf
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.specs import NullSpec
from ctxq_assets.tasks.trait_values import TraitValues
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Shelf

if TYPE_CHECKING:
    from ctxq_assets.tasks.one_layer import OneLayer


class TraitFitter:
    """Each method takes the file of a trait's values, and returns the file of its fit."""

    def __init__(self, step: Step, round_: Round) -> None:
        self.step, self.order = step, fit_order(step, round_)

    def activations(self, values: str, nulls: NullSpec) -> str:
        from ctxq_assets.tasks.trait_fits import fit_trait

        def fit() -> dict[str, np.ndarray]:
            return fit_trait(self._layer, TraitValues.get(self.step.store, values), nulls)

        return self._kept(fit, "activations", self._read_out, values, nulls.model_dump())

    def text(self, values: str) -> str:
        from ctxq_assets.tasks.trait_fits import fit_text

        def fit() -> dict[str, np.ndarray]:
            contexts, queries = map(tf_idf, self._texts)
            words = {"context words": contexts[:, None], "query words": queries[None]}
            return fit_text(self._layer, TraitValues.get(self.step.store, values), words)

        return self._kept(fit, "text", self._texts, self.order.fit.family_folds, values)

    def random_directions(self, seed: int) -> str:
        from ctxq_assets.tasks.trait_fits import fit_random_directions

        return self._kept(lambda: fit_random_directions(self._layer, seed), "random", self._read_out, seed)

    @property
    def _read_out(self) -> object:
        return self.order.version, self.order.fit.for_any_layer, self.order.parts

    @cached_property
    def _layer(self) -> OneLayer:
        from ctxq_assets.tasks.one_layer import OneLayer

        return OneLayer(self.step.store, self.order, self.order.headline)

    @cached_property
    def _texts(self) -> tuple[list[str], list[str]]:
        """Returns the text of each context of the grid, and of each query."""
        step, by_id = self.step, {context.id: context for context in contexts_of(self.step)}
        kept = (by_id[name] for name in grid_of(step).contexts)
        contexts = [" ".join([context.system, *(turn["content"] for turn in context.messages)]) for context in kept]
        genres = fitted_genres(step.study, step.node.genre)
        steps = (Step(step.states, Node(step.node.asset, step.node.round, genre)) for genre in genres)
        return contexts, [query.text for one in steps for query in queries_of(one)]

    def _kept(self, fit: Callable[[], dict[str, np.ndarray]], *settings: object) -> str:
        store, order, name = self.step.store, self.order, digest(*settings)
        shelf = Shelf(store, "traits", self.step.asset.version, order.surface.model_dump(), order.headline)
        if name not in shelf.whole():
            shelf.put(name, {"fit": store.put_tensors(fit())})
        return shelf.get(name)["files"]["fit"]
