"""The read-out at the original study's size, on synthetic packs: 28 layers of 50 x 240 cells, at width 3,584.

The settings are the paper template's. The packs take 19 GB, and stay in FOLDER for another run. Rounds that are named
after FOLDER replace the three.
"""

import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.grid import STUDY_FAMILIES, synthetic_grid
from benchmarks.measure import seconds
from ctxq_assets.study.rounds import ARMS, BUILT_IN, ROOT
from ctxq_assets.study.specs import FitSpec, NullSpec
from ctxq_assets.tasks.grid import TARGET
from ctxq_assets.tasks.readout_order import NullOrder, ReadoutOrder, Surface
from ctxq_assets.tasks.readout_task import read_out
from ctxq_resources.compute.task import Share
from ctxq_resources.progress import listening
from ctxq_resources.store.backends import Folder
from ctxq_resources.store.files import Store
from ctxq_resources.store.packs import PackedPart
from ctxq_resources.store.shards import Place

LAYERS, HEADLINE, WIDTH = 28, 18, 3584
GENRES = {"main": slice(144), "second": slice(144, 192), "transfer": slice(192, 240)}
Packs = dict[str, dict[str, str]]  # index files: by genre, then by round or TARGET


def stored_part(store: Store, name: str, values: np.ndarray) -> PackedPart:
    """Stores a shard for each context. Every layer has the same rows, with their dimensions turned further round."""
    places = []
    for rows in values:
        file = store.put_tensors({f"{name}/{layer}": np.roll(rows, layer, 1) for layer in range(LAYERS)})
        places.append([Place(file, row) for row in range(len(rows))])
    return PackedPart.of(name, [[f"{place.file} {place.row}" for place in line] for line in places], places)


def write_packs(store: Store) -> Packs:
    packs: Packs = {genre: {} for genre in GENRES}
    grid = synthetic_grid(queries=240, hidden=WIDTH)
    for number, name in enumerate((TARGET, *BUILT_IN)):
        turned = {part: np.roll(values, 100 * number, 2) for part, values in grid.features.items()}
        if name == TARGET:
            parts = {TARGET: grid.targets}
        elif name == "mixed":
            parts = {"qry_mix": turned["qry_iii"]}
        else:  # with rotary positions, the masked query has a row a query
            parts = turned | {"qry_iii": turned["qry_iii"][:1]}
        for genre, queries in GENRES.items():
            own = {part: values[:, queries] if values.shape[1] > 1 else values for part, values in parts.items()}
            packs[genre][name] = store.put_json({p: asdict(stored_part(store, p, x)) for p, x in own.items()})
    return packs


def order(packs: Packs, round_: str, genre: str) -> ReadoutOrder:
    genres = ["main", genre] if genre == "transfer" else [genre]
    queries = [range(240)[GENRES[name]] for name in genres]
    arms = {arm: ARMS[arm] for arm in BUILT_IN["mixed" if round_ == "mixed" else ROOT].arms}
    parts = {part for arm in arms.values() for part in arm.parts}
    owners = {part: "pooled" if (round_, part) == ("mixed", "ctx") else round_ for part in sorted(parts)}
    return ReadoutOrder(
        version=0,
        fit=FitSpec(
            arms=list(arms.items()),
            selection="press",
            rank=48,
            train_on="main" if genre == "transfer" else None,
            layers=None,
            headline_layer=HEADLINE,
            lacks_last_layer=False,
        ),
        surface=Surface(
            targets=[packs[name][TARGET] for name in genres],
            families=[f"family {family}" for family, size in enumerate(STUDY_FAMILIES) for _ in range(size)],
            folds=[query % 4 for query in queries[0]],
            groups=[str(query) for listed in queries for query in listed],
            default_context=0,
        ),
        parts={part: [packs[name][owner] for name in genres] for part, owner in owners.items()},
        layers=list(range(LAYERS)),
        headline=HEADLINE,
        nulls=NullOrder(version=0, spec=NullSpec(permutations=1000, null_seed=42, permute="cells")),
    )


def timed(folder: Path, rounds: list[str]) -> None:
    """Runs in a process of its own, so that the peak memory is the read-out's alone."""
    store = Store(Folder(folder))
    orders = [order(store.record("packs"), round_, genre) for genre in GENRES for round_ in rounds]
    with listening(lambda update: print(update, flush=True), every=120):
        spent = seconds(lambda: read_out(store, Share(), orders))
    peak = next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(f"{', '.join(rounds)}: {spent:.0f} s, peak memory {int(peak) / 1e6:.2f} GB", flush=True)


def main(folder: Path, rounds: list[str]) -> None:
    store = Store(Folder(folder))
    if store.record("packs") is None:
        store.put_record("packs", write_packs(store))
    shutil.rmtree(folder / "shards", ignore_errors=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(timed, folder, rounds or list(BUILT_IN)).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch) / "full-size-packs", sys.argv[2:])
