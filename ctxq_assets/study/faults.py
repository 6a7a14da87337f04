"""Turn the schema's complaints about a study file into advice, with one piece of it for one cause."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from ctxq_assets.study.schema import RoundSpec, Study, Summary
from ctxq_assets.study.yaml_file import Document, Keys

ANCHOR_PREFIX = "x-"  # a top-level key that starts so is only a place for anchors
NEAR, VERY_NEAR = 0.6, 0.8
PATTERN_HINTS = {
    "[key]": "a name has up to 48 letters, digits and underscores",
    "schedule": "must be a cron expression, such as `0 2 * * *`",
    "token_secret": "must name a secret, as projects/P/secrets/S/versions/latest, and never hold the token",
}
# A block that is kept as a plain mapping, so that it can be merged into its parent round's.
UNTYPED_BLOCKS: dict[tuple[type[BaseModel], str], type[BaseModel]] = {(RoundSpec, "summary"): Summary}


@dataclass(frozen=True)
class Fault:
    keys: Keys
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(self.keys) or 'the study'}: {self.message}"


def explain(error: ValidationError, document: Document) -> list[Fault]:
    """Return a fault for each cause. A misspelt key is one cause, even though the right key is missing too."""
    faults, misspelt = [], set()
    for complaint in error.errors():
        steps = tuple(str(step) for step in complaint["loc"])
        keys = tuple(step for step in steps if step != "[key]")
        if complaint["type"] == "extra_forbidden":
            meant, hint = _meant_key(keys, document)
            misspelt.add((*keys[:-1], meant))
            faults.append(Fault(keys, f"unknown key. {hint}"))
        else:
            faults.append(Fault(keys, _message(complaint, steps)))
    return [fault for fault in faults if fault.keys not in misspelt]


def nearest(word: str, words: Iterable[str], likeness: float = NEAR) -> str:
    """Return the one of `words` that is most like `word`, or "" if none is like it."""
    return "".join(difflib.get_close_matches(word.lower(), list(words), 1, likeness))


def _message(complaint: Any, steps: Sequence[str]) -> str:
    if complaint["type"] == "int_parsing" and "layers" in steps:
        return "must be `all`, or a list such as [10, 21], or a step such as `every 3`"
    if complaint["type"] == "missing" or (complaint["input"] is None and steps):
        return "a value is required"
    if complaint["type"] in ("model_type", "dict_type"):
        return "must be a set of `key: value` lines"
    if complaint["type"] == "string_pattern_mismatch":
        return PATTERN_HINTS.get(steps[-1], "is not a valid name")
    return complaint["msg"].removeprefix("Value error, ")


def _meant_key(keys: Keys, document: Document) -> tuple[str, str]:
    """Return the key of the same block that an unknown one seems to stand for, or "", and a hint."""
    key = keys[-1]
    own = [name for block in _blocks_at(Study, keys[:-1]) for name in block.model_fields]
    if ":" in key or key.isdigit():
        return key.partition(":")[0], "Put a space after each colon, and no comma in a number"
    unused = [name for name in own if (*keys[:-1], name) not in document.places]
    if meant := nearest(key, unused, VERY_NEAR if key in _all_keys() else NEAR):
        return meant, f"Did you mean `{meant}`?"
    if key in _all_keys():
        return "", "Is it indented under the right key?"
    if len(keys) == 1:
        return "", f"A study has {', '.join(own)}. To hold anchors, start a key with `{ANCHOR_PREFIX}`"
    return "", f"This block has {', '.join(own)}" if own else "docs/study-file.md lists the keys"


def _is_block(annotation: Any) -> bool:
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _field_type(block: type[BaseModel], name: str) -> Any:
    return UNTYPED_BLOCKS.get((block, name)) or block.model_fields[name].annotation


def _blocks_at(annotation: Any, keys: Keys) -> Iterator[type[BaseModel]]:
    """Yield the blocks that the schema allows where these keys lead."""
    if _is_block(annotation):
        if not keys:
            yield annotation
        elif keys[0] in annotation.model_fields:
            yield from _blocks_at(_field_type(annotation, keys[0]), keys[1:])
    elif get_origin(annotation) in (dict, list):
        if keys:
            yield from _blocks_at(get_args(annotation)[-1], keys[1:])
    else:  # a union, or an annotated type
        for argument in get_args(annotation):
            yield from _blocks_at(argument, keys)


@cache
def _all_keys() -> frozenset[str]:
    return frozenset(_keys_within(Study))


def _keys_within(annotation: Any) -> Iterator[str]:
    if _is_block(annotation):
        for name in annotation.model_fields:
            yield name
            yield from _keys_within(_field_type(annotation, name))
    for argument in get_args(annotation):
        yield from _keys_within(argument)
