"""Tokenise a rendered template so that control-token text in a message stays text.

While the template renders, control-token text in the messages is hidden behind placeholders. The tokenizer is
copied with each control token renamed to its placeholder. Swapping the two forms in the rendered text then leaves
placeholders where the template wrote control tokens, and ordinary text where a message held their names.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

from ctxq_resources.errors import InputError


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    ends: list[int]  # the character at which each token ends


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches the longest of the texts at a position."""
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class Encoder:
    """A model's tokenizer, with control tokens that only their placeholders can produce."""

    def __init__(self, tokenizer: Any, template: str) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("this model has no fast tokenizer (tokenizer.json), which spans need for their offsets")
        spec = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
        templates = template + str(tokenizer.chat_template)
        self.controls: dict[str, int] = {}
        self._other_form: dict[str, str] = {}
        for token in spec["added_tokens"]:
            text = token["content"]
            if token["special"] or text.startswith("<|") or (text[:1] in "<[" and text in templates):
                placeholder = f"\ufdd0{token['id']}\ufdd1"
                token["content"] = placeholder
                self.controls[text] = token["id"]
                self._other_form |= {text: placeholder, placeholder: text}
        self._backend = Tokenizer.from_str(json.dumps(spec))
        self._real_ids = {self._backend.token_to_id(token["content"]): token["id"] for token in spec["added_tokens"]}
        self.control_pattern = any_of(self.controls)
        self._either_form = re.compile(f"{self.control_pattern.pattern}|\ufdd0[0-9]+\ufdd1")

    def hide(self, text: str, but: Collection[str] = ()) -> str:
        """Put placeholders in place of control-token text, other than the tokens in `but`."""
        return self.control_pattern.sub(lambda found: found[0] if found[0] in but else self._other_form[found[0]], text)

    def swap(self, text: str) -> str:
        """Exchange control-token text and placeholders."""
        return self._either_form.sub(lambda found: self._other_form[found[0]], text)

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        """Tokenise texts in which only a placeholder stands for a control token."""
        return [
            Encoded([self._real_ids.get(token, token) for token in encoded.ids], [end for _, end in encoded.offsets])
            for encoded in self._backend.encode_batch(list(texts), add_special_tokens=False)
        ]

    def count(self, texts: list[str]) -> list[int]:
        """Return the number of tokens in each text."""
        return [len(encoded) for encoded in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
