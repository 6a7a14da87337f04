"""The spot check: a few cells, generated and captured a second time. It warns, and never blocks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from ctxq_assets.assets.inputs.stored import grid_of, imports_of
from ctxq_assets.lineage.step import Step
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_assets.tasks.row_gates import stored_row
from ctxq_resources.gates import FAILS_UNDER, Gate
from ctxq_resources.likeness import cosines
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.revisions import Manifest
from ctxq_resources.store.shards import Place, places


class RegeneratedCell(BaseModel):
    context_id: str
    query_id: str
    same_answer: bool | None  # unknown where a target was imported without its answer
    cosines: list[float]  # by layer


def sample(step: Step, order: ModelOrder) -> list[str]:
    """Chooses the prompts to try. Imported ones come first, to test that join, and then those tried before."""
    grid, imports = grid_of(step), imports_of(step)
    tried = order.answer_shelf(step.store, grid, again=True).known()

    def rank(key: str) -> tuple[bool, bool, str]:
        imported = key in imports.targets or key in imports.answers
        return not imported, key not in tried, digest(step.study.seed, key)

    return sorted(grid.by_key, key=rank)[: step.study.regeneration]


def check(
    step: Step, order: ModelOrder, answers: Mapping[str, list[int] | None], targets: PackedPart
) -> tuple[Gate, dict[str, str]]:
    """Returns the gate, and the files behind it."""
    grid, store, wanted = grid_of(step), step.store, set(order.again)
    again = order.answer_shelf(store, grid, again=True).known()
    stored = places(order.row_shelf(store, grid.model, again=True).by_file())
    layers = grid.model.layers - 1 if step.study.lacks_last_layer else grid.model.layers
    cells, shards = list[RegeneratedCell](), set[str]()
    for context, query in np.argwhere(targets.valid).tolist():
        prompt = grid.prompt(context, query)
        read = grid.target_read(prompt, again.get(prompt.key)) if prompt.key in wanted else None
        place = stored.get((TARGET, read.key)) if read else None
        if place is None:
            continue
        shards.add(place.file)
        second = np.stack([store.tensor(place.file, f"{TARGET}/{layer}")[place.row] for layer in range(layers)])
        first = Place(targets.files[targets.shard[context][query]], targets.row[context][query])
        cell = RegeneratedCell(
            context_id=grid.contexts[context],
            query_id=grid.queries[query],
            same_answer=None if answers[prompt.key] is None else answers[prompt.key] == again[prompt.key],
            cosines=cosines(stored_row(store, TARGET, first, second), second).tolist(),
        )
        cells.append(cell)
    files = {"regeneration": store.put_json([cell.model_dump() for cell in cells])}
    return _gate(cells), files | {f"again {number}": file for number, file in enumerate(sorted(shards))}


def rows(store: Store, manifest: Manifest) -> list[dict[str, Any]]:
    cells = (RegeneratedCell(**cell) for cell in store.get_json(manifest.files["regeneration"]))
    return [
        cell.model_dump(exclude={"cosines"}) | {"layer": layer, "cosine": cosine}
        for cell in cells
        for layer, cosine in enumerate(cell.cosines)
    ]


def _gate(cells: list[RegeneratedCell]) -> Gate:
    if not cells:
        return Gate("regeneration", "skipped", "no cell was generated again")
    means = np.array([np.mean(cell.cosines) for cell in cells])
    low = int((means < FAILS_UNDER).sum())
    detail = f"median cosine {np.median(means):.4f}, lowest {means.min():.4f}"
    detail += f"; {low} of {len(cells)} cells under {FAILS_UNDER}"
    return Gate("regeneration", "warned" if low else "passed", detail, [min(cell.cosines) for cell in cells])
