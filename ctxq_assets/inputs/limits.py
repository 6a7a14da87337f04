"""What the model and the machine cannot take. Checked before any weights load."""

from collections.abc import Iterator, Mapping
from typing import Any

from ctxq_assets.study.schema import Study

MOST_CELLS = 250_000


def layer_problems(study: Study, layers: int) -> Iterator[str]:
    """Describe the layers that the study asks for and that a model with this many cannot give."""
    fitted, _ = study.layers(layers)
    beyond = [layer for layer in fitted if layer >= layers]
    if beyond:
        others = f", as are {', '.join(map(str, beyond[1:]))}" if len(beyond) > 1 else ""
        key = _key(study, beyond[0])
        yield f"{key}: layer {beyond[0]} is out of range{others}; the model has layers 0 to {layers - 1}"
    last = layers - 1
    if last in fitted and study.lacks_last_layer:
        yield f"{_key(study, last)}: imported `hidden_states` hold layer {last} only after the final norm. Leave it out"


def _key(study: Study, layer: int) -> str:
    return "readout.headline_layer" if layer == study.readout.headline_layer else "readout.layers"


def window_problems(study: Study, window: int | None, longest: Mapping[str, Any]) -> Iterator[str]:
    """Describe the prompt that passes the model's window by most, and count the other contexts that pass it.

    `longest` gives each context's longest prompt, as its number of tokens and its query.
    """
    changed = [round_.generation for round_ in study.rounds.values() if round_.generation]
    caps = [generation.max_tokens for generation in changed if "max_tokens" in generation.model_fields_set]
    answer = max([study.generation.max_tokens, *caps])
    if not window:
        return
    if answer >= window:
        yield f"generation.max_tokens: {answer:,} tokens for the answer alone pass the model's window of {window:,}"
        return
    too_long = [context for context, (tokens, _) in longest.items() if tokens + answer > window]
    if too_long:
        context = max(too_long, key=lambda context: longest[context][0])
        tokens, query = longest[context]
        others = f" (likewise in {len(too_long) - 1:,} more contexts)" if len(too_long) > 1 else ""
        yield (
            f"{context} with {query}: the prompt's {tokens:,} tokens and {answer:,} for the answer "
            f"pass the model's window of {window:,}{others}"
        )
