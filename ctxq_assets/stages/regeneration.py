"""The spot check: a few cells, generated and captured a second time. It warns, and never blocks."""

from typing import Any

import numpy as np

from ctxq_assets.pipeline.step import Step
from ctxq_assets.tasks.grid import TARGET, target_read
from ctxq_assets.tasks.model_order import ModelOrder, answer_shelf, row_shelf
from ctxq_assets.tasks.row_gates import stored_row
from ctxq_resources.gates import FAILS_UNDER, Gate
from ctxq_resources.likeness import cosines
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.shards import Place, places


def regeneration_check(
    step: Step, order: ModelOrder, answers: dict[str, Any], targets: PackedPart
) -> tuple[Gate, dict[str, str]]:
    """The gate, and the files behind it."""
    grid, store, wanted = step.grid, step.store, set(order.again)
    again = answer_shelf(store, grid.model, order.max_tokens, again=True).known()
    stored = places(row_shelf(store, grid.model, again=True).by_file())
    layers = grid.model.layers - step.view.study.lacks_last_layer
    cells, files = list[dict[str, Any]](), set[str]()
    for context, query in np.argwhere(targets.valid).tolist():
        prompt = grid.prompt(context, query)
        read = target_read(prompt, again.get(prompt.key)) if prompt.key in wanted else None
        if read and (place := stored.get((TARGET, read.key))):
            files.add(place.file)
            fresh = np.stack([store.tensor(place.file, f"{TARGET}/{layer}")[place.row] for layer in range(layers)])
            first = Place(targets.files[targets.shard[context][query]], targets.row[context][query])
            cell = {"context_id": grid.contexts[context], "query_id": grid.queries[query]}
            same = None if answers[prompt.key] is None else answers[prompt.key] == again[prompt.key]
            cells.append(
                cell
                | {
                    "same_answer": same,
                    "cosines": cosines(stored_row(store, TARGET, first, fresh), fresh).tolist(),
                }
            )
    named = {
        "regeneration": store.put_json(cells),
        **{f"again {i}": file for i, file in enumerate(sorted(files))},
    }
    if not cells:
        return Gate("regeneration", "skipped", "no cell was generated again"), named
    means = np.array([np.mean(cell["cosines"]) for cell in cells])
    low = int((means < FAILS_UNDER).sum())
    detail = f"median cosine {np.median(means):.4f}, lowest {means.min():.4f}"
    detail += f"; {low} of {len(cells)} cells under {FAILS_UNDER}"
    return Gate("regeneration", "warned" if low else "passed", detail, [min(cell["cosines"]) for cell in cells]), named
