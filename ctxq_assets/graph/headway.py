"""How far a whole run has come: a line for each stage, and one measure of all its work with the time left."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctxq_assets.assets.inputs.stored import grid_of, layers_of, prompt_facts, prompts_node
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.step import Step
from ctxq_resources.progress import Update

STAGES_BY_GROUP = {INPUTS_GROUP: "prompts", "readout": "statistics"}  # for assets that name no stage
MODEL = "model"

# First guesses at a partition's seconds on a CPU. Each group's are scaled by its own pace, once it has begun.
SECONDS_A_PARTITION, SECONDS_FOR_THE_VIEWS = 0.1, 6.0
SECONDS_A_LAYER, SECONDS_A_VALUE = 0.03, 1e-7
# Only the proportions count here: no time is given until the model's pace is known.
SECONDS_A_CELL = {"completions": 0.1, "packs": 0.01}
SECONDS_TO_KNOW_A_PACE = 2.0


@dataclass(frozen=True)
class Voice:
    """Where a run's news goes."""

    say: Callable[[str], object]
    show: Callable[[Update], object]


def stage_of(project: Project, node: Node) -> str:
    asset = project.assets[node.asset]
    return asset.stage or STAGES_BY_GROUP.get(asset.group, asset.group)


class Headway:
    def __init__(self, project: Project, voice: Voice) -> None:
        self.project, self.voice, self.began = project, voice, time.monotonic()
        self.left: dict[Node, float] = {}  # the guess for each node that is still to build
        self.guessed: dict[str, float] = defaultdict(float)  # by group, for what has been built
        self.spent: dict[str, float] = defaultdict(float)
        self.node: Node | None = None
        self.job: list[Node] = []  # the nodes that the present job serves
        self.node_began = self.fraction = self.shown = 0.0

    def expect(self, plan: Plan, nodes: Sequence[Node]) -> None:
        """Takes the nodes that the run is yet to build."""
        self.left = {node: _guess(Step(plan, node)) for node in nodes if not plan.state(node).manifest}

    def begin(self, node: Node) -> None:
        self.node, self.job, self.fraction, self.node_began = node, [], 0.0, time.monotonic()
        self._show(f"Building {stage_of(self.project, node)}")

    def end(self) -> None:
        if self.node is not None:
            group = self._group(self.node)
            self.guessed[group] += sum(self.left.pop(node, 0.0) for node in {self.node, *self.job})
            self.spent[group] += time.monotonic() - self.node_began
        self.node, self.job, self.fraction = None, [], 0.0

    def hear(self, update: Update) -> None:
        """Takes what a task says of its own work."""
        if update.is_news:
            self.voice.say(f"  {update}")
            return
        if self.node is not None and not self.job:
            plan = Plan(self.project)
            self.job = [node for node in self.left if plan.state(node).status == "running"]
        self.fraction = max(self.fraction, update.done / update.total)
        self._show(update.label)

    def _group(self, node: Node) -> str:
        asset = self.project.assets[node.asset]
        return asset.group if asset.uses_gpu else stage_of(self.project, node)

    def _seconds_left(self) -> float | None:
        now, seconds = time.monotonic(), SECONDS_FOR_THE_VIEWS
        for group in {self._group(node) for node in self.left}:
            left = sum(guess for node, guess in self.left.items() if self._group(node) == group)
            guessed, spent = self.guessed[group], self.spent[group]
            if self.node is not None and self._group(self.node) == group:
                in_this_job = self.fraction * sum(self.left[node] for node in self.job)
                left, guessed, spent = left - in_this_job, guessed + in_this_job, spent + now - self.node_began
            if guessed and spent >= SECONDS_TO_KNOW_A_PACE:
                seconds += left * spent / guessed
            elif group == MODEL:
                return None
            else:
                seconds += left
        if self.node is None and not self.left:  # only the views are left
            seconds *= 1 - self.fraction
        return seconds

    def _show(self, label: str) -> None:
        spent, left = time.monotonic() - self.began, self._seconds_left()
        if left is not None:
            self.shown = max(self.shown, min(spent / (spent + left), 0.99))  # a bar never moves back
        self.voice.show(Update(f"{label}. Whole run", self.shown, 1, left))


def _guess(step: Step) -> float:
    if not (step.asset.uses_gpu and step.find(prompts_node(step.node.genre, step.node.round))):
        return SECONDS_A_PARTITION
    cells = prompt_facts(step).cells
    if step.asset.group == MODEL:
        return cells * SECONDS_A_CELL[step.asset.stage or "packs"]
    return len(layers_of(step)[0]) * (SECONDS_A_LAYER + SECONDS_A_VALUE * cells * grid_of(step).model.hidden)
