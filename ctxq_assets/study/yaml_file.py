"""Read a study file's YAML as plain values, with the place where each one stands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ctxq_resources.errors import InputError
from ctxq_resources.text import read_text

MOST_VALUES, DEEPEST, LARGEST_FILE = 20_000, 20, 2**20
Keys = tuple[str, ...]  # the keys and list positions that lead to a value


@dataclass(frozen=True, order=True)
class Place:
    line: int
    column: int


@dataclass(frozen=True)
class Document:
    content: Any
    places: dict[Keys, Place]

    def place(self, keys: Keys) -> Place:
        """Return where a value stands or, if it is absent, where the nearest block around it does."""
        while keys not in self.places:
            keys = keys[:-1]
        return self.places[keys]


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a key that appears twice, and then merge in the mappings that `<<` names."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "a key must be a word. Is a value in two pairs of braces?")
            if key.value in seen:
                raise _fault(key, f"`{key.value}` appears twice")
            seen.add(key.value)
        self.flatten_mapping(node)
        node.value = list({key.value: (key, value) for key, value in node.value}.values())  # its own keys come last
        return node


def read_document(path: Path) -> Document:
    places: dict[Keys, Place] = {(): Place(1, 0)}
    try:
        root = yaml.compose(read_text(path, largest=LARGEST_FILE), _Loader)
        return Document(_plain(root, (), places) if root else {}, places)
    except yaml.MarkedYAMLError as error:
        hint = ". Write a path with / rather than \\" if "escape" in error.problem else ""
        problem = f"{error.context}, {error.problem}" if "anchor" in (error.context or "") else error.problem
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: {problem}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: {error}") from None


def _plain(node: Any, keys: Keys, places: dict[Keys, Place]) -> Any:
    """Return a node's value. Scalars stay text until the schema types them: YAML would make 007 the number 7."""
    if len(places) > MOST_VALUES or len(keys) > DEEPEST:
        raise _fault(node, f"a study holds at most {MOST_VALUES:,} values, nested {DEEPEST} deep")
    places.setdefault(keys, _place(node))
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*keys, str(index)), places) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.ScalarNode):
        # No schema types what goes to a chat template.
        for_template = "template_options" in keys and not node.tag.endswith("timestamp")
        return yaml.SafeLoader("").construct_object(node) if for_template or node.tag.endswith("null") else node.value
    mapping = {}
    for key, value in node.value:
        places[(*keys, key.value)] = _place(key)
        mapping[key.value] = _plain(value, (*keys, key.value), places)
    return mapping


def _place(node: Any) -> Place:
    return Place(node.start_mark.line + 1, node.start_mark.column)


def _fault(node: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
