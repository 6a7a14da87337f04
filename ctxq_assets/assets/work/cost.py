"""What work will cost, before any of it is done."""

import shutil
from dataclasses import astuple, dataclass

from ctxq_assets.lineage.project import Project
from ctxq_assets.tasks.backlog import Backlog
from ctxq_resources.errors import InputError
from ctxq_resources.model.reads import by_prefix, passes_for
from ctxq_resources.store.backends import Folder

PREFILL_TFLOPS = 120
DECODE_TFLOPS = {"vllm": 40, "transformers": 10}
ASSUMPTIONS = (
    f"every answer runs to the cap; an A100 sustains {PREFILL_TFLOPS} TFLOP/s in capture and "
    f"{DECODE_TFLOPS['vllm']} in vLLM's decoding ({DECODE_TFLOPS['transformers']} in Transformers'). "
    "These rates are not measured"
)


@dataclass(frozen=True)
class Cost:
    generated_cells: int = 0
    generated_tokens: int = 0
    captured_cells: int = 0
    captured_tokens: int = 0
    fitted_layers: int = 0
    drawn_layers: int = 0
    stored_bytes: int = 0
    gpu_hours: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(own + more for own, more in zip(astuple(self), astuple(other))))


def model_cost(backlog: Backlog) -> Cost:
    """Prices a backlog as if every answer ran to its cap."""
    model, reads = backlog.model, backlog.uncaptured()
    prompts = [(prompt, work.decoding.max_tokens) for work in backlog.unanswered() for prompt in work.prompts]
    generated = sum(cap for _, cap in prompts)
    tails = [(prompt.prefix, len(prompt.suffix) + cap) for prompt, cap in prompts]
    awaited = {(prompt.prefix, prompt.suffix) for prompt, _ in prompts}
    for sharing_a_prefix in by_prefix(reads):
        prefix = sharing_a_prefix[0].prefix
        passes = passes_for(read for read in sharing_a_prefix if not read.in_prefix)
        # A prompt's own reads will ride along with its answer's pass.
        tails += [(prefix, len(one.tail)) for one in passes if (prefix, one.tail) not in awaited]
    captured = sum(length for _, length in tails) + sum(len(prefix) for prefix in {prefix for prefix, _ in tails})
    teraflop_a_token = 2e-12 * model.parameters
    seconds = teraflop_a_token * (captured / PREFILL_TFLOPS + generated / DECODE_TFLOPS[model.engine])
    return Cost(
        generated_cells=len(prompts),
        generated_tokens=generated,
        captured_cells=len(tails),
        captured_tokens=captured,
        stored_bytes=(len(reads) + len(prompts)) * model.layers * model.hidden * 4,
        gpu_hours=seconds / 3600,
    )


def check_disk(project: Project, cost: Cost) -> None:
    free = shutil.disk_usage(project.home.nearest_folder).free
    if isinstance(project.store.lasting_backend, Folder) and cost.stored_bytes > free:
        raise InputError(
            f"this needs about {cost.stored_bytes / 1e9:.2f} GB in {project.home.folder}, which has "
            f"{free / 1e9:.2f} GB free. Make room (`ctxq gc` may help), or choose another --home"
        )
