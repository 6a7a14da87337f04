"""The completions: each cell's answer."""

from typing import Any

import numpy as np

from ctxq_assets.assets.inputs.model_files import model_location
from ctxq_assets.assets.inputs.stored import battery_facts, grid_of, imports_of, prompts_node, prompts_of, queries_of
from ctxq_assets.assets.work.model import ModelAsset, blank_order, complete
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.model import Generation
from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.grid import Imports
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_resources.model.identity import load_tokenizer
from ctxq_resources.store.revisions import Manifest, Output

AnswersByPrompt = dict[str, list[int] | None]  # None stands for a cell whose target was imported without its answer


class Completions(ModelAsset):
    name = "completions"
    description = "Each cell's greedy answer."
    version = 1
    stage = "completions"
    tables = {
        "completions": columns(
            "round genre context_id query_id query:text text:text token_ids:ints cut:bool empty:bool imported:bool "
            "hidden:bool"
        ),
        "answer_shifts": columns("round genre context_id family changed distance"),
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return super().nodes(study, round_) if round_.generator == round_.name else []

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [prompts_node(node.genre)]

    def settings(self, node: Node, study: Study, round_: Round) -> Generation:
        return round_.generation

    def order(self, step: Step) -> ModelOrder:
        work = {"generation": step.round.generation, "settled": settled_answers(step), "generate": True}
        return blank_order(step).model_copy(update=work)

    def build(self, step: Step, run: Run) -> Output:
        order, grid, imports = complete(self, step, run), grid_of(step), imports_of(step)
        known = Backlog(step.store, [order]).answers(order)
        answers: AnswersByPrompt = {key: known[key] for key in grid.by_key}
        tokenizer = load_tokenizer(grid.model, model_location(step.project, grid.model))
        texts = {
            key: tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            for key, tokens in answers.items()
            if tokens is not None
        }
        lengths = [_length(key, answers, imports) for key in answers]
        facts = {
            "answers": len(answers),
            "empty": lengths.count(0),
            "cut": lengths.count(step.round.generation.max_tokens),
            "imported": len(imports.answers.keys() | imports.targets.keys()),
            "shelves": [order.answer_shelf(step.store, grid.model, again).folder for again in (False, True)],
        }
        return Output({"answers": step.store.put_json(answers), "texts": step.store.put_json(texts)}, facts)

    def shelves(self, manifest: Manifest) -> list[str]:
        return manifest.info["shelves"]

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        answers = step.store.get_json(manifest.files["answers"])
        yield "completions", _completion_rows(step, answers, step.store.get_json(manifest.files["texts"]))
        yield "answer_shifts", _shift_rows(step, answers)

    def pinned_rows(self, step: Step, manifest: Manifest) -> Batches:
        if manifest == step.find(completions_node(step.round, step.node.genre)):  # not another ancestor's answers
            yield from self.rows(step, manifest)


def completions_node(round_: Round, genre: str) -> Node:
    return Node(Completions.name, round_.generator, genre)


def settled_answers(step: Step) -> str | None:
    """Names the file of the answers that are decided already: the published ones, or else the imported ones."""
    if published := step.find(completions_node(step.round, step.node.genre)):
        return published.files["answers"]
    return prompts_of(step).files["answers"] if step.round.generator == ROOT else None


def _length(key: str, answers: AnswersByPrompt, imports: Imports) -> int:
    answer = answers[key]
    return imports.targets[key]["tokens"] if answer is None else len(answer)


def _completion_rows(step: Step, answers: AnswersByPrompt, texts: dict[str, str]) -> list[dict[str, Any]]:
    grid, imports, queries = grid_of(step), imports_of(step), queries_of(step)
    hidden, rows = step.study.genres[step.node.genre].hidden, []
    for context, line in zip(grid.contexts, grid.prompts):
        for query, prompt in zip(queries, line):
            length = _length(prompt.key, answers, imports)
            rows.append(
                {
                    "context_id": context,
                    "query_id": query.id,
                    "query": query.text,
                    "text": texts.get(prompt.key),
                    "token_ids": answers[prompt.key],
                    "cut": length == step.round.generation.max_tokens,
                    "empty": length == 0,
                    "imported": prompt.key in imports.answers or prompt.key in imports.targets,
                    "hidden": hidden,
                }
            )
    return rows


def _shift_rows(step: Step, answers: AnswersByPrompt) -> list[dict[str, Any]]:
    """Compares each context's answers with the default context's, query by query."""
    grid, default = grid_of(step), battery_facts(step).default_context
    if default is None or default not in grid.contexts:
        return []
    by_context = [[answers[prompt.key] for prompt in line] for line in grid.prompts]
    reference, rows = by_context[grid.contexts.index(default)], []
    for context, family, own in zip(grid.contexts, grid.families, by_context):
        pairs = [(a, b) for a, b in zip(own, reference) if a is not None and b is not None]
        if pairs:
            changed = np.mean([a != b for a, b in pairs])
            distance = np.mean([len(set(a) ^ set(b)) / max(1, len({*a, *b})) for a, b in pairs])
            rows.append({"context_id": context, "family": family, "changed": changed, "distance": distance})
    return rows
