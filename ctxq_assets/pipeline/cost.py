"""The work that is left, before any of it is done."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from ctxq_assets.pipeline.orders import model_order
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.step import Step
from ctxq_assets.pipeline.wiring import MODEL_ASSETS, READOUT_ASSETS, Node
from ctxq_assets.study.rounds import ROOT
from ctxq_assets.tasks.model_order import Backlog
from ctxq_resources.errors import InputError
from ctxq_resources.model.reads import by_prefix, passes_for
from ctxq_resources.store.backends import Folder

PREFILL_TFLOPS = 120
DECODE_TFLOPS = {"vllm": 40, "transformers": 10}
READOUT_HOURS_A_CELL = 1.5e-7  # for the fits, or the nulls, of one layer of one round
ASSUMPTIONS = (
    f"every answer runs to the cap; an A100 sustains {PREFILL_TFLOPS} TFLOP/s in capture and "
    f"{DECODE_TFLOPS['vllm']} in vLLM's decoding ({DECODE_TFLOPS['transformers']} in Transformers'). "
    "These rates are not measured"
)


@dataclass
class Cost:
    generated_cells: int = 0
    generated_tokens: int = 0
    captured_cells: int = 0
    captured_tokens: int = 0
    fitted_layers: int = 0
    drawn_layers: int = 0
    stored_bytes: int = 0
    gpu_hours: float = 0

    def add_model_work(self, backlog: Backlog) -> "Cost":
        model, reads = backlog.model, backlog.reads()
        prompts = [(cap, prompt) for cap, listed in backlog.prompts().items() for prompt in listed]
        tails = {(prompt.prefix, prompt.suffix): cap + len(prompt.suffix) for cap, prompt in prompts}
        generated = sum(cap for cap, _ in prompts)
        for group in by_prefix(reads):
            for one in passes_for(read for read in group if not read.in_prefix):
                tails.setdefault((group[0].prefix, one.reads[0].suffix), len(one.tail))
        captured = sum(tails.values()) + sum(map(len, {prefix for prefix, _ in tails}))
        self.generated_cells += len(prompts)
        self.generated_tokens += generated
        self.captured_cells += len(tails)
        self.captured_tokens += captured
        self.stored_bytes += (len(reads) + len(prompts)) * model.layers * model.hidden * 4
        seconds = 2e-12 * model.parameters * (captured / PREFILL_TFLOPS + generated / DECODE_TFLOPS[model.engine])
        self.gpu_hours += seconds / 3600
        return self

    def add_readout(self, step: Step) -> "Cost":
        study, round_, info = step.view.study, step.view.round, step.prompts.info
        layers = len(study.layers(info["layers"])[0])
        if step.node.asset == "nulls":
            self.drawn_layers += layers
        else:
            self.fitted_layers += layers
            # For each fold, the coordinates of a per-cell part and of the targets; and each arm's errors.
            bases = info["families"] * 4 * ((4 if round_.selection == "nested" else 1) + (round_.name == ROOT))
            self.stored_bytes += layers * info["cells"] * (bases * study.readout.rank * 4 + len(round_.arms) * 48)
        if step.project.study.gce and step.project.study.gce.readout:
            self.gpu_hours += layers * info["cells"] * READOUT_HOURS_A_CELL
        return self


def estimate(plan: Plan, nodes: Sequence[Node]) -> Cost:
    """For those of `nodes` that are not current. Their prompts must be."""
    cost, by_model = Cost(), dict[str, list[Step]]()
    for node in nodes:
        step = Step(plan, node)
        if (
            node.asset in (*MODEL_ASSETS, *READOUT_ASSETS)
            and not plan.state(node).manifest
            and step.find("prompts", ROOT)
        ):
            step.check_limits()
            if node.asset in READOUT_ASSETS:
                cost.add_readout(step)
            else:
                by_model.setdefault(step.prompts.info["model"], []).append(step)
    for steps in by_model.values():
        cost.add_model_work(Backlog(plan.project.store, [model_order(step) for step in steps]))
    return cost


def check_disk(plan: Plan, cost: Cost) -> None:
    home = plan.project.home
    free = shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists())).free
    if isinstance(plan.project.store.backend, Folder) and cost.stored_bytes > free:
        raise InputError(
            f"this needs about {cost.stored_bytes / 1e9:.2f} GB in {home}, which has {free / 1e9:.2f} GB free. "
            "Make room (`ctxq gc` may help), or choose another --home"
        )
