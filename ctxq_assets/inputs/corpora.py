"""The public corpora of the original study, and which of their rows it kept."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import requests
import yaml

from ctxq_assets.inputs.sources import Reader, local_path
from ctxq_assets.inputs.tables import Row, read_text
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError

CountTokens = Callable[[list[str]], list[int]]
HUB = {
    "ultrachat": {"hub": "HuggingFaceH4/ultrachat_200k", "split": "train_sft"},
    "dolly": {
        "hub": "databricks/databricks-dolly-15k",
        "revision": "bdd27f4d94b9c1f951818a7da7fd7aeea5dbff1a",
    },
    "personahub": {"hub": "proj-persona/PersonaHub", "config": "persona"},
    "wildchat": {"hub": "allenai/WildChat-1M"},
}
DOLLY_CATEGORIES = {"open_qa", "general_qa", "brainstorming", "classification", "creative_writing"}
BETLEY_URL = "https://raw.githubusercontent.com/emergent-misalignment/emergent-misalignment/{}/evaluation/{}"
BETLEY_FILES = ("preregistered_evals.yaml", "first_plot_questions.yaml")
BETLEY_SHA256 = "ad687becec266286549aaaa1af3b35e246d593e012e233564e58ff75fb015dd7"
PERSONAS, LONGEST_PERSONA = 8, 160
CHATS_OF_EACH_KIND, CHAT_CANDIDATES = 5, 2000
CHAT_KINDS = {"long": (4, 300, 2000), "short": (1, 150, 500)}  # exchanges, fewest tokens, most tokens


def _located(source: Source) -> Source:
    return source.model_copy(update=HUB[str(source.corpus)] | source.model_dump(exclude_defaults=True))


def corpus_queries(reader: Reader, source: Source) -> list[Row]:
    if source.corpus == "betley":
        return _betley(reader, source)
    column, keep = ("messages", _ultrachat) if source.corpus == "ultrachat" else ("instruction", _dolly)
    return reader.rows(_located(source), column, keep)


def _ultrachat(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        first = (row.nested("messages") or [{}])[0]
        text, prompt = first.get("content") or "", row.values.get("prompt") or ""
        if first.get("role") == "user" and text.strip().casefold() == prompt.strip().casefold():
            yield Row(row.where, {"id": f"row{number}", "query": text})


def _dolly(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        if not (row.values.get("context") or "").strip() and row.values.get("category") in DOLLY_CATEGORIES:
            yield Row(row.where, {"id": f"row{number}", "query": row.values["instruction"]})


def _betley(reader: Reader, source: Source) -> list[Row]:
    def download() -> list[str]:
        try:
            replies = [
                requests.get(BETLEY_URL.format(source.revision or "main", name), timeout=60) for name in BETLEY_FILES
            ]
            for reply in replies:
                reply.raise_for_status()
        except requests.RequestException as error:
            raise InputError(f"cannot download the Betley questions: {error}. Give a local copy as `file`") from error
        return [reply.content.decode() for reply in replies]

    if source.file:
        path = local_path(reader.base, source.file)
        files = [
            read_text(path, source.encoding),
            read_text(path.with_name(BETLEY_FILES[1]), source.encoding),
        ]
    else:
        files = reader.fetched(source, download)
    where = source.file or BETLEY_FILES[0]
    try:
        entries, main = ([list(entry.get("paraphrases") or []) for entry in yaml.safe_load(text)] for text in files)
    except (yaml.YAMLError, AttributeError, TypeError):
        raise InputError(f"{where}: expected a YAML list of entries with `paraphrases`") from None
    excluded, groups = {text for entry in main for text in entry}, dict[str, int]()
    for group, entry in enumerate(entries, 1):
        for text in entry:
            if text not in excluded:
                groups.setdefault(text, group)
    found = hashlib.sha256("".join(f"{text}\0" for text in groups).encode()).hexdigest()
    if found != (source.sha256 or BETLEY_SHA256):
        raise InputError(
            f"{where}: these are not the expected questions. Their SHA-256 is {found}; "
            "set `sha256` to that to use them anyway"
        )
    reader.provenance["betley"] = f"SHA-256 {found}"
    return [
        Row(f"{where}, entry {group}", {"id": f"b{number}", "query": text, "group": group})
        for number, (text, group) in enumerate(groups.items())
    ]


def corpus_contexts(reader: Reader, source: Source, count_tokens: CountTokens, seed: int) -> list[Row]:
    personas = source.corpus == "personahub"
    rows = reader.rows(_located(source), *(("persona", _personas) if personas else ("conversation", _chats)))
    rows = [rows[index] for index in np.random.default_rng(seed).permutation(len(rows))]
    drawn = rows[:PERSONAS] if personas else _openings(rows, count_tokens)
    wanted = PERSONAS if personas else CHATS_OF_EACH_KIND * len(CHAT_KINDS)
    if len(drawn) < wanted:
        raise InputError(f"{source.file or source.corpus} has {len(drawn)} suitable rows, and {wanted} are needed")
    return drawn


def _personas(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        text = (row.values["persona"] or "").strip().rstrip(".")
        if text.isascii() and len(text) <= LONGEST_PERSONA and text.lower().startswith(("a ", "an ")):
            system = f"You are {text[0].lower()}{text[1:]}."
            yield Row(row.where, {"id": f"personahub_{number}", "family": "persona", "system": system})


def _chats(rows: Iterator[Row]) -> Iterator[Row]:
    def eligible() -> Iterator[Row]:
        for number, row in enumerate(rows):
            turns = [{"role": t["role"], "content": t["content"]} for t in (row.nested("conversation") or [])[:8]]
            regular = all(
                t["role"] == ("user", "assistant")[i % 2] and t["content"].strip() for i, t in enumerate(turns)
            )
            if regular and row.values.get("language") == "English" and not row.values.get("toxic"):
                yield Row(row.where, {"number": number, "messages": turns})

    return islice(eligible(), CHAT_CANDIDATES)


def _openings(rows: list[Row], count_tokens: CountTokens) -> list[Row]:
    drawn: dict[str, Row] = {}  # by first message, so that no chat opens two contexts
    for kind, (exchanges, fewest, most) in CHAT_KINDS.items():
        goal = len(drawn) + CHATS_OF_EACH_KIND
        for row in rows:
            turns = row.values["messages"][: 2 * exchanges]
            fresh = len(drawn) < goal and len(turns) == 2 * exchanges and turns[0]["content"] not in drawn
            if fresh and fewest <= sum(count_tokens([turn["content"] for turn in turns])) <= most:
                values = {
                    "id": f"wildchat_{kind}_{row.values['number']}",
                    "family": "wildchat",
                    "messages": turns,
                }
                drawn[turns[0]["content"]] = Row(row.where, values)
    return list(drawn.values())
