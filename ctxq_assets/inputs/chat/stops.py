"""Put together a model's answer format: where generation stops, and where the answer lies."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ctxq_assets.inputs.chat.layout import Layout
from ctxq_assets.inputs.chat.markers import Markers
from ctxq_assets.inputs.chat.pieces import Pieces
from ctxq_resources.errors import InputError
from ctxq_resources.model.answer_format import AnswerFormat


def find_answer_format(
    tokenizer: Any, layout: Layout, markers: Markers, pieces: Pieces, declared: Collection[int], asked: Sequence[str]
) -> AnswerFormat:
    """`declared` are the stop tokens in the model's configuration, and `asked` is the study's `model.stop`."""
    added: dict[str, int] = tokenizer.get_added_vocab()
    separators = set(pieces.tags(markers.text))
    stops = [*_ends_of_turn(layout, separators, pieces, tokenizer.bos_token), *asked]
    stop_ids = set(declared) - {added[tag] for tag in separators if tag in added}
    stop_ids |= {added[stop] for stop in stops if stop in added and not stop.isspace()}
    # A tag that separates channels also closes the last channel, so it ends an answer that has begun.
    closers = {markers.answer_closer} | ({pieces.first(layout.assistant_closer)} & separators)
    answer_format = AnswerFormat(
        stop_ids=tuple(sorted(stop_ids)),
        stop_texts=tuple(sorted({stop for stop in stops if stop not in added or stop.isspace()})),
        reasoning=markers.reasoning,
        answer_opener=markers.answer_opener,
        answer_closers=tuple(sorted(closers - {""})),
    )
    answer_format = replace(answer_format, spellings=_spellings(tokenizer, answer_format.markers, added))
    for stop in asked:
        tokens = tokenizer.encode(f"a{stop}", add_special_tokens=False)
        if answer_format.trim(tokens) == tokens and not stop.isspace():
            raise InputError(
                f"model.stop: {stop!r} cannot be recognised, as this tokenizer has no whole tokens for its characters"
            )
    return answer_format


def _ends_of_turn(layout: Layout, separators: Collection[str], pieces: Pieces, bos: str | None) -> list[str]:
    """Return the texts with which the template ends the assistant's turn."""
    closer = layout.assistant_closer
    if not closer.strip():  # the turn runs until the user's next one begins
        opener = layout.user_opener
        if pieces.is_tag(pieces.first(opener)):
            ends = [pieces.first(opener)]
        else:
            _, line_break, last_line = (closer + opener.rstrip()).rpartition("\n")
            ends = [line_break + last_line] if opener.strip() else []
    elif tags := pieces.tags(closer):
        ends = [tags[0], *(tag for tag in tags[1:] if tag != bos)]
    else:
        ends = [closer.strip(" ")]
    ends += pieces.tags(layout.last_closer)[:1]
    return [end for end in ends if end not in separators]


def _spellings(tokenizer: Any, markers: Sequence[str], added: dict[str, int]) -> dict[int, str]:
    """Return the text of each token that is white space, or can overlap one of the markers."""
    if not markers:
        return {}
    spelt_out = [marker for marker in markers if marker not in added or marker.isspace()]
    starts = tuple(marker[:count] for marker in spelt_out for count in range(1, len(marker)))
    ends = tuple(marker[count:] for marker in spelt_out for count in range(1, len(marker)))

    def matters(text: str) -> bool:
        if text.isspace() or text in markers or text.endswith(starts) or text.startswith(ends):
            return True
        return any(text in marker or marker in text for marker in spelt_out)

    # Each token is decoded after another, since a decoder may drop the space at the start of a text.
    backend = tokenizer.backend_tokenizer
    anchor = tokenizer.encode("a", add_special_tokens=False)
    offset = len(backend.decode(anchor, skip_special_tokens=False))
    tokens = range(max(tokenizer.get_vocab().values()) + 1)
    texts = backend.decode_batch([[*anchor, token] for token in tokens], skip_special_tokens=False)
    return {token: text[offset:] for token, text in zip(tokens, texts) if text[offset:] and matters(text[offset:])}
