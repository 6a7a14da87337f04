"""Generate answers, and check a sample of their tokens against the reference's logits."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.audit import Captured, scored_capture
from ctxq_resources.model.capture import capture
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.generate import generate
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.overflow import overflow
from ctxq_resources.model.reads import Prompt, Read, in_shards
from ctxq_resources.model.riders import Riders
from ctxq_resources.model.sampling import shortfalls
from ctxq_resources.model.scores import AnswerScore

TRIAL_PROMPTS, TRIAL_TOKENS = 8, 32
CAPTURE_SHARD_CELLS = 192
MOST_CHECKED_TOKENS = 256  # of one answer, from its end, since each takes a whole vocabulary of logits


@dataclass(frozen=True)
class Generated:
    answers: dict[str, list[int]]  # without their stops, by the prompt's key
    score: AnswerScore
    way: Way | None  # None for vLLM
    captured: Sequence[Captured] = ()  # the riders' rows, in shards

    @property
    def failed(self) -> bool:
        return self.score.failed or any(shard.failed for shard in self.captured)


def checked_generation(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    answer_format: AnswerFormat,
    advance: Callable[[float], None] = lambda _: None,
    riders: Riders | None = None,
    trusted: Mapping[str, list[int]] | None = None,
) -> Generated:
    """Generate in the fastest way whose answers pass. If none does, the score of the plainest says so.

    Only the fastest way pools the `riders`. If their rows fail, the decoder is at fault, so its answers go too.
    An answer that repeats a `trusted` one, which is given by its prompt's key, needs no check.
    """

    def attempt(way: Way) -> Generated:
        # Progress is told only once, however many ways are tried.
        told = advance if way is model.ways[0] else None
        pooling = riders if way is Way.SHARED else None
        written = generate(model, prompts, decoding, answer_format, way, told, pooling)
        answers = {key: answer_format.trim(tokens) for key, tokens in written.items()}
        unproven = [prompt for prompt in prompts if answers[prompt.key] != (trusted or {}).get(prompt.key)]
        found: list[float] = []
        for prompt in _to_check(unproven, written):
            found += _answer_shortfalls(model, prompt, written[prompt.key], decoding, answer_format)
        generated = Generated(answers, AnswerScore.of(found, model.exact), way)
        if pooling is None or generated.failed:
            return generated
        return replace(generated, captured=list(_captured(model, pooling, pooling.reads(prompts, answers))))

    return model.fastest_sound(attempt, lambda generated: generated.failed)


def _to_check(prompts: Sequence[Prompt], written: Mapping[str, list[int]]) -> list[Prompt]:
    """Choose the prompt with the longest sequence, and one other. Hashes order the others, as a seeded draw would."""
    if not prompts:
        return []
    longest = max(prompts, key=lambda prompt: prompt.length + len(written[prompt.key]))
    others = sorted((prompt for prompt in prompts if prompt != longest), key=lambda prompt: prompt.key)
    return [longest, *others[:1]]


def _captured(model: LoadedModel, riders: Riders, reads: Sequence[Read]) -> Iterator[Captured]:
    """Deal the riders' rows into shards. The few that could not be pooled are captured now."""
    for shard in in_shards(reads, CAPTURE_SHARD_CELLS):
        if riders.gated:
            yield scored_capture(model, shard, Way.SHARED, None, riders.rows)
        else:
            yield Captured(shard, capture(model, shard, Way.SHARED, None, riders.rows), Way.SHARED)


@dataclass(frozen=True)
class EngineTrial:
    """Greedy answers to a few prompts, with the reference's logits, for another engine to match."""

    prompts: list[Prompt]
    decoding: Decoding
    answers: list[list[int]]
    logits: list[Tensor]
    exact: bool

    @classmethod
    def of(
        cls, model: LoadedModel, prompts: Sequence[Prompt], max_tokens: int, answer_format: AnswerFormat
    ) -> EngineTrial:
        distinct = sorted({replace(prompt, sample=0) for prompt in prompts}, key=lambda prompt: prompt.key)
        longest = max(distinct, key=lambda prompt: prompt.length)
        chosen = list(dict.fromkeys([longest, *distinct]))[:TRIAL_PROMPTS]
        decoding = Decoding(min(max_tokens, TRIAL_TOKENS))
        # These answers only choose where the reference is asked. The verdict rests on its logits alone.
        written = generate(model, chosen, decoding, answer_format, model.ways[0])
        answers = [written[prompt.key] for prompt in chosen]
        logits = [forced_logits(model, prompt, tokens) for prompt, tokens in zip(chosen, answers)]
        return cls(chosen, decoding, answers, logits, model.exact)

    def score(self, written: Mapping[str, list[int]]) -> AnswerScore:
        """Judge each answer up to its first other token, after which the logits no longer apply."""
        found: list[float] = []
        for prompt, ours, logits in zip(self.prompts, self.answers, self.logits):
            theirs = written[prompt.key][: len(ours)]
            differing = [index for index, token in enumerate(theirs) if token != ours[index]]
            judged = theirs[: differing[0] + 1] if differing else theirs
            if judged:
                found += relative_shortfalls(logits[: len(judged)], judged, self.decoding, prompt)
            if not differing and len(theirs) < len(ours):  # it stopped too soon
                found.append(math.inf)
        return AnswerScore.of(found, self.exact)


def _answer_shortfalls(
    model: LoadedModel, prompt: Prompt, tokens: list[int], decoding: Decoding, answer_format: AnswerFormat
) -> list[float]:
    if len(tokens) < decoding.max_tokens and not (tokens and answer_format.has_stopped(tokens)):
        return [math.inf] * (decoding.max_tokens - len(tokens))  # it ends for no reason
    logits = forced_logits(model, prompt, tokens)
    first = len(tokens) - len(logits)
    return relative_shortfalls(logits, tokens[first:], decoding, prompt, first)


@torch.inference_mode()
def forced_logits(model: LoadedModel, prompt: Prompt, tokens: Sequence[int]) -> Tensor:
    """Return the reference's logits for each of an answer's last tokens, given all before it."""
    fed = (*prompt.tokens, *tokens[:-1])
    count = min(len(tokens), MOST_CHECKED_TOKENS)
    logits = model.reference.logits(fed, count)
    early = count - (len(fed) - model.switch) if model.switch and len(fed) > model.switch else 0
    if model.switch and early > 0:  # these tokens were chosen while the sequence was still short
        logits = torch.cat([model.reference.logits(fed[: model.switch], early), logits[early:]])
    if not logits.amax(1).isfinite().all():
        raise overflow(model.dtype)
    return logits.float().cpu()


def relative_shortfalls(
    logits: Tensor, tokens: Sequence[int], decoding: Decoding, prompt: Prompt, first: int = 0
) -> list[float]:
    """Return each token's shortfall over the spread of its logits. `first` is the first one's place in its answer."""
    draws = [(decoding.stream(prompt), first + index) for index in range(len(tokens))]
    # The median ignores tokens that a model bars outright. For normal values, this gives their standard deviation.
    spread = (logits - logits.median(1, keepdim=True).values).abs().median(1).values * 1.48
    return (shortfalls(logits, torch.tensor(tokens), decoding, draws) / spread.clamp_min(1e-30)).tolist()
