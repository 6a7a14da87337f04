"""A node is one partition of one asset."""

from dataclasses import dataclass

from ctxq_assets.study.rounds import ROOT


@dataclass(frozen=True)
class Node:
    """An asset with no partitions has one node, which belongs to the root round and to no genre."""

    asset: str
    round: str = ROOT
    genre: str = ""

    @classmethod
    def named(cls, name: str) -> Node:
        """Reads `asset/round/genre`, or the name of an asset with no partitions."""
        return cls(*name.rstrip("/").split("/"))

    @property
    def partition(self) -> str:
        return f"{self.round}/{self.genre}" if self.genre else ""

    def __str__(self) -> str:
        return f"{self.asset}/{self.partition}" if self.genre else self.asset
