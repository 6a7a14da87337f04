"""The graph as data: which partitions exist, what each reads, and which settings reach it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from ctxq_assets.study.rounds import ROOT, Round
from ctxq_assets.study.schema import Study

INPUT_ASSETS = ("battery", "queries", "prompts")
FEATURE_ASSETS = ("feature_packs_last", "feature_packs_pool", "feature_packs_mix")
MODEL_ASSETS = ("completions", "target_packs", *FEATURE_ASSETS)
READOUT_ASSETS = ("fits", "nulls")
ASSETS = (*INPUT_ASSETS, *MODEL_ASSETS, *READOUT_ASSETS, "contrasts")
VERSIONS = dict.fromkeys(ASSETS, 1)  # raise one when its stage's results change


@dataclass(frozen=True)
class Node:
    asset: str
    round: str = ROOT
    genre: str = ""

    @classmethod
    def named(cls, name: str) -> "Node":
        return cls(*name.rstrip("/").split("/"))

    @property
    def partition(self) -> str:
        return f"{self.round}/{self.genre}" if self.genre else ""

    def __str__(self) -> str:
        return f"{self.asset}/{self.partition}".rstrip("/")


BATTERY = Node("battery")


def owned(study: Study, round_: Round) -> Iterator[Node]:
    """A round owns the stages that its change reaches."""
    assets = [*READOUT_ASSETS, "contrasts"]
    assets += [asset for asset in FEATURE_ASSETS if round_.own_groups(asset.rpartition("_")[2])]
    if round_.generator == round_.name:
        assets += ["completions", "target_packs"]
    if round_.name == ROOT:
        assets += ["queries", "prompts"]
        yield BATTERY
    yield from (Node(asset, round_.name, genre) for asset in assets for genre in study.genres)


def pack_of(round_: Round, part: str, genre: str) -> Node:
    if part == "target":
        return Node("target_packs", round_.generator, genre)
    return Node(f"feature_packs_{round_.source(part)}", round_.owner(part), genre)


def fitted_genres(study: Study, genre: str) -> list[str]:
    """The genre that trains, then the one that is tested if it is another."""
    return [name for name in (study.genres[genre].train_on, genre) if name]


def inputs(node: Node, study: Study, round_: Round) -> list[Node]:
    def own(asset: str, name: str = node.round) -> Node:
        return Node(asset, name, node.genre)

    prompts = own("prompts", ROOT)
    if node.asset in FEATURE_ASSETS:
        return [prompts] if node.round == ROOT else [prompts, own("feature_packs_last", ROOT)]
    if node.asset == "fits":
        genres = fitted_genres(study, node.genre)
        packs = (pack_of(round_, part, genre) for part in ("target", *round_.parts) for genre in genres)
        return [BATTERY, *(Node("prompts", ROOT, genre) for genre in genres), *dict.fromkeys(packs)]
    if node.asset == "contrasts":
        rounds = dict.fromkeys([node.round, *(term.round for terms in round_.contrasts.values() for term in terms)])
        earlier = [own("contrasts", round_.parent.name)] if round_.parent else []
        return [prompts, *(own(asset, name) for name in rounds for asset in READOUT_ASSETS), *earlier]
    return {
        "battery": [],
        "queries": [BATTERY],
        "prompts": [BATTERY, own("queries")],
        "completions": [prompts],
        "target_packs": [prompts, own("completions")],
        "nulls": [own("fits")],
    }[node.asset]


def settings(node: Node, study: Study, round_: Round) -> dict[str, Any]:
    readout = study.readout
    if node.asset in FEATURE_ASSETS:
        return {"groups": round_.own_groups(node.asset.rpartition("_")[2])}
    if node.asset == "fits":
        return {
            "arms": [[name, arm.model_dump()] for name, arm in round_.arms.items()],
            "selection": round_.selection,
            "train_on": study.genres[node.genre].train_on,
            "lacks_last_layer": study.lacks_last_layer,
            **readout.model_dump(include={"rank", "layers", "headline_layer"}),
        }
    if node.asset == "contrasts":
        contrasts = [[name, [asdict(term) for term in terms]] for name, terms in round_.contrasts.items()]
        return {"contrasts": contrasts, "bootstrap": readout.bootstrap, "seed": study.seed}
    by_asset: dict[str, dict[str, Any]] = {
        "completions": {"max_tokens": round_.max_tokens},
        "target_packs": {"regeneration": study.regeneration, "seed": study.seed},
        "nulls": {
            "permutations": readout.permutations,
            "null_seed": study.seed if readout.null_seed is None else readout.null_seed,
        },
    }
    return by_asset.get(node.asset, {})
