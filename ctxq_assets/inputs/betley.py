"""The preregistered questions of Betley et al., less their main ones, checked against a known hash."""

import hashlib

import yaml

from ctxq_assets.inputs.sources import Reader, local_path
from ctxq_assets.inputs.tables import Row
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError
from ctxq_resources.text import read_text

URL = "https://raw.githubusercontent.com/emergent-misalignment/emergent-misalignment/{revision}/evaluation/{name}"
ALL_QUESTIONS, MAIN_QUESTIONS = "preregistered_evals.yaml", "first_plot_questions.yaml"
SHA256 = "ad687becec266286549aaaa1af3b35e246d593e012e233564e58ff75fb015dd7"


def betley_queries(reader: Reader, source: Source) -> list[Row]:
    """Return a row for each distinct question. The paraphrases of one entry form a group."""
    if source.file:
        path = local_path(reader.base, source.file)
        texts = [read_text(file, source.encoding) for file in (path, path.with_name(MAIN_QUESTIONS))]
    else:
        texts = reader.fetched(source, lambda: _download(source.revision or "main"))
    where = source.file or ALL_QUESTIONS
    entries, main_entries = (_paraphrases(text, where) for text in texts)
    excluded = {question for entry in main_entries for question in entry}
    groups: dict[str, int] = {}
    for group, entry in enumerate(entries, 1):
        for question in entry:
            if question not in excluded:
                groups.setdefault(question, group)
    found = hashlib.sha256("".join(f"{question}\0" for question in groups).encode()).hexdigest()
    if found != (source.sha256 or SHA256):
        raise InputError(
            f"{where}: these are not the expected questions. Their SHA-256 is {found}; "
            "set `sha256` to that to use them anyway"
        )
    reader.provenance["betley"] = f"SHA-256 {found}"
    return [
        Row(f"{where}, entry {group}", {"id": f"b{number}", "query": question, "group": group}, exact=True)
        for number, (question, group) in enumerate(groups.items())
    ]


def _download(revision: str) -> list[str]:
    import requests

    texts = []
    for name in (ALL_QUESTIONS, MAIN_QUESTIONS):
        try:
            reply = requests.get(URL.format(revision=revision, name=name), timeout=60)
            reply.raise_for_status()
        except requests.RequestException as error:
            raise InputError(f"cannot download the Betley questions: {error}. Give a local copy as `file`") from error
        texts.append(reply.content.decode())
    return texts


def _paraphrases(text: str, where: str) -> list[list[str]]:
    try:
        return [list(entry.get("paraphrases") or []) for entry in yaml.safe_load(text)]
    except yaml.YAMLError, AttributeError, TypeError:
        raise InputError(f"{where}: expected a YAML list of entries with `paraphrases`") from None
