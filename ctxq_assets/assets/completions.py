"""The completions: each cell's answer."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ctxq_assets.assets.inputs.model_files import model_location
from ctxq_assets.assets.inputs.stored import battery_facts, grid_of, imports_of, prompts_node, prompts_of, queries_of
from ctxq_assets.assets.work.model import ModelAsset, blank_order, complete, generation_of, parts_in_prompts
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import NOTES, Batches, columns
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study
from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.model_order import GenerationSpec, ModelOrder
from ctxq_resources.model.identity import load_tokenizer
from ctxq_resources.model.scores import decoding_gate
from ctxq_resources.store.revisions import Manifest, Output

AnswersByPrompt = dict[str, list[int] | None]  # None stands for a cell whose target was imported without its answer


@dataclass(frozen=True)
class Completion:
    """What the model wrote for one prompt."""

    tokens: list[int] | None  # up to the end of the answer; None if only its target was imported
    start: int | None  # where the answer starts among them; None if the model never got that far
    length: int  # of the answer

    @property
    def unreached(self) -> bool:
        return self.start is None

    @property
    def before_answer(self) -> list[int]:
        return (self.tokens or [])[: self.start]

    @property
    def answer(self) -> list[int] | None:
        return None if self.tokens is None else self.tokens[len(self.before_answer) :]

    def is_cut(self, cap: int) -> bool:
        """Tells whether the answer ended only because generation met the cap."""
        return self.length > 0 and len(self.before_answer) + self.length == cap


class Completions(ModelAsset):
    name = "completions"
    description = "Each cell's answer, or its samples."
    version = 1
    stage = "completions"
    gates = {"decoding": "A sample of the answers' tokens are those that a plain forward pass chooses."}
    tables = {
        "completions": columns(
            "round genre context_id query_id query:text text:text token_ids:ints cut:bool empty:bool imported:bool "
            "hidden:bool sample:int reasoning:text answer_start:int unreached:bool"
        ),
        "notes": NOTES,
        "answer_shifts": columns("round genre context_id family changed distance"),
    }

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return super().nodes(study, round_) if round_.generator == round_.name else []

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [prompts_node(node.genre, node.round)]

    def settings(self, node: Node, study: Study, round_: Round) -> GenerationSpec:
        return generation_of(study, round_)

    def order(self, step: Step) -> ModelOrder:
        work = {
            "generation": generation_of(step.study, step.round),
            "settled": settled_answers(step),
            "generate": True,
            "riders": parts_in_prompts(step),
        }
        return blank_order(step).model_copy(update=work)

    def build(self, step: Step, run: Run) -> Output:
        order, grid, imports = complete(self, step, run), grid_of(step), imports_of(step)
        known = Backlog(step.store, [order]).answers(order)
        answers: AnswersByPrompt = {key: known[key] for key in grid.with_samples(order.samples)}
        tokenizer = load_tokenizer(grid.model, model_location(step.project, grid.model))
        completions = completions_in(step, answers)
        decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        texts = {key: decode(one.answer) for key, one in completions.items() if one.answer is not None}
        reasoning = {key: decode(one.before_answer) for key, one in completions.items() if one.before_answer}
        facts = {
            "answers": len(answers),
            "empty": sum(one.length == 0 for one in completions.values()),
            "unreached": sum(one.unreached for one in completions.values()),
            "cut": sum(one.is_cut(step.round.generation.max_tokens) for one in completions.values()),
            "imported": len(imports.answers.keys() | imports.targets.keys()),
            "shelves": [order.answer_shelf(step.store, grid, again).folder for again in (False, True)],
        }
        files = {"answers": step.store.put_json(answers), "texts": step.store.put_json(texts)}
        if reasoning:
            files["reasoning"] = step.store.put_json(reasoning)
        generated = answers.keys() - imports.answers.keys() - imports.targets.keys()
        return Output(files, facts, [decoding_gate(order.answer_shelf(step.store, grid).scores(generated))])

    def shelves(self, manifest: Manifest) -> list[str]:
        return manifest.info["shelves"]

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        answers = step.store.get_json(manifest.files["answers"])
        completions = completions_in(step, answers)
        rows = _completion_rows(step, manifest, completions)
        yield "completions", rows
        yield "answer_shifts", _shift_rows(step, completions)
        if grid_of(step).answer_format.reasoning and any(row["reasoning"] or row["unreached"] for row in rows):
            yield "notes", [{"note": _reasoning_note(step, rows)}]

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


def completions_in(step: Step, answers: AnswersByPrompt) -> dict[str, Completion]:
    """Divides what was generated for each prompt into the answer and what came before it."""
    grid, imports, completions = grid_of(step), imports_of(step), {}
    prompts = grid.with_samples(step.round.generation.samples)
    for key, generated in answers.items():
        if generated is None:
            completions[key] = Completion(None, 0, imports.targets[key]["tokens"])
        elif answer := grid.divide(prompts[key], generated):
            completions[key] = Completion(generated[: answer.stop], answer.start, answer.stop - answer.start)
        else:
            completions[key] = Completion(generated, None, 0)
    return completions


def answer_rows(step: Step, manifest: Manifest) -> list[dict[str, Any]]:
    """Returns the rows of `completions`, by context, then query, then sample."""
    return _completion_rows(step, manifest, completions_in(step, step.store.get_json(manifest.files["answers"])))


def _completion_rows(step: Step, manifest: Manifest, completions: dict[str, Completion]) -> list[dict[str, Any]]:
    grid, imports, queries = grid_of(step), imports_of(step), queries_of(step)
    texts = step.store.get_json(manifest.files["texts"])
    reasoning = step.store.get_json(manifest.files["reasoning"]) if "reasoning" in manifest.files else {}
    hidden, rows = step.study.genres[step.node.genre].hidden, []
    for context, line in zip(grid.contexts, grid.prompts):
        for (query, first), sample in product(zip(queries, line), range(step.round.generation.samples)):
            prompt = replace(first, sample=sample)
            completion = completions[prompt.key]
            rows.append(
                {
                    "context_id": context,
                    "query_id": query.id,
                    "query": query.text,
                    "text": texts.get(prompt.key),
                    "token_ids": completion.tokens,
                    "cut": completion.is_cut(step.round.generation.max_tokens),
                    "empty": completion.length == 0,
                    "imported": prompt.key in imports.answers or prompt.key in imports.targets,
                    "hidden": hidden,
                    "reasoning": reasoning.get(prompt.key),
                    "answer_start": completion.start,
                    "unreached": completion.unreached,
                    "sample": sample,
                }
            )
    return rows


def _reasoning_note(step: Step, rows: list[dict[str, Any]]) -> str:
    note = "The model writes its reasoning first, and each target is the mean over the answer after it."
    if unreached := sum(row["unreached"] for row in rows):
        unit = "samples" if step.round.generation.samples > 1 else "cells"
        note += (
            f" {unreached:,} of {len(rows):,} {unit} never reached their answer, and are left out. "
            f"Reasoning counts towards `generation.max_tokens`, which is {step.round.generation.max_tokens:,}."
        )
    return note


def _shift_rows(step: Step, completions: dict[str, Completion]) -> list[dict[str, Any]]:
    """Compares each context's answers with the default context's, query by query."""
    grid, default = grid_of(step), battery_facts(step).default_context
    # Sampled answers differ by chance, whatever their context.
    if default is None or default not in grid.contexts or step.round.generation.sampled:
        return []
    answers = {key: one.answer for key, one in completions.items() if not one.unreached}
    by_context = [[answers.get(prompt.key) for prompt in line] for line in grid.prompts]
    reference, rows = by_context[grid.contexts.index(default)], []
    for context, family, own in zip(grid.contexts, grid.families, by_context):
        pairs = [(a, b) for a, b in zip(own, reference) if a is not None and b is not None]
        if pairs:
            changed = np.mean([a != b for a, b in pairs])
            distance = np.mean([len(set(a) ^ set(b)) / max(1, len({*a, *b})) for a, b in pairs])
            rows.append({"context_id": context, "family": family, "changed": changed, "distance": distance})
    return rows
