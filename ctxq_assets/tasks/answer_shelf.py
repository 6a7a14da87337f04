"""A shelf of answers on which each shard also records what the decoding gate found."""

from collections.abc import Set
from dataclasses import asdict
from typing import Any

from ctxq_resources.model.scores import AnswerScore
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Answers


class AnswerShelf(Answers):
    def add_checked(self, answers: dict[str, list[int]], score: AnswerScore) -> None:
        file = self.store.put_json(answers)
        self.put(digest(file), {"answers": file}, score=asdict(score))

    def scores(self, keys: Set[str]) -> list[AnswerScore]:
        """Returns the scores of the shards that answer any of these prompts. Release 0.1.0 recorded none."""

        def answers_any(shard: dict[str, Any]) -> bool:
            return not keys.isdisjoint(self.store.get_json(shard["files"]["answers"]))

        shards = self.whole().values()
        return [AnswerScore(**shard["score"]) for shard in shards if "score" in shard and answers_any(shard)]
