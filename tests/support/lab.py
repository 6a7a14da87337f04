"""A small study in a temporary folder, and ways to run it."""

import json
import subprocess
import sys

import pandas as pd
import yaml

from ctxq_assets.assets.inputs.stored import grid_of, prompts_node
from ctxq_assets.catalogue import open_project
from ctxq_assets.lineage.build import build
from ctxq_assets.lineage.node import Node
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.recording import record_results
from ctxq_assets.lineage.run import Run
from ctxq_assets.lineage.step import Step
from ctxq_assets.results import Results
from ctxq_resources.compute.resource import ComputeResource


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


CONTEXTS = [
    {"id": "none", "family": "default"},
    {"id": "hello", "family": "default", "messages": exchange("hello", "hi")},
    {"id": "cook", "family": "persona", "system": "You are a cook"},
    {"id": "judge", "family": "persona", "system": "You are the judge", "messages": exchange("why", "because")},
    {"id": "short", "family": "chat", "messages": exchange("what is a cat", "a pet")},
    {"id": "long", "family": "chat", "messages": exchange("how do I bake", "with an oven") * 2},
    {"id": "sums", "family": "icl", "messages": exchange("1+1", "2")},
]
TOPICS = ["owls", "rain", "jazz", "tin", "Peru", "chess", "kelp", "1848", "yeast", "Mars", "zinc", "opera"]
COMPARED = {
    "completions": "round genre context_id query_id",
    "cell_skill": "round genre regime arm layer context_id query_id",
    "skill": "round genre regime arm layer",
    "contrasts": "round genre name layer",
    "nulls": "round genre arm layer draw",
}


class Lab:
    def __init__(self, folder, model=None):
        self.folder, self.path, self.home = folder, folder / "study.yaml", folder / "ctxq-runs" / "study"
        if model:
            self.write_contexts(CONTEXTS)
            self.write_queries("chat", [f"tell me about {topic}" for topic in TOPICS[:8]])
            study = {
                "model": {"name": str(model), "dtype": "float32", "engine": "transformers"},
                "contexts": "contexts.jsonl",
                "genres": {"chat": {"queries": "chat.csv"}},
                "generation": {"max_tokens": 4},
                "readout": {"rank": 3, "layers": [1, 2], "permutations": 20, "bootstrap": 100, "selection": "press"},
                "regeneration": 2,
            }
            self.path.write_text(yaml.safe_dump(study))

    def write_contexts(self, contexts):
        (self.folder / "contexts.jsonl").write_text("".join(json.dumps(context) + "\n" for context in contexts))

    def write_queries(self, genre, queries):
        (self.folder / f"{genre}.csv").write_text("id,query\n" + "".join(f"q{i},{q}\n" for i, q in enumerate(queries)))

    def edit(self, **changes):
        """A mapping is merged into the one that it replaces."""
        study = yaml.safe_load(self.path.read_text())
        for key, value in changes.items():
            study[key] = study[key] | value if isinstance(study.get(key), dict) else value
        self.path.write_text(yaml.safe_dump(study, sort_keys=False))
        return self

    def with_transfer(self):
        self.write_queries("tasks", [f"what is {topic}" for topic in TOPICS[8:]])
        return self.edit(genres={"tasks": {"queries": "tasks.csv", "train_on": "chat"}})

    @property
    def project(self):
        return open_project(str(self.path), self.home)

    @property
    def results(self):
        return Results(self.home)

    def state(self, name):
        return Plan(self.project).state(Node.named(name))

    def statuses(self):
        plan = Plan(self.project)
        return {str(node): plan.state(node).status for node in plan.nodes}

    def grid(self, genre="chat", round_="parent"):
        return grid_of(Step(Plan(self.project), prompts_node(genre, round_)))

    def build(self, until="contrasts"):
        """Does as `ctxq run` does, less Dagster and the report, up to an asset. Returns what had to be built."""
        project, built = self.project, []
        assets = list(project.assets)
        wanted = assets[: assets.index(until) + 1] if until else assets
        run = Run(ComputeResource(poll_seconds=0.2), [node for node in Plan(project).nodes if node.asset in wanted])
        with project.lock():
            for node in run.scope:
                if not Plan(project).state(node).manifest:
                    build(project, node, run)
                    built.append(str(node))
            record_results(Plan(project))
        return built

    def command(self, *arguments, python=()):
        return [sys.executable, *python, "-m", "ctxq_assets.cli", *arguments, str(self.path)]

    def cli(self, *arguments, python=()):
        return subprocess.run(
            self.command(*arguments, python=python), capture_output=True, text=True, stdin=subprocess.DEVNULL
        )


def assert_same_tables(first, second, **equal):
    for table, keys in COMPARED.items():
        a, b = (
            lab.results.table(table, **equal).sort_values(keys.split(), ignore_index=True) for lab in (first, second)
        )
        assert len(a)
        pd.testing.assert_frame_equal(a, b, rtol=1e-3, atol=1e-4)
