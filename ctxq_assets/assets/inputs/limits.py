"""Layers and token caps can change without the prompts being made again, so later steps check them too."""

from ctxq_assets.assets.inputs.stored import prompt_facts
from ctxq_assets.inputs.limits import layer_problems, window_problems
from ctxq_assets.lineage.step import Step
from ctxq_resources.errors import InputError


def check_limits(step: Step) -> None:
    facts = prompt_facts(step)
    longest = {f"context `{name}`": (tokens, f"query `{query}`") for name, (tokens, query) in facts.longest.items()}
    depth = facts.first_model.layers if facts.first_model else facts.layers  # the study file numbers the first's
    problems = [*layer_problems(step.study, depth), *window_problems(step.study, facts.window, longest)]
    if problems:
        raise InputError(f"{step.project.path}: {problem}" for problem in problems)
