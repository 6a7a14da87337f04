"""Whether an answer is no real answer: a loop, or a copy of its prompt."""

from collections.abc import Iterable

RUN = 10  # characters, about two words. Characters serve for scripts that have no spaces, too
MOSTLY_REPEATED, MOSTLY_COPIED = 0.5, 0.8


def is_repetition(answer: str) -> bool:
    """Says whether most of the answer's runs of characters have come before in it."""
    text = answer.casefold()
    runs = _runs(text, max(2, min(RUN, len(text) // 4)))
    return len(text) > 3 and 1 - len(set(runs)) / len(runs) > MOSTLY_REPEATED


def is_echo(answer: str, prompt: Iterable[str]) -> bool:
    """Says whether nearly all of the answer's runs of characters are in the texts of its prompt."""
    text, sources = _plain(answer), [_plain(source) for source in prompt]
    runs = _runs(text, RUN)
    if len(runs) < RUN:  # a word or two from the prompt can be a real answer, as to "Paris or Rome?"
        return bool(text) and text in sources
    return sum(any(run in source for source in sources) for run in runs) > MOSTLY_COPIED * len(runs)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _runs(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]
