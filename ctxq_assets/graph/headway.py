"""How far a whole run has come, as one measure of all its work, and about how long it has left."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ctxq_assets.assets.inputs.stored import grid_of, layers_of, prompt_facts, prompts_node
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.step import Step
from ctxq_resources.progress import Update

STAGES_BY_GROUP = {INPUTS_GROUP: "prompts", "readout": "statistics"}  # for assets that name no stage
MODEL = "model"

# First guesses at seconds on a CPU. Each kind of work has its guesses scaled by its own pace, once that is known.
SECONDS_A_PARTITION, SECONDS_FOR_THE_VIEWS = 0.2, 5.0
SECONDS_A_LAYER, SECONDS_A_VALUE = 0.03, 1e-7
# Only the proportions count here, since no time is given until the model's pace is known.
SECONDS_A_CELL = {"completions": 0.1, "packs": 0.005}
SECONDS_TO_KNOW_A_PACE = 3.0


@dataclass(frozen=True)
class Voice:
    """Where a run's news goes."""

    say: Callable[[str], object]
    show: Callable[[Update], object]


@dataclass
class Pace:
    """The seconds that some finished work was guessed to take, and those that it took."""

    guessed: float = 0
    spent: float = 0


@dataclass
class Job:
    """The work in hand. It is for one node, but may serve others too."""

    node: Node
    serves: list[Node] = field(default_factory=list)  # known once its task first speaks
    done: float = 0  # as a fraction
    measured_at: float = field(default_factory=time.monotonic)


def stage_of(project: Project, node: Node) -> str:
    asset = project.assets[node.asset]
    return asset.stage or STAGES_BY_GROUP.get(asset.group, asset.group)


class Headway:
    def __init__(self, project: Project, voice: Voice) -> None:
        self.project, self.voice, self.began = project, voice, time.monotonic()
        self.left: dict[Node, float] = {}  # the guess for each node whose work is still to do
        self.served: set[Node] = set()
        self.paces: dict[str, Pace] = defaultdict(Pace)  # by kind of work
        self.job: Job | None = None
        self.shown = 0.0

    def expect(self, plan: Plan, nodes: Collection[Node]) -> None:
        """Takes all that the run is to build. A node's size is known only once its prompts are built."""
        to_do = [node for node in nodes if node not in self.served and not plan.state(node).manifest]
        self.left = {node: _guess(Step(plan, node)) for node in to_do}

    def begin(self, node: Node) -> None:
        self.job = Job(node)
        self._show(f"Building {stage_of(self.project, node)}")

    def end(self) -> None:
        if self.job:
            self._advance(self.job, 1)
            for node in (self.job.node, *self.job.serves):
                self.left.pop(node, None)
                self.served.add(node)
        self.job = None

    def hear(self, update: Update) -> None:
        """Takes what a task says of its own work."""
        if update.is_news:
            self.voice.say(f"  {update}")
            return
        if self.job:
            if not self.job.serves:
                plan = Plan(self.project)
                self.job.serves = [node for node in self.left if plan.state(node).status == "running"]
            self._advance(self.job, update.done / update.total)
        self._show(update.label)

    def _advance(self, job: Job, done: float) -> None:
        if done <= job.done:
            return
        now, kind = time.monotonic(), self._kind(job.node)
        # The model's first step includes loading it, which says nothing of its pace.
        if kind != MODEL or kind in self.paces:
            self.paces[kind].guessed += (done - job.done) * self._size(job)
            self.paces[kind].spent += now - job.measured_at
        else:
            self.paces[kind] = Pace()
        job.done, job.measured_at = done, now

    def _size(self, job: Job) -> float:
        return sum(self.left.get(node, 0) for node in {job.node, *job.serves})

    def _kind(self, node: Node) -> str:
        asset = self.project.assets[node.asset]
        return asset.group if asset.uses_gpu else stage_of(self.project, node)

    def _seconds_left(self) -> float | None:
        guesses: dict[str, float] = defaultdict(float)
        for node, guess in self.left.items():
            guesses[self._kind(node)] += guess
        if self.job:
            guesses[self._kind(self.job.node)] -= self.job.done * self._size(self.job)
        seconds = SECONDS_FOR_THE_VIEWS
        for kind, guess in guesses.items():
            pace = self.paces.get(kind, Pace())
            if pace.guessed and pace.spent >= SECONDS_TO_KNOW_A_PACE:
                seconds += guess * pace.spent / pace.guessed
            elif kind == MODEL:
                return None
            else:
                seconds += guess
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
