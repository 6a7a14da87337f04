"""Read and check all of a study's inputs once. Each of the three assets then takes its share."""

from abc import abstractmethod
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from ctxq_assets.assets.inputs.model_files import StudyModel
from ctxq_assets.assets.inputs.sources import sources_now, sources_when_opened
from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.look_ahead import INPUTS_GROUP
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError
from ctxq_resources.gates import any_failed
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Output
from ctxq_resources.store.shards import Shelf

if TYPE_CHECKING:
    from ctxq_assets.inputs.prepare import Prepared

OUTPUT = TypeAdapter(Output)


class InputAsset(Asset):
    group = INPUTS_GROUP
    version = 2

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return super().nodes(study, round_) if round_.name == ROOT else []

    def sources(self, node: Node, project: Project) -> dict[str, str]:
        return sources_when_opened(project)

    @abstractmethod
    def outputs(self, prepared: Prepared, study: Study, store: Store) -> dict[Node, Output]:
        """Stores this asset's share of the checked inputs."""

    def build(self, step: Step, run: Run) -> Output:
        project = step.project
        shelf = Shelf(step.store, "inputs", self.version, sources_when_opened(project))
        shard = shelf.whole().get(_shard_name(step.node))
        if shard and not any_failed((output := OUTPUT.validate_python(shard)).gates):
            return output
        outputs = _read_all(project)
        for node, output in outputs.items():
            shelf.put(_shard_name(node), **asdict(output))
        return outputs[step.node]


def put_rows(store: Store, rows: list[Any]) -> str:
    """Stores contexts or queries without the place that each came from, so that moving a row changes nothing."""
    records = [asdict(row) for row in rows]
    for record in records:
        del record["where"]
        if not record.get("carried"):
            record.pop("carried", None)
    return store.put_json(records)


def _shard_name(node: Node) -> str:
    return str(node).replace("/", ".")


def _read_all(project: Project) -> dict[Node, Output]:
    from ctxq_assets.inputs.prepare import prepare

    model = StudyModel(project, project.study.model)
    prepared = prepare(project.study, project.path, project.store, model.identify)
    if sources_now(project) != sources_when_opened(project):
        raise InputError("one of the study's files changed while it was being read. Run again")
    model.keep(next(grid.model for grid, _, _ in prepared.prompts.values()))
    outputs: dict[Node, Output] = {}
    for asset in project.assets.values():
        if isinstance(asset, InputAsset):
            outputs |= asset.outputs(prepared, project.study, project.store)
    return outputs
