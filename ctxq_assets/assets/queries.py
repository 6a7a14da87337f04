"""The queries: each genre's pool, with its folds."""

from typing import TYPE_CHECKING

from ctxq_assets.assets.inputs.reading import InputAsset, put_rows
from ctxq_assets.assets.inputs.stored import BATTERY, QueryFacts, queries_node, queries_of
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.rows import Batches, columns
from ctxq_assets.lineage.step import Step
from ctxq_assets.study.rounds import Round
from ctxq_assets.study.schema import Study
from ctxq_resources.store.files import Store
from ctxq_resources.store.revisions import Manifest, Output

if TYPE_CHECKING:
    from ctxq_assets.inputs.prepare import Prepared


class Queries(InputAsset):
    name = "queries"
    description = "A genre's queries, with their folds."
    tables = {"queries": columns("round genre query_id query:text query_group:text query_fold:int tokens:int")}

    def inputs(self, node: Node, study: Study, round_: Round) -> list[Node]:
        return [BATTERY]  # a filter drops the queries that overlap a context

    def outputs(self, prepared: Prepared, study: Study, store: Store) -> dict[Node, Output]:
        outputs = {}
        for genre, pool in prepared.pools.items():
            facts = QueryFacts(queries=len(pool), sources=prepared.provenance[genre])
            outputs[queries_node(genre)] = Output({"queries": put_rows(store, pool)}, facts.model_dump())
        return outputs

    def rows(self, step: Step, manifest: Manifest) -> Batches:
        rows = [
            {"query_id": q.id, "query": q.text, "query_group": q.group, "query_fold": q.fold, "tokens": q.tokens}
            for q in queries_of(step)
        ]
        yield "queries", rows

    pinned_rows = rows
