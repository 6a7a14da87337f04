"""Show gates as asset checks, each with its own result on its own partition.

A gate that did not run gives no result, which Dagster shows as skipped. The checks are not `blocking`: that would
stop only the same run, and would skip the later steps of a sound one. The store refuses what failed a gate.
"""

from collections.abc import Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from ctxq_assets.lineage.asset import Asset
from ctxq_assets.lineage.node import Node
from ctxq_resources.gates import Gate


def check_specs(asset: Asset, partitions: dg.PartitionsDefinition | None) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(gate, asset=asset.name, description=guarantee, partitions_def=partitions)
        for gate, guarantee in asset.gates.items()
    ]


def check_results(context: dg.AssetExecutionContext, asset: str, gates: Sequence[Gate]) -> list[dg.AssetCheckResult]:
    """A selection without checks hides their results. The gates have run all the same."""
    selected = {key.name for key in context.selected_asset_check_keys}
    return [_result(asset, gate) for gate in gates if gate.name in selected and gate.status != "skipped"]


def check_evaluations(
    asset: Asset, node: Node, gates: Sequence[Gate], of: dg.EventLogRecord
) -> list[dg.AssetCheckEvaluation]:
    """Returns the same results for a step of another asset to log. Dagster shows only those that name their event."""
    target = AssetCheckEvaluationTargetMaterializationData(
        storage_id=of.storage_id, run_id=of.run_id, timestamp=of.timestamp
    )
    results = [_result(asset.name, gate) for gate in gates if gate.name in asset.gates and gate.status != "skipped"]
    return [
        dg.AssetCheckEvaluation(
            asset_key=dg.AssetKey(asset.name),
            check_name=str(result.check_name),
            passed=result.passed,
            metadata=result.metadata,
            target_materialization_data=target,
            severity=result.severity,
            description=result.description,
            blocking=False,
            partition=node.partition or None,
        )
        for result in results
    ]


def _result(asset: str, gate: Gate) -> dg.AssetCheckResult:
    metadata: dict[str, Any] = {"status": gate.status}
    if gate.scores:
        metadata["lowest cosine"] = min(gate.scores)
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=gate.name,
        passed=gate.status == "passed",
        severity=dg.AssetCheckSeverity.WARN if gate.status == "warned" else dg.AssetCheckSeverity.ERROR,
        description=gate.detail,
        metadata=metadata,
    )
