"""Read the turns of a chat, as OpenAI, ShareGPT and their kin write them."""

import re
from typing import Any

from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.tables.row import as_text

Message = dict[str, str]  # `role` and `content`, as chat templates take them

ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "text", "parts")
TOOL_KEYS = ("tool_calls", "function_call")
TEXT_PARTS = ("text", "input_text", "output_text")
ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "model", "ai", "bot"], "assistant"),
}
WRITTEN_TURNS = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']\s*:.*\]\s*""", re.DOTALL)
SHAPE = 'a list like [{"role": "user", "content": "..."}, ...]'


def holds_turns(value: Any) -> bool:
    """Return whether a value is a list of turns with roles, or such a list written out in a CSV cell."""
    if isinstance(value, str):
        return bool(WRITTEN_TURNS.fullmatch(value))
    return isinstance(value, list) and any(isinstance(turn, dict) and set(ROLE_KEYS) & set(turn) for turn in value)


def read_turns(turns: Any, where: str, column: str) -> list[Message]:
    """Return each turn's role (system, user or assistant) and its exact text."""
    if not isinstance(turns, list):
        raise RowError(where, f"`{column}` must be {SHAPE}")
    return [_message(turn, where, column) for turn in turns]


def first_user_text(turns: list[Any], where: str, column: str) -> str:
    """Return what the user says first, or "" if nothing. A turn with no role is the user's."""
    for turn in turns:
        if isinstance(turn, str):
            return as_text(turn, where, "a turn")
        if _field(turn, ROLE_KEYS) is None and _field(turn, CONTENT_KEYS) is not None:
            return content_text(_field(turn, CONTENT_KEYS), where, "a turn")
        if _role(turn, where, column) == "user":
            return _message(turn, where, column)["content"]
    return ""


def content_text(content: Any, where: str, what: str) -> str:
    """Return the text of a string, or of content parts, which are joined with nothing between them."""
    if not isinstance(content, list):
        return as_text(content, where, what)
    texts = []
    for part in content:
        if not isinstance(part, dict):
            raise RowError(where, f'{what} must be text, or a list of parts like {{"type": "text", "text": "..."}}')
        kind = part.get("type") or "text"
        if kind not in TEXT_PARTS or part.get("text") is None:
            raise RowError(where, f"{what} has a part of type `{kind}` that is not plain text. Only text is supported")
        texts.append(as_text(part["text"], where, what))
    return as_text("".join(texts), where, what)


def _role(turn: Any, where: str, column: str) -> str:
    given = _field(turn, ROLE_KEYS)
    if given is None:
        raise RowError(where, f"`{column}` must be {SHAPE}")
    role = str(given).strip().lower()
    if role not in ROLES:
        raise RowError(where, f"a turn has the role `{role}`. Only system, user and assistant are supported")
    return ROLES[role]


def _message(turn: Any, where: str, column: str) -> Message:
    role = _role(turn, where, column)
    if _field(turn, TOOL_KEYS):
        raise RowError(where, "a turn calls a tool. Only text is supported")
    if not any(str(key).strip().lower() in CONTENT_KEYS for key in turn):
        raise RowError(where, f"`{column}` must be {SHAPE}")
    return {"role": role, "content": content_text(_field(turn, CONTENT_KEYS), where, "a message")}


def _field(turn: Any, keys: tuple[str, ...]) -> Any:
    """Return the first of these fields that has a value. Parquet gives every turn the fields of all turns."""
    if not isinstance(turn, dict):
        return None
    fields = {str(key).strip().lower(): value for key, value in turn.items()}
    return next((fields[key] for key in keys if fields.get(key) is not None), None)
