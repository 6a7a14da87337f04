"""A step is one node, with the study and the revisions that it sees."""

from dataclasses import dataclass

from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.setups import Setup
from ctxq_assets.lineage.states import State, States
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest


@dataclass(frozen=True)
class Step:
    states: States
    node: Node

    @property
    def project(self) -> Project:
        return self.states.project

    @property
    def store(self) -> Store:
        return self.project.store

    @property
    def asset(self) -> Asset:
        return self.project.assets[self.node.asset]

    @property
    def state(self) -> State:
        return self.states.state(self.node)

    @property
    def setup(self) -> Setup:
        return self.states.setups[self.node.round]

    @property
    def study(self) -> Study:
        """Returns the study as this node's round sees it, which a pin may have frozen."""
        return self.setup.study

    @property
    def round(self) -> Round:
        return self.setup.round

    def load(self, node: Node) -> Manifest:
        """Returns the revision that this round sees of a node, and refuses if none is current."""
        return self.states.load(node, self.node.round)

    def find(self, node: Node) -> Manifest | None:
        """Returns the revision that this round sees of a node, if one is current."""
        return self.states.seen_from(self.node.round, node).manifest

    def others(self) -> list[Step]:
        """Lists the study's other steps."""
        return [Step(self.states, node) for node in self.states.nodes if node != self.node]
