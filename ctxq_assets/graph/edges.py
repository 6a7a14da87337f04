"""The partitions and edges of the graph, exactly as the assets declare them."""

import dagster as dg

from ctxq_assets.assets.views import VIEWS
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan

STUDY_FILE, STUDY = "study_file", "study"


def partitions_of(plan: Plan, asset: str) -> dg.StaticPartitionsDefinition | None:
    keys = [node.partition for node in plan.nodes if node.asset == asset and node.partition]
    return dg.StaticPartitionsDefinition(keys) if keys else None


def study_file_spec(plan: Plan) -> dg.AssetSpec:
    """Dagster marks a partition as unsynced only through its inputs, so each has its own slice of the study file."""
    return dg.AssetSpec(
        STUDY_FILE,
        group_name="control",
        description="The study file and the files that it names. Its metadata lists what is stale, and why. "
        "Each partition is what they ask of one partition downstream,"
        " and gets a new version when an edit makes that one stale.",
        partitions_def=dg.StaticPartitionsDefinition([STUDY, *map(str, plan.nodes)]),
    )


def on_study_file(key: str) -> dg.AssetDep:
    """Returns the edge from one slice of the study file to an asset with no partitions."""
    return dg.AssetDep(STUDY_FILE, partition_mapping=dg.SpecificPartitionsPartitionMapping([key]))


def read_by_view(plan: Plan, name: str) -> list[Node]:
    """Lists what a view reads. The first reads each partition that has tables, and each other the view before it."""
    index = [view.name for view in VIEWS].index(name)
    if index:
        return [Node(VIEWS[index - 1].name)]
    return [node for node in plan.nodes if plan.project.assets[node.asset].tables]


def parents(plan: Plan, node: Node) -> dict[str, list[Node]]:
    """Returns what Dagster takes a node to read, by asset. The study file's slice is no node, so its list is empty."""
    if node.asset == STUDY:
        return {STUDY_FILE: []}
    found: dict[str, list[Node]] = {}
    if node.asset in plan.project.assets:
        found[STUDY_FILE] = []
        # An edge from an asset with no partitions reaches all of this asset's, whichever of them reads it.
        siblings = [other for other in plan.nodes if other.asset == node.asset]
        whole = {source for other in siblings for source in plan.inputs(other) if not source.partition}
        sources = [source for source in {*plan.inputs(node), *whole} if source in plan.nodes]
    else:
        sources = read_by_view(plan, node.asset)
    for source in sources:
        if source.asset != node.asset:
            found.setdefault(source.asset, []).append(source)
    return found


def dependencies(plan: Plan, asset: str) -> list[dg.AssetDep]:
    nodes = [node for node in plan.nodes if node.asset == asset]
    readers: dict[str, dict[str, list[str]]] = {}  # by upstream asset and partition: the partitions that read it
    for node in nodes:
        for source in plan.inputs(node):
            # Dagster refuses an edge from an asset to itself. `build` orders such partitions.
            if source.asset != asset and source in plan.nodes:
                readers.setdefault(source.asset, {}).setdefault(source.partition, []).append(node.partition)
    edges = [dg.AssetDep(name, partition_mapping=_mapping(plan, name, asset, keys)) for name, keys in readers.items()]
    if partitions_of(plan, asset) is None:
        return [on_study_file(asset), *edges]
    slices = dg.StaticPartitionMapping({str(node): node.partition for node in nodes})
    return [dg.AssetDep(STUDY_FILE, partition_mapping=slices), *edges]


def _mapping(plan: Plan, source: str, asset: str, readers: dict[str, list[str]]) -> dg.PartitionMapping | None:
    upstream, own = partitions_of(plan, source), partitions_of(plan, asset)
    if upstream is None or own is None:
        return None
    if upstream == own and all(keys == [key] for key, keys in readers.items()):
        return None  # a backfill then puts both assets in one run, which loads the model once
    return dg.StaticPartitionMapping(readers)
