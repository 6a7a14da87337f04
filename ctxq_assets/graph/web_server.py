"""Ask this machine's Dagster web server for a backfill."""

import os
from typing import Any

import requests

from ctxq_assets.pipeline.wiring import Node

SURVEY = """query($run: ID!) {
  runOrError(runId: $run) { __typename }
  partitionBackfillsOrError(filters: {statuses: [REQUESTED, CANCELING]}) {
    ... on PartitionBackfills { results { id } }
  }
}"""
LAUNCH = """mutation($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    __typename ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message }
  }
}"""


def graphql(query: str, **variables: Any) -> dict[str, Any]:
    url = f"http://127.0.0.1:{os.environ.get('CTXQ_PORT', '3000')}/graphql"
    with requests.Session() as session:
        session.trust_env = False  # a proxy has no business with loopback
        reply = session.post(url, json={"query": query, "variables": variables}, timeout=120)
    reply.raise_for_status()
    return reply.json()["data"]


def backfill_parameters(nodes: list[Node], tags: dict[str, str]) -> dict[str, Any]:
    """These partitions, then the views."""
    keys: dict[str, list[str]] = {}
    for node in (*nodes, Node("skill_tables"), Node("figures")):
        keys.setdefault(node.asset, []).append(node.partition)
    selectors = [
        {"assetKey": {"path": [asset]}}
        | ({"partitions": {"ranges": [{"start": key, "end": key} for key in listed]}} if any(listed) else {})
        for asset, listed in keys.items()
    ]
    return {
        "partitionsByAssets": selectors,
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
    }
