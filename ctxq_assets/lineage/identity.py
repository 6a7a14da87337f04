"""Tell apart the studies that share a store, whatever their files are called and wherever they are moved.

A study's id stands in a label beside it: `study.id` for `study.yaml`.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from ctxq_assets.lineage.records import read_studies
from ctxq_assets.study.load import TEMPLATES
from ctxq_resources.errors import StoreError
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest

DEMO = TEMPLATES / "demo" / "study.yaml"
PLAIN_NAME = re.compile(r"[^/\\\x00-\x1f]+")


def recorded_path(path: Path, home: Path) -> str:
    """Returns a path that stays true when the study and its home are moved or copied together."""
    if path == DEMO:
        return "demo"
    return os.path.relpath(path.parent.resolve() / path.name, home)


def identify(path: Path, home: Path, store: Store) -> str:
    """Returns the id of the study at `path`, or a new one. It writes nothing."""
    studies, here = read_studies(store), recorded_path(path, home)
    label = _label(path)
    if label:
        known_at = studies[label].path if label in studies else None
        is_copy = known_at is not None and known_at != here and _label(home / known_at) == label
        if not is_copy:
            return label
    # The demo, a study in a read-only folder, and one that 0.1.0 ran have no label.
    unlabelled = {study_id: record for study_id, record in studies.items() if not record.labelled}
    for study_id, record in unlabelled.items():
        if record.path == here:
            return study_id
    namesake = unlabelled.get(path.stem)  # 0.1.0 knew a study by its file's stem
    if namesake and namesake.path != "demo" and not (namesake.path and (home / namesake.path).exists()):
        return path.stem
    return digest(str(path), sorted(studies))


def write_label(path: Path, study_id: str) -> bool:
    """Puts the id beside the study where it can, and says whether it now stands there."""
    if path != DEMO and _label(path) != study_id:
        with suppress(StoreError):
            write_atomically(path.with_suffix(".id"), f"{study_id}\n".encode())
    return _label(path) == study_id


def _label(path: Path) -> str | None:
    try:
        text = path.with_suffix(".id").read_text("utf-8-sig").strip()
    except OSError, UnicodeDecodeError:
        return None
    return text if path.exists() and PLAIN_NAME.fullmatch(text) else None
