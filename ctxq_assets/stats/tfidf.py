"""Texts as TF-IDF vectors, for the baseline that reads a prompt's words and no activation."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

MOST_WORDS = 4096
WORD = re.compile(r"\w+|[^\w\s]")


def tf_idf(texts: Sequence[str]) -> np.ndarray:
    """Returns (texts, words). A row has unit length, or is zero for a text with no words."""
    counts = [Counter(WORD.findall(text.casefold())) for text in texts]
    spread = Counter(word for text in counts for word in text).most_common(MOST_WORDS)
    column = {word: index for index, (word, _) in enumerate(spread)}
    vectors = np.zeros((len(texts), max(1, len(spread))), np.float32)
    for row, text in enumerate(counts):
        for word in text.keys() & column.keys():
            rarity = 1 + np.log((1 + len(texts)) / (1 + spread[column[word]][1]))
            vectors[row, column[word]] = text[word] * rarity
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
