"""Have the study's engine answer prompts, a shard at a time. No shard comes back without passing the gate."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from ctxq_resources.gates import enforce
from ctxq_resources.model.answer_audit import EngineTrial, Generated, checked_generation
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.generate import rows_in_a_batch
from ctxq_resources.model.identity import Location, ModelIdentity, load_tokenizer
from ctxq_resources.model.loaded import LoadedModel, load
from ctxq_resources.model.reads import Prompt, in_shards
from ctxq_resources.model.resident import release
from ctxq_resources.model.riders import Riders
from ctxq_resources.model.scores import decoding_gate
from ctxq_resources.model.vllm_engine import VllmOptions, require_vllm, vllm_engine

SHARD_CELLS, VLLM_SHARD_CELLS = 192, 1024


@dataclass(frozen=True)
class Job:
    prompts: Sequence[Prompt]
    decoding: Decoding
    answer_format: AnswerFormat
    keep: Callable[[Generated], None]  # is handed each shard as soon as it is done
    riders: Callable[[], Riders | None] = lambda: None  # is asked before each shard
    trusted: Mapping[str, list[int]] | None = None  # earlier answers to the same prompts

    def longest(self) -> int:
        return max(prompt.length for prompt in self.prompts) + self.decoding.max_tokens


def shard_cells(model: LoadedModel, job: Job) -> int:
    """Size a shard so that it fills a batch, which is far larger on a GPU."""
    return max(SHARD_CELLS, rows_in_a_batch(model, job.prompts, job.decoding))


def _gated_shard(
    model: LoadedModel, job: Job, prompts: Sequence[Prompt], advance: Callable[[float], None]
) -> Generated:
    generated = checked_generation(model, prompts, job.decoding, job.answer_format, advance, job.riders(), job.trusted)
    if generated.score.failed:
        enforce([decoding_gate([generated.score])])
    return generated


@dataclass(frozen=True)
class Engine:
    identity: ModelIdentity
    location: Location
    device_map: str | None = None
    keeps_base: bool = False

    def model(self) -> LoadedModel:
        return load(self.identity, self.location, self.device_map, self.keeps_base)

    def answer(self, jobs: Sequence[Job], advance: Callable[[float], None] = lambda _: None) -> None:
        """`advance` hears of progress, in prompts."""
        if self.identity.engine == "vllm":
            require_vllm()
            self._with_vllm(self._part(jobs, past_switch=False), advance)
            # vLLM picks its rotary factors once, for all prompts, so it is never given one that could pass the switch.
            jobs = self._part(jobs, past_switch=True)
        for job in jobs:
            model = self.model()
            for shard in in_shards(job.prompts, shard_cells(model, job)):
                job.keep(_gated_shard(model, job, shard, advance))

    def _part(self, jobs: Sequence[Job], past_switch: bool) -> list[Job]:
        switch, parts = self.identity.switch, []
        for job in jobs:
            room = switch - job.decoding.max_tokens if switch else float("inf")
            if prompts := [prompt for prompt in job.prompts if (prompt.length > room) == past_switch]:
                parts.append(replace(job, prompts=prompts))
        return parts

    def _with_vllm(self, jobs: Sequence[Job], advance: Callable[[float], None]) -> None:
        if not jobs:
            return
        # The two engines cannot share the card, so the reference's side of the gate comes first.
        job = max(jobs, key=Job.longest)
        trial = EngineTrial.of(self.model(), job.prompts, job.decoding.max_tokens, job.answer_format)
        with self._checkpoint() as (checkpoint, revision):
            release()
            options = VllmOptions(
                model=checkpoint,
                revision=revision,
                dtype=self.identity.dtype,
                trust_remote_code=self.identity.remote_code,
                max_model_len=job.longest(),
                tensor_parallel_size=max(1, torch.cuda.device_count()) if self.device_map else 1,
            )
            with vllm_engine(options) as vllm:
                score = trial.score(vllm.generate(trial.prompts, trial.decoding, job.answer_format))
                enforce([decoding_gate([score])])
                for job in jobs:
                    for shard in in_shards(job.prompts, VLLM_SHARD_CELLS):
                        written = vllm.generate(shard, job.decoding, job.answer_format)
                        answers = {key: job.answer_format.trim(tokens) for key, tokens in written.items()}
                        job.keep(Generated(answers, score, way=None))
                        advance(len(shard))

    @contextmanager
    def _checkpoint(self) -> Iterator[tuple[str, str | None]]:
        """Give what vLLM is to load, and its revision. With an adapter, that is a copy of the merged weights."""
        if not self.identity.adapter:
            yield self.location.model, self.identity.commit
            return
        with tempfile.TemporaryDirectory(prefix="ctxq-merged-") as folder:
            self.model().network.save_pretrained(folder)
            load_tokenizer(self.identity, self.location).save_pretrained(folder)
            yield folder, None
