"""Write a study of any shape, on a random-weight model."""

import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from tests.support.tiny import WORDS, save_tiny_model


def write_study(
    folder: Path,
    sizes: Sequence[int],
    genres: Mapping[str, int],
    model: dict[str, Any],
    words: int = 8,
    text_seed: int | str = 0,
    of_a_genre: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Path:
    """Returns the study file. Each genre takes the keys `of_a_genre`, and one named `transfer` trains on the first."""
    rng = random.Random(text_seed)

    def text(tag: object, count: int) -> str:
        return f"{' '.join(rng.choices(WORDS.split(), k=count))} {tag}"

    save_tiny_model(folder / "model", **{"max_position_embeddings": 8192, "initializer_range": 0.05} | model)
    members = [(family, index) for family, size in enumerate(sizes) for index in range(size)]
    contexts = ({"id": f"c{f}_{i}", "family": f"f{f}", "system": text(f"{f} {i}", words)} for f, i in members)
    (folder / "contexts.jsonl").write_text("\n".join(map(json.dumps, contexts)))
    for name, count in genres.items():
        (folder / f"{name}.txt").write_text("\n".join(text(f"{name[0]}{i}", rng.randint(3, 9)) for i in range(count)))
    listed = {name: {"queries": f"{name}.txt", **(of_a_genre or {})} for name in genres}
    if "transfer" in listed:
        listed["transfer"]["train_on"] = next(iter(genres))
    study = {"model": "model", "contexts": "contexts.jsonl", "genres": listed, "default_context": "c0_0", **settings}
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / "study.yaml"
