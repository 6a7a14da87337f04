"""The software-defined assets, generated from the study's wiring."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from ctxq_assets.graph.materializing import materialize_partition, materialize_report, materialize_tables
from ctxq_assets.graph.resources import StudyResource
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.wiring import ASSETS, FEATURE_ASSETS, MODEL_ASSETS, READOUT_ASSETS, Node
from ctxq_resources.compute.resource import ComputeResource

GPU_POOL = "gpu"


@dataclass(frozen=True)
class About:
    group: str
    description: str
    gates: tuple[str, ...] = ()


FEATURE_GATES = ("spans", "context_identity", "capture_identity", "mask", "round_identity")
TARGET_GATES = ("spans", "capture_identity", "import_identity", "regeneration")
ABOUT = {
    "battery": About("inputs", "The contexts, by family."),
    "queries": About("inputs", "A genre's queries, with their folds."),
    "prompts": About("inputs", "Every context with every query, as the token spans C, Q and H.", ("spans",)),
    "completions": About("model", "Each cell's greedy answer."),
    "target_packs": About("model", "Each cell's mean answer activation, at every layer.", TARGET_GATES),
    "feature_packs_last": About("model", "Each part's last-token activation.", FEATURE_GATES),
    "feature_packs_pool": About("model", "Each part's mean over its span.", FEATURE_GATES),
    "feature_packs_mix": About("model", "The query's span, with attention to the context on.", FEATURE_GATES),
    "fits": About("readout", "Held-out errors of every arm, by cell, layer and regime.", ("ridge",)),
    "nulls": About("readout", "Every arm's skill on permuted targets."),
    "contrasts": About("readout", "Skills, intervals, paired gaps and verdicts.", ("reproduce",)),
}
GATES = {
    "spans": "Spans make up the template's tokens, and each stored row has its cell's tokens and bounds.",
    "context_identity": "A context's vector is the same alone as inside a full prompt.",
    "capture_identity": "Sampled rows equal a plain, unbatched forward pass.",
    "mask": "The mask hides the context's tokens, and changes the read.",
    "round_identity": "An independent forward pass gives the parent round's last-token vectors.",
    "import_identity": "Imported targets equal a teacher-forced pass.",
    "regeneration": "Cells generated and captured again give the same targets. It only warns.",
    "ridge": "The fast solver equals explicit refits.",
    "reproduce": "The parent's stored cells give its stored gaps and intervals.",
}


def partitions_of(plan: Plan, asset: str) -> dg.StaticPartitionsDefinition | None:
    keys = [node.partition for node in plan.nodes if node.asset == asset and node.partition]
    return dg.StaticPartitionsDefinition(keys) if keys else None


def upstream(plan: Plan, node: Node) -> list[Node]:
    """Features come after targets, whose pass captures them too."""
    after = [Node("target_packs", genre=node.genre)] if node.asset in FEATURE_ASSETS else []
    return [source for source in (*plan.inputs(node), *after) if source.asset != node.asset and source in plan.nodes]


def _dependencies(plan: Plan, asset: str) -> list[dg.AssetDep]:
    edges: dict[str, dict[str, list[str]]] = {}
    for node in (node for node in plan.nodes if node.asset == asset):
        for source in upstream(plan, node):
            edges.setdefault(source.asset, {}).setdefault(source.partition, []).append(node.partition)

    def mapping(source: str, keys: dict[str, list[str]]) -> dg.PartitionMapping | None:
        """With no mapping, a backfill puts both assets in one run, which then loads the model once."""
        same = partitions_of(plan, source) == partitions_of(plan, asset) and all(
            to == [key] for key, to in keys.items()
        )
        return None if "" in keys or same else dg.StaticPartitionMapping(keys)

    return [dg.AssetDep(source, partition_mapping=mapping(source, keys)) for source, keys in edges.items()]


def _asset(plan: Plan, name: str) -> dg.AssetsDefinition:
    about, partitions = ABOUT[name], partitions_of(plan, name)
    checks = [
        dg.AssetCheckSpec(
            gate,
            asset=name,
            description=GATES[gate],
            blocking=gate != "regeneration",
            partitions_def=partitions,
        )
        for gate in about.gates
    ]

    deps = _dependencies(plan, name)
    spec = dg.AssetSpec(
        name, deps=deps, group_name=about.group, description=about.description, partitions_def=partitions
    )
    pool = GPU_POOL if name in (*MODEL_ASSETS, *READOUT_ASSETS) else None

    @dg.multi_asset(name=name, specs=[spec], check_specs=checks, can_subset=True, pool=pool)
    def stage(context: dg.AssetExecutionContext, study: StudyResource, compute: ComputeResource) -> Iterator[Any]:
        if not context.selected_asset_keys:
            raise dg.Failure("Gates run with their asset, and cannot be run alone. Materialize it.")
        node = Node.named(f"{name}/{context.partition_key if partitions else ''}")
        yield from materialize_partition(context, study.project(), node, compute)

    return stage


@dg.asset(
    group_name="views",
    deps=["contrasts"],
    kinds={"duckdb"},
    description="skill.duckdb, from every current partition.",
)
def skill_tables(study: StudyResource) -> dg.MaterializeResult:
    return materialize_tables(study.project())


@dg.asset(group_name="views", deps=[skill_tables], description="The Altair figures and the HTML report.")
def figures(study: StudyResource) -> dg.MaterializeResult:
    return materialize_report(study.project())


def study_assets(plan: Plan) -> dict[str, dg.AssetsDefinition]:
    return {name: _asset(plan, name) for name in ASSETS} | {"skill_tables": skill_tables, "figures": figures}
