"""Learn a template's delimiters from what it writes between the words of consecutive turns.

Each such gap is the closer of one turn and then the opener of the next, and the task is to find the point between.
No single rendering shows it in every template: a last turn may close differently, or not at all, and a header may be
written unasked. So each rendering only rules text out, and a delimiter is what none of them rules out.
"""

import re
from dataclasses import dataclass
from itertools import takewhile

from ctxq_assets.inputs.chat.pieces import Pieces, after, between
from ctxq_assets.inputs.chat.rendering import ANSWER, QUERY, QUESTION, SYSTEM, Renderer, assistant, system, user


@dataclass(frozen=True)
class Layout:
    """What a template writes around the messages. Any of it may be empty."""

    opening: str  # before the first turn of any role, such as BOS
    user_opener: str
    user_closer: str
    header: str  # after the last user turn, to prompt for an answer
    assistant_opener: str  # before the words of an earlier answer
    assistant_closer: str  # after an answer that another turn follows
    last_closer: str  # after an answer that ends the transcript
    shows_system: bool
    shows_earlier_turns: bool


@dataclass(frozen=True)
class Samples:
    """What a template wrote around the words of a few conversations. A text is empty if it refused."""

    lead: str  # before a lone query
    ending: str  # after it, when asked to prompt for an answer
    unprompted: str  # after it, when not
    with_system: str  # the whole of a system prompt and a query
    before_answer: str | None  # between a question and its answer
    after_answer: str | None  # between an answer and the next question
    finished: str  # after an answer that ends the transcript
    prompted: str  # after such an answer, when asked to prompt for another
    bos: str  # empty unless it opens the transcript, and no turn
    turn_start: str  # the tag that opens the first turn. With nothing before it to close, it can only be an opener


def find_layout(renderer: Renderer, pieces: Pieces) -> Layout:
    """Render a few conversations, and work out the delimiters from them."""
    samples = _sample(renderer, pieces)
    header = _header(samples, pieces)
    user_closer = samples.ending.removesuffix(header)
    opener = _user_opener(samples, header, pieces)
    return Layout(
        opening=_opening(samples, opener, user_closer, pieces),
        user_opener=opener,
        user_closer=user_closer,
        header=header,
        assistant_opener=(samples.before_answer or "").removeprefix(user_closer),
        assistant_closer=without_opener(samples.after_answer or "", opener),
        last_closer=samples.finished.removesuffix(header),
        shows_system=SYSTEM in samples.with_system,
        shows_earlier_turns=None not in (samples.before_answer, samples.after_answer),
    )


def without_opener(lead: str, opener: str) -> str:
    """Return the text before a user's words, less the turn's opener if it ends with one."""
    return re.sub(_numbered(opener) + r"\Z", "", lead)


def _numbered(opener: str) -> str:
    """Return a pattern for an opener, in which a template may count the turns."""
    return r"\d+".join(map(re.escape, re.split(r"(?<![\w<|])\d+\b", opener)))


def _sample(renderer: Renderer, pieces: Pieces) -> Samples:
    # A few templates insist that an answer comes with its reasoning.
    plain = renderer.attempt([user(QUESTION), assistant(ANSWER), user(QUERY)])
    fields = {} if plain else {"reasoning_content": ""}
    exchange = [user(QUESTION), assistant(ANSWER, **fields)]
    # A system prompt can be folded into the first user turn or the last, so the middle one shows the plain opener.
    chat = renderer.attempt([*exchange, user(QUERY), assistant("a", **fields), user("b")])
    lead, _, ending = renderer.render([user(QUERY)]).rpartition(QUERY)
    bos = renderer.tokenizer.bos_token or ""
    if not lead.startswith(bos) or bos in ending:
        bos = ""
    first = pieces.first(lead.removeprefix(bos))
    return Samples(
        lead=lead,
        ending=ending,
        unprompted=after(renderer.attempt([user(QUERY)], header=False), QUERY),
        with_system=renderer.attempt([system(SYSTEM), user(QUERY)]),
        before_answer=between(chat, QUESTION, ANSWER),
        after_answer=between(chat, ANSWER, QUERY),
        finished=after(renderer.attempt(exchange, header=False), ANSWER),
        prompted=after(renderer.attempt(exchange), ANSWER),
        bos=bos,
        turn_start=first if pieces.is_tag(first) else "",
    )


def _header(samples: Samples, pieces: Pieces) -> str:
    """Return the end of what follows the query that is no part of the user's closer."""
    ending, finished = samples.ending, samples.finished
    # What is written only on request is the header, unless the request also closes the user's turn.
    closer = pieces.shared_start(ending, samples.unprompted)
    first = pieces.first(ending)
    if not closer.strip() and first != samples.turn_start and first == pieces.first(samples.after_answer or ""):
        closer = ending.removesuffix(_without_closer(ending, pieces))

    # Some or all of a header may be written unasked. Each of these shows where it starts.
    if samples.turn_start:
        closer = closer.partition(samples.turn_start)[0]
    if finished.strip():
        closer = closer.removesuffix(closer.partition(finished)[2].lstrip())
    if closer == ending and (after_both_roles := pieces.shared_end(ending, samples.prompted)).strip():
        closer = ending.removesuffix(_without_closer(after_both_roles, pieces))
    closer = "".join(takewhile(lambda piece: "assistant" not in piece.lower(), pieces.split(closer)))
    return ending.removeprefix(closer)


def _without_closer(text: str, pieces: Pieces) -> str:
    """Take text that follows the words of both roles. If it has several tags, drop the first, which closes a turn."""
    tags = pieces.tags(text)
    if len(tags) > 1 and pieces.first(text) == tags[0]:
        return text.partition(tags[0])[2].lstrip()
    return text


def _user_opener(samples: Samples, header: str, pieces: Pieces) -> str:
    """Return the end of the gap before a user's words that is no part of the earlier turn's closer."""
    gap = samples.after_answer
    if gap is None:
        gap = between(samples.with_system, SYSTEM, QUERY) or samples.lead
    closers = [text.removesuffix(header) for text in (samples.ending, samples.finished, samples.prompted)]
    closers.append(samples.finished)
    candidates = [gap, *(gap.partition(closer)[2] for closer in closers if closer.strip() and closer in gap)]
    if samples.turn_start and samples.turn_start in gap:
        candidates.append(gap[gap.index(samples.turn_start) :])
    shortest = min(candidates, key=len)

    # The first user turn has the same opener, and no answer before it to close.
    run = pieces.split(shortest)
    ends = ("".join(run[start:]) for start in range(len(run)))
    opener = next((end for end in ends if re.search(_numbered(end), samples.lead)), shortest)
    opener = opener.removeprefix(samples.bos).lstrip()
    # White space between turns goes with the earlier one, unless even a first turn starts with it.
    first_opener = samples.lead.removeprefix(samples.bos)
    if first_opener.lstrip() == opener and gap.endswith(first_opener):
        return first_opener
    return opener


def _opening(samples: Samples, opener: str, closer: str, pieces: Pieces) -> str:
    """Return the start of all that comes before a lone user turn that belongs to no system turn."""
    starts = [found.start() for found in re.finditer(_numbered(opener), samples.lead)]
    preamble = samples.lead[: starts[-1]] if starts else samples.lead
    closes_a_turn = any(tag in preamble.removeprefix(samples.bos) for tag in pieces.tags(closer))
    if not (pieces.words(preamble) or closes_a_turn or "system" in preamble.lower()):
        return preamble

    def leading_tags(text: str) -> list[str]:
        return list(takewhile(pieces.is_tag, pieces.split(text)))

    # A built-in turn follows the opening, and its opener starts with as many tags as the user's does.
    tags = leading_tags(samples.with_system or preamble)
    if pieces.words(preamble):
        tags = max(tags, leading_tags(preamble), key=len)
    tags = tags[: max(0, len(tags) - len(leading_tags(opener)))]
    opening = "".join(takewhile(lambda tag: "system" not in tag.lower(), tags))
    for text in (preamble, samples.with_system or preamble):
        opening = pieces.shared_start(opening, text)
    return max(opening, samples.bos, key=len)
