"""Write answers with Transformers. A batch spans contexts, and each context is computed once where that is sound."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.decode import Decode, Row
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.draft import Draft
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.overflow import overflow
from ctxq_resources.model.pooling import common_start, shared_starts
from ctxq_resources.model.reads import Pass, Prompt, by_prefix
from ctxq_resources.model.riders import AnswerSums, Riders
from ctxq_resources.model.sampling import choose

CACHED_TOKENS_PER_BATCH_TOKEN = 12  # a cached token takes far less memory than one in flight
WHOLE_PROMPT_TOKENS_PER_BATCH_TOKEN = 4
MOST_ROWS = 1024  # each takes a whole vocabulary of logits at every step
FREE_PADDING = 256  # attending to this many more tokens costs little beside the dense layers
RETIRE_AT = 0.125  # finished rows are dropped once they are this share of the batch


@torch.inference_mode()
def generate(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    answer_format: AnswerFormat,
    way: Way,
    advance: Callable[[float], None] | None = None,
    riders: Riders | None = None,
) -> dict[str, list[int]]:
    """Return each prompt's tokens up to and with its stop, by key. `advance` hears of progress, in prompts.

    Where each context is computed once, the `riders` are given their rows too.
    """
    writer = Writer(model, decoding, answer_format, advance, riders)
    drafts = [Draft(prompt, decoding.stream(prompt)) for prompt in prompts]
    if model.switch:
        # Passing the switch changes every earlier position, so an answer pauses there and is computed anew.
        for draft in drafts:
            draft.limit = min(decoding.max_tokens, model.switch + 1 - draft.prompt.length)
        writer.write(drafts, way)
    for draft in drafts:
        draft.limit = decoding.max_tokens
    writer.write(drafts, way)
    return {draft.prompt.key: draft.tokens for draft in drafts}


def rows_in_a_batch(model: LoadedModel, prompts: Sequence[Prompt], decoding: Decoding) -> int:
    """Estimate how many of these prompts can be answered at once."""
    cached = max(len(prompt.suffix) for prompt in prompts) + decoding.max_tokens
    return min(MOST_ROWS, model.batch_tokens * CACHED_TOKENS_PER_BATCH_TOKEN // cached)


@dataclass(frozen=True)
class Writer:
    """Extends drafts, in any of the ways to run the model."""

    model: LoadedModel
    decoding: Decoding
    answer_format: AnswerFormat
    advance: Callable[[float], None] | None
    riders: Riders | None

    def write(self, drafts: Sequence[Draft], way: Way) -> None:
        """Extend every open draft to its stop or its limit. They are all in one band."""
        drafts = [draft for draft in drafts if draft.open]
        if not drafts:
            return
        match way:
            case Way.SHARED:
                self._on_shared_prefixes(drafts)
            case Way.BATCHED:
                self._on_whole_prompts(drafts)
            case Way.ALONE:
                for draft in drafts:
                    while draft.open:
                        self._extend([draft], self.model.reference.logits(draft.sequence, 1))

    def _extend(self, drafts: Sequence[Draft], logits: Tensor) -> Tensor:
        """Choose a token for each draft, and add it to those that are open. The tokens stay on the device."""
        tokens = choose(logits, self.decoding, [(draft.stream, len(draft.tokens)) for draft in drafts])
        finite = logits.amax(1).isfinite()
        progress = 0
        for draft, token in zip(drafts, tokens.where(finite, -1).tolist()):
            if not draft.open:
                continue
            if token < 0:
                raise overflow(self.model.dtype)
            draft.tokens.append(token)
            draft.stopped = self.answer_format.has_stopped(draft.tokens)
            progress += 1 + (self.decoding.max_tokens - len(draft.tokens) if draft.stopped else 0)
        if self.advance:
            self.advance(progress / self.decoding.max_tokens)
        return tokens

    def _on_shared_prefixes(self, drafts: list[Draft]) -> None:
        self._find_shared(drafts)
        drafts.sort(key=lambda draft: (len(draft.shared), draft.shared))
        while drafts:
            # A batch's prefixes are padded to its longest, so only those of like length go together.
            most = 2 * len(drafts[0].shared) + FREE_PADDING
            alike = [draft for draft in drafts if len(draft.shared) <= most]
            self._in_batches(alike)
            drafts = drafts[len(alike) :]

    def _find_shared(self, drafts: list[Draft]) -> None:
        """Share each context and whatever its queries begin with, unless the whole sequence needs other keys."""
        band = partial(self.model.band, way=Way.SHARED)
        starts = {
            prompts[0].prefix: prompts[0].prefix + common_start(prompt.suffix for prompt in prompts)
            for prompts in by_prefix(draft.prompt for draft in drafts)
        }
        for draft in drafts:
            start = starts[draft.prompt.prefix]
            draft.shared = start if band(len(start)) == band(draft.length) else ()

    def _in_batches(self, drafts: list[Draft]) -> None:
        starts = {draft.shared for draft in drafts}
        own = max(draft.prompt.length - len(draft.shared) + draft.limit for draft in drafts)
        cached = own + max(map(len, starts)) * len(starts) / len(drafts)
        self.model.in_batches(drafts, lambda _: cached / CACHED_TOKENS_PER_BATCH_TOKEN, self._decode)

    def _decode(self, batch: Sequence[Draft]) -> None:
        # Some may be finished, if this batch ran out of memory before.
        drafts = [draft for draft in batch if draft.open]
        if not drafts:
            return
        drafts.sort(key=lambda draft: (-len(draft.shared), draft.shared, -draft.length))
        riders = self.riders or Riders()
        pooled = [draft if self._carries_riders(draft) else None for draft in drafts]
        sums = AnswerSums(self.model, pooled, self.answer_format, riders)
        decode, tokens = self._prefill(drafts, riders)
        sums.settle()
        while live := [index for index, draft in enumerate(drafts) if draft.open or sums.awaits(index)]:
            writing = any(draft.open for draft in drafts)
            if len(live) <= (1 - RETIRE_AT) * len(drafts):
                decode.retain(live)
                sums.retain(live)
                drafts, tokens = [drafts[index] for index in live], tokens[live]
            step = partial(self.model.packed, tokens, decode.advance(), decode)
            if writing:
                tokens = self._extend(drafts, sums.feed(partial(step, logits_at=0)))
            else:  # only targets need this step, so it needs no logits
                sums.feed(step)
            sums.settle()

    def _carries_riders(self, draft: Draft) -> bool:
        """Tell whether a draft's reads are pooled. One that is resumed, or may pass the switch, is left to capture."""
        longest = draft.prompt.length + self.decoding.max_tokens
        return self.riders is not None and not draft.tokens and not self.model.band(longest, Way.SHARED)

    def _prefill(self, drafts: list[Draft], riders: Riders) -> tuple[Decode, Tensor]:
        """Compute what the drafts hold so far, and choose the next token of each."""
        groups = [list(members) for _, members in itertools.groupby(drafts, lambda draft: draft.shared)]
        rows = [self._row(index, draft) for index, members in enumerate(groups) for draft in members]
        decode = Decode([len(members[0].shared) for members in groups], rows, self.model.device)
        tails = [[self._pass(draft, riders) for draft in members] for members in groups]
        starts = [
            Pass(members[0].shared, [read for one in passes for read in one.reads])
            for members, passes in zip(groups, tails)
        ]
        tokens, first = [], 0
        for index, (start, passes) in enumerate(zip(shared_starts(self.model, starts, riders.rows), tails)):
            for batch in self.model.batches(passes, lambda one: len(one.tail)):
                attention, logits = start.follow(batch, to_decode=True)
                places = slice(first, first + len(batch))
                decode.fill(index, start.prefix, places, attention.kept)
                tokens.append(self._extend(drafts[places], logits))
                first = places.stop
        return decode, torch.cat(tokens)

    def _pass(self, draft: Draft, riders: Riders) -> Pass:
        reads = riders.of_prompt(draft.prompt) if self._carries_riders(draft) else ()
        return Pass(draft.sequence[len(draft.shared) :], list(reads))

    def _row(self, group: int, draft: Draft) -> Row:
        # Only a target needs an answer's last token to be fed back.
        fed = draft.limit if self._carries_riders(draft) else draft.limit - 1
        return Row(group, draft.length - len(draft.shared), draft.prompt.length + fed - len(draft.shared))

    def _on_whole_prompts(self, drafts: list[Draft]) -> None:
        cached = max(draft.prompt.length + draft.limit for draft in drafts)
        drafts.sort(key=lambda draft: draft.length)

        def run(batch: Sequence[Draft]) -> None:
            # Only equal lengths go together, since a recurrent state would take padding in.
            by_length: dict[int, list[Draft]] = {}
            for draft in batch:
                if draft.open:
                    by_length.setdefault(draft.length, []).append(draft)
            for equals in by_length.values():
                self._with_own_cache(equals)

        self.model.in_batches(drafts, lambda _: cached / WHOLE_PROMPT_TOKENS_PER_BATCH_TOKEN, run)

    def _with_own_cache(self, drafts: list[Draft]) -> None:
        """Let Transformers run the loop and keep the cache, while ctxq chooses the tokens and when to stop."""

        def force_choice(_ids: Tensor, logits: Tensor) -> Tensor:
            return torch.full_like(logits, -torch.inf).scatter_(1, self._extend(drafts, logits)[:, None], 0)

        def all_finished(ids: Tensor, *_: object, **__: object) -> Tensor:
            return torch.full((len(ids),), not any(draft.open for draft in drafts), device=ids.device)

        ids = torch.tensor([draft.sequence for draft in drafts], device=self.model.device)
        self.model.network.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            use_cache=True,
            max_new_tokens=max(draft.limit - len(draft.tokens) for draft in drafts),
            logits_processor=[force_choice],
            stopping_criteria=[all_finished],
        )
