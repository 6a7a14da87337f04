"""Keep report/figures/ in step with the drawings: each one's pictures, spec and numbers."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from ctxq_assets.report.escaping import inert
from ctxq_assets.report.figures import FIGURES
from ctxq_assets.report.figures.drawing import Choice, Drawing
from ctxq_assets.report.pictures import SUFFIXES, render_all
from ctxq_assets.report.reading import Record
from ctxq_resources.store.backends import write_atomically

SPEC, NUMBERS = "vl.json", "csv"


def save_figures(drawings: Mapping[str, Drawing], folder: Path) -> dict[str, str]:
    """Writes the files that have changed, removes those of absent figures, and returns why any picture failed."""
    specs, texts, tables = {}, {}, {}
    for name, whole in drawings.items():
        drawing = whole.at_the_headline_layer()
        tables[name] = _as_csv(drawing.numbers())
        for stem, choice in _pictured(name, drawing):
            specs[stem] = drawing.spec(choice)
            texts[stem] = json.dumps(specs[stem]).encode()
    changed = {stem: spec for stem, spec in specs.items() if not _is_saved(folder, stem, texts[stem])}
    failures = {}
    for stem, pictures in render_all(changed).items():
        (folder / f"{stem}.{SPEC}").unlink(missing_ok=True)  # it is written last, as the sign that the rest are whole
        if isinstance(pictures, str):
            failures[stem] = pictures
            continue
        for suffix, data in (pictures | {SPEC: texts[stem]}).items():
            write_atomically(folder / f"{stem}.{suffix}", data)
    for name, table in tables.items():
        write_atomically(folder / f"{name}.{NUMBERS}", table)

    kept = {f"{stem}.{suffix}" for stem in specs.keys() - failures for suffix in (*SUFFIXES, SPEC)}
    for name in FIGURES:
        for suffix in (*SUFFIXES, SPEC):
            for file in (*folder.glob(f"{name}.{suffix}"), *folder.glob(f"{name}.genre-*.{suffix}")):
                if file.name not in kept:
                    file.unlink()
        if name not in tables:
            (folder / f"{name}.{NUMBERS}").unlink(missing_ok=True)
    return failures


def _pictured(name: str, drawing: Drawing) -> Iterator[tuple[str, Choice]]:
    """Yields the choices that are saved as pictures, with their files' stem. A main figure has one for each genre."""
    first, *others = drawing.choices
    yield name, first
    if FIGURES[name].section == "main":
        for choice in others:
            if choice | {"genre": first["genre"]} == first:
                yield f"{name}.genre-{choice['genre'].strip()}", choice


def _is_saved(folder: Path, stem: str, spec: bytes) -> bool:
    all_there = all((folder / f"{stem}.{suffix}").exists() for suffix in (*SUFFIXES, SPEC))
    return all_there and (folder / f"{stem}.{SPEC}").read_bytes() == spec


def _as_csv(rows: list[Record]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([inert(value) if isinstance(value, str) else value for value in row.values()] for row in rows)
    return text.getvalue().encode()
