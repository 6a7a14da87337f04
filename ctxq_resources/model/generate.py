"""Plain greedy decoding with Transformers. A batch spans contexts, and each context is computed once."""

from collections.abc import Callable, Collection, Sequence

import torch

from ctxq_resources.model.attention import Decode
from ctxq_resources.model.loaded import LoadedModel
from ctxq_resources.model.reads import Prompt, by_prefix

CACHE_TOKENS_PER_BATCH_TOKEN = 12  # a cached token takes far less memory than one in flight
Reach = Callable[[float], None]  # hears what share of a batch is done
RETIRE_AT = 0.125  # finished rows are dropped once they are this share of the batch


@torch.inference_mode()
def generate(
    model: LoadedModel,
    prompts: Sequence[Prompt],
    max_tokens: int,
    stop_ids: Collection[int],
    advance: Callable[[float], None] = lambda _: None,
) -> dict[str, list[int]]:
    """Each prompt's answer without its stop token, by key. `advance` hears of progress, in prompts."""
    answers: dict[str, list[int]] = {}
    shared = model.shares_prefixes
    ordered = [prompt for group in by_prefix(prompts) for prompt in sorted(group, key=lambda p: -len(p.suffix))]
    longest = max((len(prompt.suffix) for prompt in ordered), default=0)

    def run(batch: Sequence[Prompt]) -> None:
        heard = 0.0

        def reach(share: float) -> None:
            nonlocal heard
            advance(share * len(batch) - heard)
            heard = share * len(batch)

        decoded = (_on_shared_prefixes if shared else _on_whole_prompts)(model, batch, max_tokens, stop_ids, reach)
        for prompt, tokens in zip(batch, decoded):
            answers[prompt.key] = tokens[: next((i for i, t in enumerate(tokens) if t in stop_ids), len(tokens))]
        reach(1)

    def cost(prompt: Prompt) -> float:
        if shared:
            return (longest + max_tokens) / CACHE_TOKENS_PER_BATCH_TOKEN
        return (len(prompt.prefix) + longest + max_tokens) / 4

    model.in_batches(ordered, cost, run)
    return answers


def _on_shared_prefixes(
    model: LoadedModel, prompts: Sequence[Prompt], max_tokens: int, stop_ids: Collection[int], reach: Reach
) -> list[list[int]]:
    groups = by_prefix(prompts)
    lengths = torch.tensor([len(prompt.suffix) for prompt in prompts])
    prefixes = [model.prefix(group[0].prefix) for group in groups]
    decode = Decode(prefixes, [len(group) for group in groups], lengths, int(lengths.max()) + max_tokens)
    rows = torch.arange(len(prompts))
    tokens = torch.zeros_like(rows)
    prefill_share = float(lengths.sum() / (lengths + max_tokens).sum())

    for prefix, members in zip(prefixes, rows.split(decode.counts)):
        for batch in model.batches(members.tolist(), lambda row: len(prompts[row].suffix)):
            attention, logits = model.prefill(prefix, [prompts[row].suffix for row in batch], keep=True, predict=True)
            decode.fill(rows[batch], attention.kept)
            tokens[batch] = logits.argmax(1).cpu()
            reach(prefill_share * (batch[-1] + 1) / len(prompts))

    answers: list[list[int]] = [[] for _ in prompts]
    stops, alive = torch.tensor(list(stop_ids)), torch.ones_like(rows, dtype=torch.bool)
    for step in range(max_tokens):
        for row, token in zip(rows.tolist(), tokens.tolist()):
            answers[row].append(token)
        alive &= ~torch.isin(tokens, stops)
        if step == max_tokens - 1 or not alive.any():
            break
        if (~alive).float().mean() >= RETIRE_AT:
            decode.retain(alive)
            rows, tokens, alive = rows[alive], tokens[alive], alive[alive]
        tokens = model.packed(tokens, decode.positions(), decode, torch.arange(len(rows))).argmax(1).cpu()
        decode.advance()
        reach(prefill_share + (1 - prefill_share) * (step + 1) / max_tokens)
    return answers


def _on_whole_prompts(
    model: LoadedModel, prompts: Sequence[Prompt], max_tokens: int, stop_ids: Collection[int], reach: Reach
) -> list[list[int]]:
    """Equal lengths go together, since a recurrent state would take padding in."""
    by_length: dict[int, list[Prompt]] = {}
    for prompt in prompts:
        by_length.setdefault(len(prompt.prefix) + len(prompt.suffix), []).append(prompt)
    answers: dict[Prompt, list[int]] = {}
    for length, batch in by_length.items():
        ids = torch.tensor([prompt.prefix + prompt.suffix for prompt in batch], device=model.device)
        output = model.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=max_tokens,
            eos_token_id=list(stop_ids),
            pad_token_id=min(stop_ids),
        )
        answers.update(zip(batch, output[:, length:].tolist()))
        reach(len(answers) / len(prompts))
    return [answers[prompt] for prompt in prompts]
