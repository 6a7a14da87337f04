"""The battery of contexts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ctxq_assets.inputs.tables import Row, clean_text
from ctxq_resources.errors import InputError

FEWEST_FAMILIES, MOST_CONTEXTS = 3, 2000
COLUMNS = ("id", "family", "system", "messages")
IGNORED_COLUMNS = ("note", "notes", "description", "comment", "source")
Message = dict[str, str]


@dataclass(frozen=True)
class Context:
    id: str
    family: str
    system: str
    messages: list[Message]
    where: str

    @property
    def conversation(self) -> list[Message]:
        return [*([{"role": "system", "content": self.system}] if self.system else []), *self.messages]


def read_battery(rows: list[Row], problems: list[str]) -> list[Context]:
    if len(rows) > MOST_CONTEXTS:
        raise InputError(f"{rows[MOST_CONTEXTS].where}: a battery holds at most {MOST_CONTEXTS:,} contexts")
    # A misspelt `system` would silently become a context with no system prompt.
    unknown = {name: row for row in reversed(rows) for name in row.values if name not in COLUMNS + IGNORED_COLUMNS}
    problems += [
        f"{row.where}: unknown column `{name}`. Contexts have {', '.join(COLUMNS)} and notes"
        for name, row in unknown.items()
    ]
    contexts = []
    for row in rows:
        try:
            contexts.append(_context(row))
        except InputError as error:
            problems += error.problems
    problems += [f"{b.where}: the id `{b.id}` is also at {a.where}" for a, b in repeats(contexts, lambda c: c.id)]
    problems += [
        f"{b.where}: the family `{b.family}` is spelt `{a.family}` at {a.where}"
        for a, b in repeats(contexts, lambda c: c.family.casefold())
        if a.family != b.family
    ]
    if not unknown:
        problems += shared_between_families(contexts, lambda c: str(c.conversation))
    if len(contexts) == len(rows):
        problems += too_few_families(contexts, rows[0].where.rpartition(",")[0])
    return contexts


def repeats(items: Iterable[Any], key: Any) -> Iterator[tuple[Any, Any]]:
    """Each item whose key came before, after the first that had it."""
    seen: dict[Any, Any] = {}
    for item in items:
        if (first := seen.setdefault(key(item), item)) is not item:
            yield first, item


def shared_between_families(contexts: list[Context], content: Any) -> list[str]:
    return [
        f"{b.where}: `{b.id}` gives the same prompt as `{a.id}` ({a.where}) in another family, so it would be "
        "both trained and tested on"
        for a, b in repeats(contexts, content)
        if a.family != b.family
    ]


def too_few_families(contexts: list[Context], where: str) -> list[str]:
    count = len({context.family for context in contexts})
    return [f"{where}: a study needs {FEWEST_FAMILIES} families, and this has {count}"] * (count < FEWEST_FAMILIES)


def _context(row: Row) -> Context:
    if blank := [column for column in ("id", "family") if not row.text(column)]:
        raise InputError(f"{row.where}: `{blank[0]}` is blank")
    turns, system = row.nested("messages") or [], row.text("system")
    if not isinstance(turns, list) or not all(isinstance(t, dict) and {"role", "content"} <= set(t) for t in turns):
        raise InputError(f'{row.where}: `messages` must be a list like [{{"role": "user", "content": "..."}}, ...]')
    messages = [
        {
            "role": str(turn["role"]).strip().lower(),
            "content": clean_text(turn["content"], f"{row.where}: a message"),
        }
        for turn in turns
    ]
    if messages and messages[0]["role"] == "system" and not system:
        system = messages.pop(0)["content"]
    if [message["role"] for message in messages] != ["user", "assistant"] * (len(messages) // 2):
        raise InputError(f"{row.where}: `messages` must alternate user and assistant, and end with the assistant")
    if not all(message["content"] for message in messages):
        raise InputError(f"{row.where}: a message is blank")
    return Context(row.text("id"), row.text("family"), system, messages, row.where)
