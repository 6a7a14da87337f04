"""Cross the battery with a genre's queries, and gate the spans."""

from collections.abc import Iterator

from ctxq_assets.inputs.battery import Context
from ctxq_assets.inputs.queries import Query
from ctxq_assets.inputs.template import ChatTemplate, Inexpressible, Spans, user
from ctxq_assets.tasks.grid import Line, PromptGrid
from ctxq_resources.gates import Gate, require
from ctxq_resources.model.identity import ModelIdentity


def build_prompts(
    template: ChatTemplate, model: ModelIdentity, battery: list[Context], pool: list[Query]
) -> tuple[PromptGrid, Gate]:
    texts = [query.text for query in pool]
    suffixes: dict[tuple[tuple[int, ...], int], int] = {}

    def line(spans: Spans) -> Line:
        pairs = zip(map(tuple, spans.suffixes), spans.headers)
        return Line(spans.prefix, [suffixes.setdefault(pair, len(suffixes)) for pair in pairs])

    lines, faults, dropped = dict[str, Line](), list[str](), dict[str, str]()
    for index, context in enumerate(battery):
        try:
            spans = template.with_context(context.conversation, texts)
            if not spans.prefix:
                raise Inexpressible("it has no tokens in this chat template, and so no vector")
        except Inexpressible as reason:
            dropped[context.id] = str(reason)
            continue
        # Every query of one context, and one query of every other.
        faults += _span_faults(template, context, pool, spans, [index % len(pool)] if lines else range(len(pool)))
        lines[context.id] = line(spans)

    alone, left_out = {}, {}
    for part, present in {"qry_i": template.with_empty_system, "qry_ii": template.without_system}.items():
        try:
            spans = present(texts)
        except Inexpressible as reason:
            left_out[part] = str(reason)
            continue
        alone[part] = line(spans)
        opening = template.encoder.swap(template.tokenizer.decode(spans.prefix)) + template.opener
        if template.has_built_in(opening.replace("user", "")):
            faults.append(f"a built-in system prompt crept into `{part}`")
    if not model.attention_only:
        left_out["qry_iii"] = "this architecture carries a recurrent state, which no attention mask can hide"
    grid = PromptGrid(
        model=model,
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
    )
    return grid, require("spans", faults, f"C, Q and H make up the template's tokens in {len(lines)} contexts")


def _span_faults(
    template: ChatTemplate, context: Context, pool: list[Query], spans: Spans, sample: range | list[int]
) -> Iterator[str]:
    decode = template.tokenizer.decode
    for index in sample:
        query, suffix, header = pool[index], spans.suffixes[index], spans.headers[index]
        cell = f"context `{context.id}`, query `{query.id}`"
        if template.own_tokens([*context.conversation, user(query.text)]) not in (
            None,
            spans.prefix + suffix,
        ):
            yield f"{cell}: the spans are not the template's own tokens"
        # Through the tokenizer first, since it may normalise text.
        own = decode(template.encoder.encode([query.text])[0][0])
        if "".join(own.split()) not in "".join(decode(suffix[:-header]).split()):
            yield f"{cell}: Q does not hold the whole query"
