"""Decide which of a genre's candidates `filter` and `drop_duplicates` leave out, and why."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

FEWEST_WORDS = 3
FEWEST_TOKENS, MOST_TOKENS = 4, 140
LEAST_ASCII = 0.9
DUPLICATE = "a duplicate"


def folded(text: str) -> str:
    """Return the form in which texts are compared: without case, with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def duplicate_reasons(texts: Sequence[str], others: Iterable[str]) -> list[str]:
    """Return, for each text, DUPLICATE if it repeats an earlier one or one of `others`, and otherwise ""."""
    seen, reasons = set(map(folded, others)), []
    for text in map(folded, texts):
        reasons.append(DUPLICATE if text in seen else "")
        seen.add(text)
    return reasons


def filter_reasons(texts: Sequence[str], lengths: Sequence[int], others: Iterable[str]) -> list[str]:
    """Return, for each text, why the filter drops it, or "" if it is kept.

    `others` are the turns of the contexts and the queries of other genres. One that is too short to be a query,
    such as "hi" or "Thank you", leaks nothing by appearing in one.
    """
    taken = [other for other in dict.fromkeys(map(folded, others)) if len(other.split()) >= FEWEST_WORDS]
    seen: set[str] = set()
    reasons = []
    for text, length in zip(texts, lengths):
        key = folded(text)
        if len(text.encode("ascii", "ignore")) < LEAST_ASCII * len(text):
            reasons.append(f"under {LEAST_ASCII:.0%} ASCII")
        elif len(text.split()) < FEWEST_WORDS:
            reasons.append(f"under {FEWEST_WORDS} words")
        elif not FEWEST_TOKENS <= length <= MOST_TOKENS:
            reasons.append(f"not {FEWEST_TOKENS} to {MOST_TOKENS} tokens long")
        elif key in seen:
            reasons.append(DUPLICATE)
        else:
            seen.add(key)
            overlaps = any(_overlap(key, other) for other in taken if key in other or other in key)
            reasons.append("overlaps a context or another genre's query" if overlaps else "")
    return reasons


def _overlap(first: str, second: str) -> bool:
    """Return whether the shorter text lies in the longer without cutting a word in two."""
    shorter, longer = sorted((first, second), key=len)
    between_words = r"(?:(?<!\w)|(?!\w))"
    return bool(re.search(between_words + re.escape(shorter) + between_words, longer))
