"""Read contexts from the rows of one source."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from ctxq_assets.inputs.columns import Renaming, is_typo, refuse_lookalike, renamed, renaming_of, set_name
from ctxq_assets.inputs.problems import RowError, RowProblems
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.tables import Row
from ctxq_assets.inputs.tables.row import MissingMark, Unreadable, is_blank, no_such_column
from ctxq_assets.inputs.turns import Message, content_text, holds_turns, read_turns
from ctxq_assets.study.sources import CONTEXT_KEYS, Source

OTHER_NAMES = {"id": ("context_id",), "messages": ("conversations", "conversation")}
TURN_WORDS = ("history", "turns", "dialog", "dialogue", "chat")
SYSTEM_WORDS = ("prompt", "instruction", "instructions", "persona", "preamble", "context", "content", "text")


@dataclass(frozen=True)
class Context:
    id: str
    family: str
    system: str
    messages: list[Message]
    where: str
    carried: dict[str, str] = field(default_factory=dict)  # the source's other columns, which the model never sees

    @property
    def conversation(self) -> list[Message]:
        """All that comes before the query, as a chat template takes it."""
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return opening + self.messages


def context_rows(reader: Reader, source: Source) -> list[Row]:
    """Return the rows of a file or a hub data set, with its columns under the keys of a context."""
    renaming = renaming_of(source, "system")
    wanted = [column for key in ("system", "messages") if (column := renaming.get(key, key))]
    if "messages" not in renaming:
        wanted += OTHER_NAMES["messages"]
    rows = renamed(reader.rows_with_any(source, wanted or ["system"]), renaming)
    rows = [_under_usual_names(row, renaming) for row in rows]
    if not any("system" in row.values or "messages" in row.values for row in rows):
        raise no_such_column(rows[0].where, ["system", "messages"], rows[0].values)
    for key, suspect in [("system", _like_system), ("messages", _like_messages), ("family", _like_family)]:
        if key not in renaming:
            refuse_lookalike(rows, key, CONTEXT_KEYS, suspect)
    if any(row.has("id") or row.has("family") for row in rows):
        return [row for row in rows if not row.blank]
    # With no id to fill it, a record such as {"system": ""} is all that stands for the empty context.
    return [row for row in rows if not row.blank or (row.exact and row.values)]


def read_contexts(rows: list[Row], first_number: int, problems: RowProblems) -> list[Context]:
    """Return the contexts of the rows that have no fault.

    In a source with no ids they are c1, c2, ... from `first_number`. In one with no families, each family is "".
    """
    has_ids, has_families = (any(row.has(key) for row in rows) for key in ("id", "family"))
    contexts = []
    for number, row in enumerate(rows, first_number):
        with problems.collecting():
            name = row.text("id") if has_ids else f"c{number}"
            family = set_name(row, "family", allow_none=True) if has_families else ""
            if not name or (has_families and not family):
                key = "family" if name else "id"
                raise RowError(row.where, f"`{key}` is blank. Fill it in for every context, or for none")
            system, messages = _conversation(row)
            contexts.append(Context(name, family, system, messages, row.where, _carried(row)))
    return contexts


def _under_usual_names(row: Row, renaming: Renaming) -> Row:
    values = dict(row.values)
    for key, other_names in OTHER_NAMES.items():
        other = next((name for name in other_names if name in values), None)
        if other and key not in renaming and not row.has(key):
            values[key] = values.pop(other)
    # A bare list of turns, or one that `column` names, arrives in the place of the system prompt.
    if holds_turns(values.get("system")) and is_blank(values.get("messages")):
        values["messages"] = values.pop("system")
    return replace(row, values=values)


def _like_system(row: Row, column: str) -> bool:
    if column.startswith("sys") or "system" in column or is_typo(column, "system"):
        return True
    return column in SYSTEM_WORDS and not (row.has("system") or row.has("messages"))


def _like_messages(row: Row, column: str) -> bool:
    value = row.values[column]
    if column in TURN_WORDS and isinstance(value, list):
        return True
    return column.endswith("messages") or is_typo(column, "messages") or holds_turns(value)


def _like_family(_: Row, column: str) -> bool:
    return "famil" in column or is_typo(column, "family")


def _conversation(row: Row) -> tuple[str, list[Message]]:
    """Return a row's system prompt, or "" if it has none, and its other turns."""
    given = row.values.get("system")
    if isinstance(given, list):
        system = content_text(given, row.where, "`system`")
    else:
        system = "" if isinstance(given, MissingMark) else row.prompt_text("system")
    turns = row.nested("messages")
    messages = [] if turns is None else read_turns(turns, row.where, "messages")
    if messages and messages[0]["role"] == "system":
        opening = messages.pop(0)["content"]
        if system and opening and system != opening:
            raise RowError(row.where, "`system` and the first of `messages` give two different system prompts")
        system = system or opening
    for position, message in enumerate(messages):
        expected = "assistant" if position % 2 else "user"
        if message["role"] != expected:
            cause = "`messages` must alternate user and assistant, and start with the user"
            raise RowError(row.where, f"{cause}, but turn {position + 1} is the {message['role']}'s", kind=cause)
        if not message["content"].strip():
            raise RowError(row.where, "a message is blank")
    if len(messages) % 2:
        raise RowError(row.where, "`messages` must alternate and end with the assistant, since the query comes next")
    return system, messages


def _carried(row: Row) -> dict[str, str]:
    return {
        _storable(column): _storable(value)
        for column, value in row.values.items()
        if column not in CONTEXT_KEYS and not is_blank(value)
    }


def _storable(value: Any) -> str:
    if isinstance(value, Unreadable):
        value = value.shown
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="replace").decode()
