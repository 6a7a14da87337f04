"""Find the study's model, in a folder or on the hub, and settle exactly which it is."""

from dataclasses import asdict

from ctxq_assets.lineage.fingerprints import Fingerprints
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.model import Model
from ctxq_assets.study.schema import Study
from ctxq_resources.compute.task import HubRepository
from ctxq_resources.model.folders import Folders
from ctxq_resources.model.identity import ADAPTER_CONFIG, CONFIG, Location, ModelIdentity
from ctxq_resources.model.vllm_engine import has_vllm
from ctxq_resources.store.hashing import digest

TEMPLATE_FILES = ("tokenizer_config.json", "chat_template.jinja", "chat_template.json")


def _folders(project: Project) -> Folders:
    return Folders(project.path.parent, Fingerprints(project.home.folder).of_file)


def model_fingerprint(project: Project, model: Model) -> str:
    files = _folders(project).fingerprints(model.name, model.adapter), _template_hashes(project, model.chat_template)
    return digest(model.model_dump(exclude={"device_map"}), *files, _gpus_elsewhere(project.study))


def _gpus_elsewhere(study: Study) -> bool:
    """Says whether the model will run on GPUs that the machine which resolves it need not have."""
    return study.remote is not None and study.remote.has_gpus


def _template_hashes(project: Project, choice: str | None) -> list[str]:
    """Returns a hash of each local file from which `model.chat_template` may take its text."""
    if choice is None:
        return []
    folders = _folders(project)
    path = folders.path(choice)
    files = [path, *(path / name for name in TEMPLATE_FILES)]
    return [folders.hash_file(file) for file in files if file.is_file()]


def model_location(project: Project, model: ModelIdentity) -> Location:
    """Returns where to load a model from, and refuses a folder whose weights have changed since."""
    return _folders(project).locate(model)


def repositories_of(model: ModelIdentity) -> list[HubRepository]:
    """Lists what of a model and its adapter comes from the hub."""
    repositories = [] if model.hashes else [HubRepository(model.name, model.commit, CONFIG)]
    if model.adapter and not model.adapter.hashes:
        repositories.append(HubRepository(model.adapter.name, model.adapter.commit, ADAPTER_CONFIG))
    return repositories


def device_map_of(step: Step) -> str | None:
    """Returns how a step's model is spread over GPUs. That decides no result, so no pin holds it."""
    live = step.project.study
    return live.compare.get(step.round.model, live.model).device_map


class StudyModel:
    """Each of a study's models is resolved once and stored, so that its results stay current on any machine."""

    def __init__(self, project: Project, spec: Model) -> None:
        self.project, self.spec, self.folders = project, spec, _folders(project)
        settings = self.spec.model_dump(include={"name", "revision", "dtype", "engine", "trust_remote_code"})
        if self.spec.adapter:
            settings["adapter"] = self.spec.adapter
        self.record = f"models/{digest(settings, *self.folders.fingerprints(self.spec.name, self.spec.adapter))}"

    def identify(self) -> tuple[ModelIdentity, Location]:
        identity = self._identity()
        return identity, self.folders.locate(identity)

    def _identity(self) -> ModelIdentity:
        spec, rented = self.spec, _gpus_elsewhere(self.project.study)
        record = self.project.store.record(self.record)
        stored = ModelIdentity.of(record) if record and (record["for_gpu"] or not rented) else None
        if stored and stored.architecture:
            return stored

        from ctxq_resources.model.resolving import Request, completed, resolve

        engine = spec.engine
        if engine == "auto" and self.project.study.slurm and not has_vllm():  # the nodes run this very environment
            engine = "transformers"
        request = Request(
            name=spec.name,
            revision=spec.revision,
            adapter=spec.adapter,
            dtype=spec.dtype,
            engine=engine,
            remote_code=spec.trust_remote_code,
            rented_gpu=rented,
        )
        return completed(stored, request, self.folders) if stored else resolve(request, self.folders)

    def keep(self, identity: ModelIdentity) -> None:
        """Stores the identity. That waits until the study has proved valid."""
        self.project.store.put_record(self.record, asdict(identity))
