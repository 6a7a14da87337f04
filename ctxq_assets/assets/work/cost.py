"""What work will cost, before any of it is done."""

import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from ctxq_assets.lineage.project import Project
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_resources.compute.rates import rates_for
from ctxq_resources.errors import InputError
from ctxq_resources.model.reads import by_prefix, passes_for
from ctxq_resources.store.backends import Folder


@dataclass(frozen=True)
class Cost:
    generated_cells: int = 0
    generated_tokens: int = 0
    captured_cells: int = 0
    captured_tokens: int = 0
    fitted_layers: int = 0
    drawn_layers: int = 0
    stored_bytes: int = 0
    downloaded_bytes: int = 0  # from a bucket to this machine
    gpu_hours: float = 0  # or, on a machine with no GPU whose rates are measured, its hours

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(own + more for own, more in zip(astuple(self), astuple(other))))


def model_cost(project: Project, orders: Sequence[ModelOrder]) -> Cost:
    """Prices what the store lacks of these orders, as if every answer ran to its cap."""
    backlog = Backlog(project.store, orders)
    model, reads = backlog.model, backlog.uncaptured()
    prompts = [(prompt, work.decoding.max_tokens) for work in backlog.unanswered() for prompt in work.prompts]
    generated = sum(cap for _, cap in prompts)
    # Transformers pools an answer as it writes it, so only vLLM's answers cross the model a second time.
    to_read = [(prompt, cap if model.engine == "vllm" else 0) for prompt, cap in prompts] + backlog.still_to_borrow()
    tails = [(prompt.prefix, len(prompt.suffix) + answer) for prompt, answer in to_read]
    awaited = {(prompt.prefix, prompt.suffix) for prompt, _ in prompts}
    for sharing_a_prefix in by_prefix(reads):
        prefix = sharing_a_prefix[0].prefix
        passes = passes_for(read for read in sharing_a_prefix if not read.in_prefix)
        # A prompt's own reads will ride along with its answer's pass.
        tails += [(prefix, len(one.tail)) for one in passes if (prefix, one.tail) not in awaited]
    captured = sum(length for _, length in tails) + sum(len(prefix) for prefix in {prefix for prefix, _ in tails})
    rows = len(to_read) + len({(read.group, read.key) for read in reads} | backlog.unstored_riders().keys())
    return Cost(
        generated_cells=len(prompts),
        generated_tokens=generated,
        captured_cells=len(tails),
        captured_tokens=captured,
        stored_bytes=rows * model.layers * model.hidden * 4,
        gpu_hours=rates_for(project.study.remote).hours(model.parameters, captured, generated, model.engine),
    )


def check_disk(project: Project, cost: Cost) -> None:
    free = shutil.disk_usage(project.home.nearest_folder).free
    if isinstance(project.store.lasting_backend, Folder) and cost.stored_bytes > free:
        raise InputError(
            f"this needs about {cost.stored_bytes / 1e9:.2f} GB in {project.home.folder}, which has "
            f"{free / 1e9:.2f} GB free. Make room (`ctxq gc` may help), or choose another --home"
        )
