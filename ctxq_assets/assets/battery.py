"""The battery: the study's contexts, by family."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ctxq_assets.assets.inputs.reading import InputAsset, put_rows
from ctxq_assets.assets.inputs.stored import BATTERY, BatteryFacts
from ctxq_assets.inputs.battery import Context
from ctxq_assets.lineage.node import Node
from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Output

if TYPE_CHECKING:
    from ctxq_assets.inputs.prepare import Prepared


class Battery(InputAsset):
    name = "battery"
    description = "The contexts, by family."

    def nodes(self, study: Study, round_: Round) -> list[Node]:
        return [BATTERY] if round_.name == ROOT else []

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return []

    def outputs(self, prepared: Prepared, study: Study, store: Store) -> dict[Node, Output]:
        facts = BatteryFacts(
            contexts=len(prepared.battery),
            default_context=study.default_context or _plainest(prepared.battery),
            sources=prepared.provenance.get("", {}),
        )
        return {BATTERY: Output({"contexts": put_rows(store, prepared.battery)}, facts.model_dump())}


def _plainest(battery: Sequence[Context]) -> str | None:
    """Names the context with no system prompt and no turns, or else the first of the family `default`."""
    empty = [context.id for context in battery if not context.conversation]
    called_default = [context.id for context in battery if context.family.lower() == "default"]
    return next(iter(empty + called_default), None)
