"""Pins are kept in the store, and in a file beside the study that is fit for git."""

from pydantic import TypeAdapter, ValidationError

from ctxq_assets.inputs.tables import read_text
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.records import Pin
from ctxq_resources.errors import InputError
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.files import Store

PINS = TypeAdapter(dict[str, Pin])


def stored_pins(store: Store, study_id: str) -> dict[str, Pin]:
    records = store.records(f"pins/{study_id}")
    return {name.rpartition("/")[2]: Pin(**body) for name, body in records.items()}


def read_pins(project: Project) -> dict[str, Pin]:
    """Returns the pins by round. The file, which git may have changed, overrides the store."""
    if not project.pin_file.exists():
        return stored_pins(project.store, project.study_id)
    try:
        return PINS.validate_json(read_text(project.pin_file))
    except ValidationError as error:
        raise InputError(f"{project.pin_file} is not a pin file: {error.errors()[0]['msg']}") from None


def store_pins(project: Project, pins: dict[str, Pin]) -> None:
    folder = f"pins/{project.study_id}"
    stored = project.store.records(folder)
    for name, body in PINS.dump_python(pins, exclude_unset=True).items():
        if stored.pop(f"{folder}/{name}", None) != body:
            project.store.put_record(f"{folder}/{name}", body)
    for name in stored:
        project.store.drop_record(name)


def write_pins(project: Project, pins: dict[str, Pin]) -> None:
    """The file stays when it is empty, so that an undone pin reaches others through git too."""
    write_atomically(project.pin_file, PINS.dump_json(pins, exclude_unset=True, indent=2) + b"\n")
    store_pins(project, pins)
