"""Cross the battery with a genre's queries, and gate the spans."""

from collections.abc import Iterator, Sequence
from functools import partial

from ctxq_assets.inputs.battery import Context
from ctxq_assets.inputs.chat.rendering import Inexpressible
from ctxq_assets.inputs.queries import Query
from ctxq_assets.inputs.span_gate import Cut, SpanGate
from ctxq_assets.inputs.template import ChatTemplate, Spans
from ctxq_assets.tasks.grid import Line, PromptGrid
from ctxq_resources.gates import Gate, require
from ctxq_resources.model.identity import ModelIdentity


def build_prompts(
    template: ChatTemplate, model: ModelIdentity, battery: list[Context], pool: list[Query]
) -> tuple[PromptGrid, Gate]:
    """Return the genre's prompts, and the outcome of the `spans` gate on them."""
    texts = [query.text for query in pool]
    gate = SpanGate(template)
    faults = list(gate.between_turns())
    suffixes: dict[tuple[tuple[int, ...], int], int] = {}

    def line(spans: Spans) -> Line:
        pairs = zip(map(tuple, spans.suffixes), spans.headers)
        return Line(spans.prefix, [suffixes.setdefault(pair, len(suffixes)) for pair in pairs])

    lines: dict[str, Line] = {}
    dropped: dict[str, str] = {}
    for index, context in enumerate(battery):
        try:
            spans = template.with_context(context.conversation, texts)
            if not spans.prefix:
                raise Inexpressible("it has no tokens in this chat template, and so no vector")
        except Inexpressible as reason:
            dropped[context.id] = str(reason)
            continue
        # The gate sees every query of the first context, and one query of each other.
        sample = [index % len(pool)] if lines else range(len(pool))
        faults += _context_faults(gate, context, pool, spans, sample)
        lines[context.id] = line(spans)

    alone: dict[str, Line] = {}
    left_out: dict[str, str] = {}
    for part, present, judge in (
        ("qry_i", template.with_empty_system, gate.with_empty_system),
        ("qry_ii", template.without_system, gate.without_system),
    ):
        try:
            spans = present(texts)
        except Inexpressible as reason:
            left_out[part] = str(reason)
            continue
        faults += [f"`{part}`, query `{pool[0].id}`: {fault}" for fault in judge(texts[0], Cut.of(spans, 0))]
        alone[part] = line(spans)
    if not model.attention_only:
        left_out["qry_iii"] = "this architecture carries a recurrent state, which no attention mask can hide"
    decode = partial(template.tokenizer.decode, clean_up_tokenization_spaces=False)
    grid = PromptGrid(
        model=model,
        answer_format=template.answer_format,
        contexts=list(lines),
        families=[context.family for context in battery if context.id in lines],
        queries=[query.id for query in pool],
        folds=[query.fold for query in pool],
        groups=[query.group for query in pool],
        lines=list(lines.values()),
        alone=alone,
        suffixes=[(list(tokens), header) for tokens, header in suffixes],
        left_out=left_out,
        dropped_contexts=dropped,
        prefix_texts=[decode(line.prefix) for line in lines.values()],
        suffix_texts=[decode(list(tokens)) for tokens, _ in suffixes],
    )
    return grid, require("spans", faults, f"C, Q and H make up the template's tokens in {len(lines)} contexts")


def _context_faults(
    gate: SpanGate, context: Context, pool: list[Query], spans: Spans, sample: Sequence[int]
) -> Iterator[str]:
    for index in sample:
        for fault in gate.in_context(context.conversation, pool[index].text, Cut.of(spans, index)):
            yield f"context `{context.id}`, query `{pool[index].id}`: {fault}"
