"""The `compare` block of a study file. Each entry is another model, which gets the study's rounds under its name."""

from typing import Any

from ctxq_assets.study.model import Model

# These belong to one model's files, so an entry that names another model does not inherit them.
TIED_TO_THE_NAME = {"revision", "adapter", "trust_remote_code"}


def with_inherited_keys(entry: Any, first: Model) -> Any:
    """Returns an entry as a whole `model` block. What it leaves unsaid is as in the study's own."""
    if isinstance(entry, str):
        entry = {"name": entry}
    if not isinstance(entry, dict):
        return entry
    renamed = entry.get("name", first.name) != first.name
    return first.model_dump(exclude_unset=True, exclude=TIED_TO_THE_NAME if renamed else None) | entry


def round_of(model: str, round_: str) -> str:
    """Names a model's round. The study's own model has no name."""
    return f"{model}.{round_}" if model else round_


def model_of(round_: str) -> str:
    """Names the compared model that a round belongs to, or returns "" for the study's own."""
    return round_.rpartition(".")[0]


def plain_name(round_: str) -> str:
    """Returns a round's name without its model's, which is how the study file knows it."""
    return round_.rpartition(".")[2]


def at_same_depth(layer: int, layers: int, other_layers: int) -> int:
    """Returns the layer of another model after which the same fraction of its blocks has run."""
    return min(other_layers - 1, max(0, round((layer + 1) * other_layers / layers) - 1))
