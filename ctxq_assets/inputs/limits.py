"""What the model and the machine cannot take. Checked before any weights load."""

from collections.abc import Iterator, Mapping
from typing import Any

from ctxq_assets.study.schema import Study

MOST_CELLS = 250_000


def layer_problems(study: Study, layers: int) -> Iterator[str]:
    for layer in study.layers(layers)[0]:
        key = "headline_layer" if layer == study.readout.headline_layer else "layers"
        if layer >= layers:
            yield f"readout.{key}: layer {layer} is out of range; the model has layers 0 to {layers - 1}"
        elif layer == layers - 1 and study.lacks_last_layer:
            yield f"readout.{key}: imported `hidden_states` hold layer {layer} only after the final norm. Leave it out"


def window_problems(study: Study, window: int | None, longest: Mapping[str, Any]) -> Iterator[str]:
    """`longest` describes, by context, the longest prompt: its tokens, and its query."""
    generations = [study.generation, *(round_.generation for round_ in study.rounds.values())]
    answer = max(generation.max_tokens for generation in generations if generation)
    for context, (tokens, query) in longest.items():
        if window and tokens + answer > window:
            yield (
                f"{context} with {query}: the prompt's {tokens:,} tokens and {answer:,} for the answer "
                f"pass the model's window of {window:,}"
            )
