"""What a stage is given."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ctxq_assets.inputs.limits import layer_problems, window_problems
from ctxq_assets.pipeline.plan import Plan, View
from ctxq_assets.pipeline.project import Project
from ctxq_assets.pipeline.wiring import INPUT_ASSETS, Node
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest

if TYPE_CHECKING:
    from ctxq_resources.compute.resource import ComputeResource


@dataclass(frozen=True)
class RunOptions:
    compute: "ComputeResource"
    scope: frozenset[Node] | None = None  # all that the run means to build, which one rented job may serve; None is all
    retry_before: float = math.inf  # recipes that failed before this time are tried again

    def reaches(self, node: Node) -> bool:
        return self.scope is None or node in self.scope


@dataclass(frozen=True)
class Step:
    plan: Plan
    node: Node

    @property
    def project(self) -> Project:
        return self.plan.project

    @property
    def store(self) -> Store:
        return self.project.store

    @property
    def view(self) -> View:
        return self.plan.views[self.node.round]

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan.settings(self.node)

    def load(self, node: Node) -> Manifest:
        return self.plan.load(node, self.node.round)

    def find(self, asset: str, round_: str) -> Manifest | None:
        """This genre's revision of an asset, if it is current."""
        return self.plan.seen_from(self.node.round, Node(asset, round_, self.node.genre)).manifest

    @property
    def prompts(self) -> Manifest:
        return self.load(Node("prompts", ROOT, self.node.genre))

    @cached_property
    def grid(self) -> PromptGrid:
        return PromptGrid.of(self.store.get_json(self.prompts.files["grid"]))

    @contextmanager
    def sharing_a_job(self, others: "Sequence[Step]") -> Iterator[None]:
        """A rented job's failure counts for all that it served, or each of them would rent for it again."""
        try:
            yield
        except CtxqError as error:
            for recipe in filter(None, (self.plan.state(other.node).recipe for other in others)):
                self.project.revisions.fail(recipe, f"the job that it shared with {self.node} failed: {error}")
            raise

    def check_limits(self) -> None:
        """Layers and token caps can change without the prompts being made again."""
        if self.node.asset not in INPUT_ASSETS:
            info, study = self.prompts.info, self.view.study
            longest = {
                f"context `{context}`": (n, f"query `{query}`") for context, (n, query) in info["longest"].items()
            }
            if problems := [
                *layer_problems(study, info["layers"]),
                *window_problems(study, info["window"], longest),
            ]:
                raise InputError(f"{self.project.path}: {problem}" for problem in problems)
