"""`ctxq predict` on 200 contexts x 50 queries, against generating and capturing them with `ctxq run`."""

import random
import tempfile
from pathlib import Path

import yaml

from benchmarks.measure import ctxq, report
from benchmarks.studies import write_study
from benchmarks.workload import SHAPES
from tests.support.tiny import WORDS

CONTEXTS, QUERIES, CONTEXT_WORDS = 200, 50, 30
SAMPLES = (2, 5)  # contexts; the difference between their times leaves out start-up
MODEL = {key: value for key, value in SHAPES["small"].items() if key != "vocab_size"} | {"head_dim": 64}
SETTINGS = {
    "generation": {"max_tokens": 4},
    "readout": {"rank": 16, "layers": [4], "permutations": 20},
    "traits": {"derived": {"contexts": ["c1_0"]}},
    "regeneration": 0,
}


def write_lines(path: Path, count: int, words: int) -> Path:
    rng = random.Random(words)
    path.write_text("\n".join(f"{' '.join(rng.choices(WORDS.split(), k=words))} {i}" for i in range(count)))
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        study = write_study(folder, (3,) * 5, {"main": 24}, MODEL, CONTEXT_WORDS, **SETTINGS)
        ctxq("run", study)
        contexts = write_lines(folder / "new_contexts.txt", CONTEXTS, CONTEXT_WORDS)
        queries = write_lines(folder / "new_queries.txt", QUERIES, 8)
        ours = ctxq("predict", study, "--contexts", contexts, "--queries", queries, "--out", folder / "out.csv")[0]

        def generating(count: int) -> float:
            sample, path = write_lines(folder / f"{count}.txt", count, CONTEXT_WORDS), folder / f"sample{count}.yaml"
            settings = {"contexts": sample.name, "genres": {"new": {"queries": queries.name}}, "regeneration": 0}
            path.write_text(yaml.safe_dump({"model": "model"} | settings))
            return ctxq("run", path, "--round", "parent", "--until", "packs")[0]

        fewer, more = map(generating, SAMPLES)
        report("predict", ours, CONTEXTS * (more - fewer) / (SAMPLES[1] - SAMPLES[0]), "generating and capturing")


if __name__ == "__main__":
    main()
