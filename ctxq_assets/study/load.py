"""Read a study file, and name the line of each fault in it."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ctxq_assets.inputs.tables import read_text
from ctxq_assets.study.block import Block
from ctxq_assets.study.rounds import resolve_rounds
from ctxq_assets.study.schema import Study
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.errors import InputError

TEMPLATES = Path(__file__).parent / "templates"
MOST_VALUES, DEEPEST, LARGEST_FILE = 20_000, 20, 2**20
KEYS = sorted({*GceSettings.model_fields, *(key for block in Block.__subclasses__() for key in block.model_fields)})
PATTERN_HINTS = {
    "[key]": "a name has up to 48 letters, digits and underscores",
    "schedule": "must be a cron expression, such as `0 2 * * *`",
    "token_secret": "must name a secret, as projects/P/secrets/S/versions/latest, and never hold the token",
}


def load_study(path: Path) -> Study:
    lines: dict[tuple[str, ...], int] = {(): 1}
    try:
        root = yaml.compose(read_text(path, largest=LARGEST_FILE), yaml.SafeLoader)
        content = _plain(root, (), lines) if root else {}
    except yaml.MarkedYAMLError as error:
        hint = ". Write a path with / rather than \\" * ("escape" in error.problem)
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    try:
        study = Study.model_validate(content)
        problems = list(_genre_problems(study))
        try:
            resolve_rounds(study)
        except InputError as error:
            problems += error.problems
    except ValidationError as error:
        problems = [_explain(fault) for fault in error.errors()]
    if problems:
        raise InputError(f"{path}, line {_line(problem, lines)}: {problem}" for problem in problems)
    return study


def _plain(node: Any, where: tuple[str, ...], lines: dict[tuple[str, ...], int]) -> Any:
    """Scalars stay text until the schema types them: YAML itself would turn `no` and `007` into False and 7."""
    if len(lines) > MOST_VALUES or len(where) > DEEPEST:
        raise yaml.MarkedYAMLError(problem=f"a study holds at most {MOST_VALUES} values", problem_mark=node.start_mark)
    lines.setdefault(where, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*where, str(index)), lines) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.ScalarNode):
        typed = where[:2] == ("model", "template_options") and not node.tag.endswith("timestamp")
        return yaml.SafeLoader("").construct_object(node) if typed or node.tag.endswith("null") else node.value
    mapping = {}
    for key, value in node.value:
        name = str(key.value)
        if (*where, name) in lines:
            raise yaml.MarkedYAMLError(problem=f"`{name}` appears twice", problem_mark=key.start_mark)
        lines[(*where, name)] = key.start_mark.line + 1
        mapping[name] = _plain(value, (*where, name), lines)
    # A key with nothing after it takes its default.
    return {name: value for name, value in mapping.items() if value is not None or where or name not in KEYS}


def _explain(fault: Any) -> str:
    where = [str(step) for step in fault["loc"]]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        near = difflib.get_close_matches(where[-1], KEYS, 1)
        hint = "Is it indented under the right key?" if near == where[-1:] else f"Did you mean `{''.join(near)}`?"
        if ":" in where[-1] or where[-1].isdigit():
            near, hint = where[-1:], "Put a space after each colon, and no comma in a number"
        message = f"unknown key. {hint if near else 'docs/study-file.md lists the keys'}"
    elif fault["type"] == "int_parsing" and "layers" in where:
        message = "must be `all`, or a list such as [10, 21]"
    elif fault["type"] == "missing" or (fault["input"] is None and where):
        message = "a value is required"
    elif fault["type"] == "model_type":
        message = "must be a set of `key: value` lines"
    elif fault["type"] == "string_pattern_mismatch":
        message = PATTERN_HINTS.get(where[-1], "is not a valid name")
    return f"{'.'.join(step for step in where if step != '[key]') or 'the study'}: {message}"


def _line(problem: str, lines: dict[tuple[str, ...], int]) -> int:
    where = tuple(problem.partition(":")[0].split("."))
    return next(lines[where[:depth]] for depth in range(len(where), -1, -1) if where[:depth] in lines)


def _genre_problems(study: Study) -> Iterator[str]:
    for name, genre in study.genres.items():
        for key in ("train_on", "match_lengths"):
            other = getattr(genre, key)
            if other and (other not in study.genres or getattr(study.genres[other], key)):
                yield f"genres.{name}.{key}: `{other}` must be another genre, with no `{key}` of its own"
        if genre.queries.corpus in ("personahub", "wildchat"):
            yield f"genres.{name}.queries: `{genre.queries.corpus}` gives contexts, not queries"
        if genre.completions and not genre.completions.file:
            yield f"genres.{name}.completions: must be a file"
        if genre.targets and Path(genre.targets.model).name != Path(study.model.name).name:
            yield f"genres.{name}.targets.model: they are from `{genre.targets.model}`, not the study's model"
    for index, source in enumerate(study.contexts):
        if source.corpus not in (None, "personahub", "wildchat"):
            yield f"contexts.{index}: `{source.corpus}` gives queries, not contexts"
