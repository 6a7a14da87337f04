"""Write answers with Transformers. A batch spans contexts, and each context is computed once where that is sound."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.decode import Decode, Row
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.loaded import LoadedModel, Way
from ctxq_resources.model.overflow import overflow
from ctxq_resources.model.reads import Prompt, Tokens
from ctxq_resources.model.sampling import choose

CACHED_TOKENS_PER_BATCH_TOKEN = 12  # a cached token takes far less memory than one in flight
WHOLE_PROMPT_TOKENS_PER_BATCH_TOKEN = 4
MOST_ROWS = 1024  # each takes a whole vocabulary of logits at every step
FREE_PADDING = 256  # attending to this many more tokens costs little beside the dense layers
RETIRE_AT = 0.125  # finished rows are dropped once they are this share of the batch


@dataclass
class Draft:
    """An answer as it is written."""

    prompt: Prompt
    stream: int
    limit: int = 0  # the most tokens that it may reach for now
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False

    @property
    def open(self) -> bool:
        return not self.stopped and len(self.tokens) < self.limit

    @property
    def sequence(self) -> Tokens:
        return (*self.prompt.tokens, *self.tokens)


@torch.inference_mode()
def generate(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    answer_format: AnswerFormat,
    way: Way,
    advance: Callable[[float], None] | None = None,
) -> dict[str, list[int]]:
    """Return each prompt's tokens up to and with its stop, by key. `advance` hears of progress, in prompts."""
    writer = Writer(model, decoding, answer_format, advance)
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

    def _prefix(self, draft: Draft) -> Tokens:
        """Return the draft's prefix, unless its keys would differ from those that the whole sequence needs."""
        prefix, length = draft.prompt.prefix, draft.prompt.length + len(draft.tokens)
        return prefix if self.model.band(len(prefix), Way.SHARED) == self.model.band(length, Way.SHARED) else ()

    def _on_shared_prefixes(self, drafts: list[Draft]) -> None:
        drafts.sort(key=lambda draft: (len(self._prefix(draft)), self._prefix(draft)))
        while drafts:
            # A batch's prefixes are padded to its longest, so only those of like length go together.
            most = 2 * len(self._prefix(drafts[0])) + FREE_PADDING
            alike = [draft for draft in drafts if len(self._prefix(draft)) <= most]
            self._in_batches(alike)
            drafts = drafts[len(alike) :]

    def _in_batches(self, drafts: list[Draft]) -> None:
        prefixes = set(map(self._prefix, drafts))
        own = max(draft.prompt.length - len(self._prefix(draft)) + draft.limit for draft in drafts)
        cached = own + max(map(len, prefixes)) * len(prefixes) / len(drafts)
        self.model.in_batches(drafts, lambda _: cached / CACHED_TOKENS_PER_BATCH_TOKEN, self._decode)

    def _decode(self, batch: Sequence[Draft]) -> None:
        # Some may be finished, if this batch ran out of memory before.
        drafts = [draft for draft in batch if draft.open]
        if not drafts:
            return
        drafts.sort(key=lambda draft: (self._prefix(draft), -draft.prompt.length - len(draft.tokens)))
        decode, tokens = self._prefill(drafts)
        while live := [index for index, draft in enumerate(drafts) if draft.open]:
            if len(live) <= (1 - RETIRE_AT) * len(drafts):
                decode.retain(live)
                drafts, tokens = [drafts[index] for index in live], tokens[live]
            tokens = self._extend(drafts, self.model.packed(tokens, decode.advance(), decode, logits_at=0))

    def _prefill(self, drafts: list[Draft]) -> tuple[Decode, Tensor]:
        """Compute what the drafts hold so far, and choose the next token of each."""
        groups = [(prefix, list(members)) for prefix, members in itertools.groupby(drafts, self._prefix)]
        rows = [
            # An answer's last token is never fed back.
            Row(index, len(draft.sequence) - len(prefix), draft.prompt.length + draft.limit - 1 - len(prefix))
            for index, (prefix, members) in enumerate(groups)
            for draft in members
        ]
        decode = Decode([len(prefix) for prefix, _ in groups], rows, self.model.device)
        tokens, start = [], 0
        for index, (shared, members) in enumerate(groups):
            prefix = self.model.prefix(shared)
            pairs = [(draft, draft.sequence[prefix.length :]) for draft in members]
            for batch in self.model.batches(pairs, lambda pair: len(pair[1])):
                attention, logits = self.model.prefill(prefix, [tail for _, tail in batch], keep=True, predict=True)
                decode.fill(index, prefix, slice(start, start + len(batch)), attention.kept)
                tokens.append(self._extend([draft for draft, _ in batch], logits))
                start += len(batch)
        return decode, torch.cat(tokens)

    def _on_whole_prompts(self, drafts: list[Draft]) -> None:
        cached = max(draft.prompt.length + draft.limit for draft in drafts)
        drafts.sort(key=lambda draft: len(draft.sequence))

        def run(batch: Sequence[Draft]) -> None:
            # Only equal lengths go together, since a recurrent state would take padding in.
            by_length: dict[int, list[Draft]] = {}
            for draft in batch:
                if draft.open:
                    by_length.setdefault(len(draft.sequence), []).append(draft)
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
