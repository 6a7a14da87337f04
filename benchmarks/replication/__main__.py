"""Run the small replication, and print its results beside the original's. The one argument, if any, is its folder."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ctxq
from ctxq_assets.lineage.identity import TEMPLATES
from ctxq_assets.results import Results

# The original's UltraChat grid at its headline layer, as its write-up gives them: the value, and its interval.
CONTRASTS = {
    ("mixed", "mixing"): (0.103, 0.070, 0.137),
    ("mixed", "stitch_best"): (-0.012, -0.018, -0.004),
    ("mixed", "stitch_matched"): (0.007, 0.000, 0.013),
    ("mixed", "dilution"): (0.279, 0.109, 0.465),
    ("parent", "interaction"): (-0.081, -0.157, -0.045),
    ("pooled", "interaction"): (-0.290, -0.481, -0.115),
    ("pooled", "interaction_change"): (-0.210, -0.425, 0.016),
    ("parent", "context_vs_query"): (-0.355, -0.426, -0.285),
    ("pooled", "context_vs_query"): (-0.392, -0.462, -0.326),
}
HEADLINE_LAYER = 20
SHARES = {"query": 0.837, "context": 0.078, "interaction": 0.086}  # of the targets' principal components


def with_interval(value: float, low: float, high: float) -> str:
    return f"{value:+.3f} ({low:+.3f} to {high:+.3f})"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    own_files = (Path(__file__).with_name(name) for name in ("study.yaml", "more_contexts.jsonl", "queries.txt"))
    for file in (TEMPLATES / "paper" / "contexts.jsonl", *own_files):
        shutil.copy(file, folder)
    ctxq("run", folder / "study.yaml")
    results = Results(folder / "ctxq-runs" / "study")
    contrasts = results.table("contrasts", headline=True).set_index(["round", "name"])
    print("| round | contrast | the original | here | verdict here |\n|---|---|---|---|---|")
    for (round_, name), original in CONTRASTS.items():
        ours = contrasts.loc[round_, name]
        here = with_interval(ours.value, ours.low, ours.high)
        print(f"| `{round_}` | `{name}` | {with_interval(*original)} | {here} | {ours.verdict} |")
    shares = results.table("variance_shares", space="pca", layer=HEADLINE_LAYER).iloc[0]
    for name, share in SHARES.items():
        print(f"The {name}'s share of the components is {shares[name]:.0%}, against the original's {share:.0%}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
