"""Learn how a model marks its reasoning, from its template and its vocabulary."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ctxq_assets.inputs.chat.layout import Layout
from ctxq_assets.inputs.chat.pieces import Pieces, between
from ctxq_assets.inputs.chat.rendering import ANSWER, QUESTION, REASONING, Renderer, assistant, user
from ctxq_resources.model.answer_format import Reasoning

NAMES_REASONING = re.compile("(?<!no)(?<!no_)(think|thought|reason)", re.IGNORECASE)
NAMES_AN_END = re.compile("/|end|close|stop", re.IGNORECASE)
NAMES_A_CHANNEL = re.compile("channel|final", re.IGNORECASE)
# For templates that never write reasoning themselves. These count even where they are not tokens.
KNOWN_BLOCKS = (
    ("<think>", "</think>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|channel>", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("◁think▷", "◁/think▷"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
)
# Some models wrap the answer that follows their reasoning.
KNOWN_WRAPPERS = (
    ("<answer>", "</answer>"),
    ("<response>", "</response>"),
    ("<|begin_of_solution|>", "<|end_of_solution|>"),
    ("[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]"),
)


@dataclass(frozen=True)
class Markers:
    """What a model writes in its turn, besides its words and the end of the turn."""

    reasoning: Reasoning | None = None
    separator: str = ""  # all that stands between the reasoning and the answer
    answer_opener: str = ""
    answer_closer: str = ""

    @property
    def text(self) -> str:
        """All the markers, run together."""
        opener = self.reasoning.opener if self.reasoning else ""
        return opener + self.separator + self.answer_opener + self.answer_closer


def find_markers(renderer: Renderer, layout: Layout, pieces: Pieces, added_tokens: Collection[str]) -> Markers:
    """Ask the template to show an answer with reasoning. If it will not, go by the names of its tags."""
    reasoned = assistant(ANSWER, reasoning_content=REASONING, reasoning=REASONING, thinking=REASONING)
    shown = renderer.attempt([user(QUESTION), reasoned], header=False, enable_thinking=True)
    before = (between(shown, QUESTION, REASONING) or "").removeprefix(layout.user_closer)
    separator = between(shown, REASONING, ANSWER) or ""
    # What an earlier answer has in front of its words, and the header lacks, the model must write itself.
    unwritten = pieces.beyond(layout.assistant_opener, layout.header)

    # With channels, the answer is a message of its own, which opens as any answer does.
    if unwritten.strip() and separator.endswith(layout.assistant_opener) and layout.header in separator:
        opener = pieces.beyond(before, layout.header).strip()
        return Markers(Reasoning(opener or unwritten, unwritten.strip(), always=True), separator)
    if not separator.strip() and pieces.tags(unwritten) and NAMES_A_CHANNEL.search(unwritten):
        channel = Reasoning(pieces.first(unwritten), unwritten.strip(), always=True)
        return Markers(channel, layout.assistant_closer + layout.assistant_opener)

    if separator.strip():
        block: Reasoning | None = _shown_block(before, separator, layout, pieces)
    else:
        block = _named_block(renderer.source, layout.header, pieces, added_tokens)
    if block is None:
        return Markers(answer_opener=_marker(unwritten, pieces))
    for opener, closer in KNOWN_WRAPPERS:
        if closer in renderer.source:
            return Markers(block, block.closer, opener, closer)
    for text in (separator, layout.assistant_opener):
        if block.closer in text:
            return Markers(block, block.closer, _marker(text.partition(block.closer)[2], pieces))
    return Markers(block, block.closer, _marker(unwritten, pieces))


def _marker(text: str, pieces: Pieces) -> str:
    """Trim a marker. One that ends in a word keeps the white space that ends the word."""
    return text.lstrip() if pieces.words(text) and not pieces.tags(text) else text.strip()


def _shown_block(before: str, separator: str, layout: Layout, pieces: Pieces) -> Reasoning:
    """Take the markers from what the template wrote before some reasoning, and between that and the answer."""
    closer = _through_name(pieces.split(separator.strip()), pieces)
    opener = _through_name(pieces.split(before.strip())[::-1], pieces)[::-1]
    if opener and closer:
        return Reasoning("".join(opener), "".join(closer))
    # With no tag of its own, reasoning is opened by what the header has beyond an ordinary answer's opener.
    opened_by = pieces.beyond(layout.header, layout.assistant_opener) or pieces.beyond(before, layout.assistant_opener)
    closed_by = separator.removesuffix(pieces.beyond(layout.assistant_opener, layout.header)).strip()
    closed_by = closed_by or separator.strip()
    return Reasoning(opened_by.strip() or closed_by, closed_by)


def _through_name(run: list[str], pieces: Pieces) -> list[str]:
    """Return the shortest start of a run of pieces that names reasoning and ends in a tag, or else no pieces."""
    for count, piece in enumerate(run, 1):
        if pieces.is_tag(piece) and NAMES_REASONING.search("".join(run[:count])):
            return run[:count]
    return []


def _named_block(source: str, header: str, pieces: Pieces, added_tokens: Collection[str]) -> Reasoning | None:
    """Find a pair of tags that the header opens, or else that the template or the vocabulary knows."""
    named = [tag for tag in (*pieces.tags(header), *added_tokens) if tag[0] in "<[" and NAMES_REASONING.search(tag)]
    openers = [tag for tag in named if not NAMES_AN_END.search(tag)]
    slashed = [(tag, re.sub(r"^[<\[|]+", r"\g<0>/", tag)) for tag in openers]
    otherwise = [(opener, closer) for opener in openers for closer in named if NAMES_AN_END.search(closer)]
    known = [block for block in (*KNOWN_BLOCKS, *slashed, *otherwise) if block[1] in source or block[1] in added_tokens]
    # A header that ends with an opener starts the reasoning, though the closer is known only by its form.
    last = [block for block in (*KNOWN_BLOCKS, *slashed) if header.rstrip().endswith(block[0])]
    found = [block for block in known if block[0] in header or block[1] in header] + last + known
    return Reasoning(*found[0]) if found else None
