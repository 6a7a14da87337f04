"""Find the first model's side of a comparison, and say which comparisons two models allow."""

from ctxq_assets.assets.inputs.stored import prompt_facts
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.compare import plain_name


def counterpart(node: Node) -> Node:
    """Returns the same partition of the first model, which is the study's own."""
    return Node(node.asset, plain_name(node.round), node.genre)


def first_step(step: Step) -> Step:
    """Returns a step that sees what the first model's round of the same name sees."""
    return Step(step.states, counterpart(step.node))


def shared_tokens(step: Step) -> int:
    """Counts the token ids, from 0 up, that mean the same to both models."""
    first = prompt_facts(step).first_model
    return first.shared_tokens if first else 0


def same_tokens(step: Step) -> bool:
    return shared_tokens(step) > 0


def why_apart(step: Step) -> str | None:
    """Says why a compared model's activations cannot be subtracted from the first's, if they cannot."""
    first = prompt_facts(step).first_model
    return f"this model {', and '.join(first.differences)}" if first and first.differences else None
