"""The prompts: every context with every query, as the token spans C, Q and H."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from ctxq_assets.assets.inputs.carried import carried_columns
from ctxq_assets.assets.inputs.earlier_work import sort_out_earlier_work
from ctxq_assets.assets.inputs.reading import InputAsset
from ctxq_assets.assets.inputs.sources import compared_sources
from ctxq_assets.assets.inputs.stored import (
    BATTERY,
    FirstModel,
    PromptFacts,
    contexts_of,
    grid_of,
    prompts_node,
    queries_node,
)
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.compare import model_of
from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.grid import Imports, PromptGrid
from ctxq_resources.gates import Gate
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.revisions import Manifest, Output

if TYPE_CHECKING:
    from ctxq_assets.inputs.prepare import Prepared


class Prompts(InputAsset):
    name = "prompts"
    description = "Every context with every query, as the token spans C, Q and H."
    stage = "prompts"
    gates = {"spans": "C, Q and H make up the chat template's own tokens."}
    tables = {
        "contexts": columns("round context_id family system:text messages:text tokens:int"),
        "prompt_starts": columns("round genre context_id text:text"),
        "prompt_ends": columns("round genre context_id query_id text:text"),
        "notes": NOTES,
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return [] if round_.parent else [prompts_node(genre, round_.name) for genre in study.genres]

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        read = [BATTERY, queries_node(node.genre)]
        return [*read, prompts_node(node.genre, ROOT)] if round_.model else read

    def sources(self, node: Node, project: Project) -> dict[str, str]:
        model = model_of(node.round)
        return compared_sources(project, model) if model else super().sources(node, project)

    def build(self, step: Step, run: Run) -> Output:
        if not step.round.model:
            return super().build(step, run)
        from ctxq_assets.assets.inputs.compared import compared_prompts

        grid, gate, first_model = compared_prompts(step)
        sort_out_earlier_work(step.store, step.study, grid)
        return _output(step.store, grid, gate, Imports({}, {}), first_model)

    def outputs(self, prepared: Prepared, study: Study, store: Store) -> dict[Node, Output]:
        sort_out_earlier_work(store, study, next(grid for grid, _, _ in prepared.prompts.values()))
        return {prompts_node(genre, ROOT): _output(store, *made) for genre, made in prepared.prompts.items()}

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        grid = grid_of(step)
        tokens = {context: len(line.prefix) for context, line in zip(grid.contexts, grid.lines)}
        battery = contexts_of(step)
        contexts = [
            {
                "context_id": context.id,
                "family": context.family,
                "system": context.system,
                "messages": json.dumps(context.messages),
                "tokens": tokens.get(context.id),
            }
            | carried
            for context, carried in zip(battery, carried_columns(battery, self.tables["contexts"]))
        ]
        # The battery stands once for all models, so that a join on `context_id` does not multiply its rows.
        if step.round.parent or not step.round.model:
            yield "contexts", contexts
        if grid.prefix_texts:
            yield "prompt_starts", {"context_id": grid.contexts, "text": grid.prefix_texts}
            ends = [
                {"context_id": context, "query_id": query, "text": grid.suffix_texts[suffix]}
                for context, line in zip(grid.contexts, grid.lines)
                for query, suffix in zip(grid.queries, line.suffixes)
            ]
            yield "prompt_ends", ends

        notes = [f"The context `{name}` is left out: {why}." for name, why in grid.dropped_contexts.items()]
        notes += [
            f"The presentation `{part}` is left out, with its arms: {why}." for part, why in grid.left_out.items()
        ]
        if step.study.lacks_last_layer:
            notes.append("The last layer is left out: the imported targets hold it only after the final norm.")
        yield "notes", [{"note": note} for note in notes]

    pinned_rows = rows


def _output(
    store: Store, grid: PromptGrid, gate: Gate, imports: Imports, first_model: FirstModel | None = None
) -> Output:
    files = {
        "grid": store.put_json(asdict(grid)),
        "imports": store.put_json(asdict(imports)),
        # None marks a cell whose target is imported without its answer: it is not to be generated.
        "answers": store.put_json(dict.fromkeys(imports.targets) | imports.answers),
    }
    facts = PromptFacts(
        model=digest(asdict(grid.model)),
        layers=grid.model.layers,
        window=grid.model.window,
        cells=len(grid.contexts) * len(grid.queries),
        families=len(set(grid.families)),
        longest=grid.longest(),
        first_model=first_model,
    )
    return Output(files, facts.model_dump(mode="json", exclude_defaults=True), [gate])
