"""A pin freezes the revisions and settings of a round's ancestry, in the store and in a file beside the study."""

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


def _folder(project: Project) -> str:
    return f"pins/{project.path.stem}"


def read_pins(project: Project) -> dict[str, Pin]:
    """By round. The file, which git may have changed, overrides the store."""
    if not (project.pin_file and project.pin_file.exists()):
        return {name.rpartition("/")[2]: Pin(**body) for name, body in project.store.records(_folder(project)).items()}
    try:
        return PINS.validate_json(read_text(project.pin_file))
    except ValidationError as error:
        raise InputError(f"{project.pin_file} is not a pin file: {error.errors()[0]['msg']}") from None


def store_pins(project: Project, pins: dict[str, Pin]) -> None:
    stored = project.store.records(_folder(project))
    for name, body in PINS.dump_python(pins, exclude_unset=True).items():
        if stored.pop(f"{_folder(project)}/{name}", None) != body:
            project.store.put_record(f"{_folder(project)}/{name}", body)
    for name in stored:
        project.store.drop_record(name)


def write_pin(project: Project, name: str, pin: Pin | None) -> None:
    """The file stays when it is empty, so that an undone pin reaches others through git too."""
    pins = {other: kept for other, kept in (read_pins(project) | {name: pin}).items() if kept}
    if project.pin_file:
        write_atomically(project.pin_file, PINS.dump_json(pins, exclude_unset=True, indent=2) + b"\n")
    store_pins(project, pins)
