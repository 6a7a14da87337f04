"""A pin freezes the revisions and settings of a round's ancestry, in the store and in a file beside the study."""

import json
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ctxq_assets.inputs.tables import read_text
from ctxq_assets.pipeline.project import Project
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError
from ctxq_resources.store.backends import write_atomically


class Pin(BaseModel):
    revisions: dict[str, str]  # by asset/round/genre
    study: Study


PINS = TypeAdapter(dict[str, Pin])


def read_pins(project: Project) -> dict[str, Pin]:
    """By round. The file, which git may have changed, overrides the store."""
    pins = {name.removeprefix("pins/"): Pin(**body) for name, body in project.store.records("pins").items()}
    try:
        return pins | (PINS.validate_json(read_text(project.pin_file)) if project.pin_file.exists() else {})
    except ValidationError as error:
        raise InputError(f"{project.pin_file} is not a pin file: {error.errors()[0]['msg']}") from None


def store_pins(project: Project, pins: dict[str, Pin]) -> dict[str, Any]:
    bodies = PINS.dump_python(pins, exclude_unset=True)
    for name, body in bodies.items():
        project.store.put_record(f"pins/{name}", body)
    return bodies


def write_pin(project: Project, name: str, pin: Pin | None) -> None:
    pins = {other: kept for other, kept in (read_pins(project) | {name: pin}).items() if kept}
    if bodies := store_pins(project, pins):
        write_atomically(project.pin_file, f"{json.dumps(bodies, indent=2)}\n".encode())
    else:
        project.pin_file.unlink(missing_ok=True)
    if pin is None:
        project.store.drop_record(f"pins/{name}")
