"""Find the study's model, in a folder or on the hub, and settle exactly which it is."""

from dataclasses import asdict

from ctxq_assets.inputs.sources import local_path
from ctxq_assets.lineage.fingerprints import Fingerprints
from ctxq_assets.lineage.project import Project
from ctxq_resources.errors import CtxqError, InputError
from ctxq_resources.model.identity import MODEL_SUFFIXES, ModelIdentity, resolve, weight_hashes
from ctxq_resources.store.hashing import digest

TEMPLATE_FILES = ("tokenizer_config.json", "chat_template.jinja", "chat_template.json")


def folder_hashes(project: Project, name: str) -> dict[str, str]:
    """Returns a hash of each file of a model in a folder, and nothing for a model on the hub."""
    folder, fingerprints = local_path(project.path.parent, name), Fingerprints(project.home.folder)
    if not (folder / "config.json").is_file():
        return {}
    files = (file for file in sorted(folder.iterdir()) if file.suffix in MODEL_SUFFIXES and file.is_file())
    return {file.name: fingerprints.of_file(file) for file in files}


def model_fingerprint(project: Project) -> str:
    model = project.study.model
    files = folder_hashes(project, model.name), _template_hashes(project)
    return digest(model.model_dump(exclude={"device_map"}), *files, bool(project.study.gce))


def _template_hashes(project: Project) -> list[str]:
    """Returns a hash of each local file from which `model.chat_template` may take its text."""
    choice = project.study.model.chat_template
    if choice is None:
        return []
    path, fingerprints = local_path(project.path.parent, choice), Fingerprints(project.home.folder)
    files = [path, *(path / name for name in TEMPLATE_FILES)]
    return [fingerprints.of_file(file) for file in files if file.is_file()]


def model_location(project: Project, model: ModelIdentity) -> str:
    """Returns where to load a model from, and refuses a folder whose weights have changed since."""
    if not model.hashes:
        return model.name
    folder = local_path(project.path.parent, model.name)
    if weight_hashes(folder_hashes(project, model.name)) != weight_hashes(model.hashes):
        raise CtxqError(f"{folder} no longer holds the weights that these prompts' other results came from")
    return str(folder)


class StudyModel:
    """The study's model is resolved once and stored, so that its results stay current on any machine."""

    def __init__(self, project: Project) -> None:
        self.project, self.spec = project, project.study.model
        self.folder = local_path(project.path.parent, self.spec.name)
        self.hashes = folder_hashes(project, self.spec.name)
        self.location = str(self.folder) if self.hashes else self.spec.name
        settings = self.spec.model_dump(include={"name", "revision", "dtype", "engine", "trust_remote_code"})
        self.record = f"models/{digest(settings, self.hashes)}"

    def identify(self) -> ModelIdentity:
        spec, rented = self.spec, bool(self.project.study.gce)
        if not self.hashes and (spec.name.startswith((".", "/", "~")) or self.folder.is_dir()):
            raise InputError(f"model: `{spec.name}` is not a folder that holds a config.json")
        stored = self.project.store.record(self.record)
        if stored and (stored["for_gpu"] or not rented):
            return ModelIdentity(**stored)
        return resolve(
            spec.name,
            self.location,
            self.hashes,
            revision=spec.revision,
            dtype=spec.dtype,
            engine=spec.engine,
            remote_code=spec.trust_remote_code,
            rented_gpu=rented,
        )

    def keep(self, identity: ModelIdentity) -> None:
        """Stores the identity. That waits until the study has proved valid."""
        self.project.store.put_record(self.record, asdict(identity))
