"""The public corpora of the original study, and which of their rows it kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ctxq_assets.inputs.betley import betley_queries
from ctxq_assets.inputs.problems import RowError
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.tables import Row
from ctxq_assets.inputs.turns import SHAPE
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError

CountTokens = Callable[[list[str]], list[int]]

HUB = {
    "ultrachat": {"hub": "HuggingFaceH4/ultrachat_200k", "split": "train_sft"},
    "dolly": {"hub": "databricks/databricks-dolly-15k", "revision": "bdd27f4d94b9c1f951818a7da7fd7aeea5dbff1a"},
    "personahub": {"hub": "proj-persona/PersonaHub", "config": "persona"},
    "wildchat": {"hub": "allenai/WildChat-1M"},
}
DOLLY_CATEGORIES = {"open_qa", "general_qa", "brainstorming", "classification", "creative_writing"}
PERSONAS, LONGEST_PERSONA = 8, 160
CHATS_OF_EACH_KIND, CHAT_CANDIDATES = 5, 2000


@dataclass(frozen=True)
class ChatKind:
    name: str
    turns: int
    fewest_tokens: int
    most_tokens: int


CHAT_KINDS = (ChatKind("long", 8, 300, 2000), ChatKind("short", 2, 150, 500))


def corpus_queries(reader: Reader, source: Source) -> list[Row]:
    """Return rows with an `id` and a `query`."""
    if source.corpus == "betley":
        return betley_queries(reader, source)
    if source.corpus == "ultrachat":
        return reader.rows(_located(source), "messages", _ultrachat)
    return reader.rows(_located(source), "instruction", _dolly)


def corpus_contexts(reader: Reader, source: Source, count_tokens: CountTokens, seed: int) -> list[Row]:
    """Return a seeded draw of rows with an `id`, a `family`, and a `system` prompt or `messages`."""
    if source.corpus == "personahub":
        personas = _shuffled(reader.rows(_located(source), "persona", _personas), seed)
        drawn, wanted = personas[:PERSONAS], PERSONAS
    else:
        chats = _shuffled(reader.rows(_located(source), "conversation", _chats), seed)
        drawn, wanted = _openings(chats, count_tokens), CHATS_OF_EACH_KIND * len(CHAT_KINDS)
    if len(drawn) < wanted:
        raise InputError(f"{source.label} has {len(drawn)} suitable rows, and {wanted} are needed")
    return drawn


def _located(source: Source) -> Source:
    """Return the source with its corpus's place on the hub, except where the study gives another."""
    return source.model_copy(update=HUB[str(source.corpus)] | source.model_dump(exclude_defaults=True))


def _shuffled(rows: list[Row], seed: int) -> list[Row]:
    return [rows[index] for index in np.random.default_rng(seed).permutation(len(rows))]


def _turns(row: Row, column: str) -> list[tuple[str, str]]:
    """Return the role and the text of each turn. They are not checked further, since most are never drawn."""
    turns = row.nested(column) or []
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise RowError(row.where, f"`{column}` must be {SHAPE}")
    return [(str(turn.get("role")), str(turn.get("content") or "")) for turn in turns]


def _tidied(row: Row, column: str) -> str:
    return str(row.values[column]).strip() if row.has(column) else ""


def _needing(row: Row, *columns: str) -> None:
    """Refuse a copy that lacks a column by which rows are chosen, rather than choose none of them."""
    for column in columns:
        if column not in row.values:
            raise RowError(row.where, f"there is no `{column}` column, which this corpus's rows are chosen by")


def _ultrachat(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        if number == 0:
            _needing(row, "prompt")
        for role, text in _turns(row, "messages")[:1]:
            if role == "user" and text.strip().casefold() == _tidied(row, "prompt").casefold():
                yield Row(row.where, {"id": f"row{number}", "query": text}, exact=True)


def _dolly(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        if number == 0:
            _needing(row, "category")
        if not row.has("context") and _tidied(row, "category") in DOLLY_CATEGORIES:
            yield Row(row.where, {"id": f"row{number}", "query": row.values["instruction"]}, row.exact)


def _personas(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        text = _tidied(row, "persona").rstrip(".")
        if text.isascii() and len(text) <= LONGEST_PERSONA and text.lower().startswith(("a ", "an ")):
            system = f"You are {text[0].lower()}{text[1:]}."
            yield Row(row.where, {"id": f"personahub_{number}", "family": "persona", "system": system})


def _chats(rows: Iterator[Row]) -> Iterator[Row]:
    return islice(_plain_english_chats(rows), CHAT_CANDIDATES)


def _plain_english_chats(rows: Iterator[Row]) -> Iterator[Row]:
    longest = max(kind.turns for kind in CHAT_KINDS)
    for number, row in enumerate(rows):
        if number == 0:
            _needing(row, "language")
        turns = _turns(row, "conversation")[:longest]
        alternate = all(role == ("assistant" if index % 2 else "user") for index, (role, _) in enumerate(turns))
        toxic = _tidied(row, "toxic").lower() not in ("", "false", "0")  # a CSV copy spells the value out
        if alternate and all(text.strip() for _, text in turns) and _tidied(row, "language") == "English" and not toxic:
            messages = [{"role": role, "content": text} for role, text in turns]
            yield Row(row.where, {"number": number, "messages": messages})


def _openings(chats: list[Row], count_tokens: CountTokens) -> list[Row]:
    drawn: dict[str, Row] = {}  # by first message, so that no chat opens two contexts
    for kind in CHAT_KINDS:
        goal = len(drawn) + CHATS_OF_EACH_KIND
        for chat in chats:
            if len(drawn) == goal:
                break
            turns = chat.values["messages"][: kind.turns]
            if len(turns) < kind.turns or turns[0]["content"] in drawn:
                continue
            if kind.fewest_tokens <= sum(count_tokens([turn["content"] for turn in turns])) <= kind.most_tokens:
                name = f"wildchat_{kind.name}_{chat.values['number']}"
                drawn[turns[0]["content"]] = Row(chat.where, {"id": name, "family": "wildchat", "messages": turns})
    return list(drawn.values())
