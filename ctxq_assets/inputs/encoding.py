"""Tokenise a rendered template so that control-token text in a user's words stays text.

The tokenizer is copied with each control token renamed to a placeholder. A user's words are hidden
behind those placeholders while the template renders; swapping the two forms then leaves placeholders
where the template wrote control tokens, and ordinary text where the user did.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from ctxq_resources.errors import InputError

PLACEHOLDER = "\ufdd0[0-9]+\ufdd1"


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("this model has no fast tokenizer (tokenizer.json), which spans need for their offsets")
        spec = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
        template = str(tokenizer.chat_template)
        self.forms: dict[str, str] = {}
        for token in spec["added_tokens"]:
            text = token["content"]
            if token["special"] or text.startswith("<|") or (text[:1] in "<[" and text in template):
                token["content"] = self.forms[text] = f"\ufdd0{token['id']}\ufdd1"
        self.backend = Tokenizer.from_str(json.dumps(spec))
        self.real_ids = {self.backend.token_to_id(token["content"]): token["id"] for token in spec["added_tokens"]}
        self.pattern = re.compile("|".join([*map(re.escape, sorted(self.forms, key=len, reverse=True)), PLACEHOLDER]))
        self.forms |= {placeholder: text for text, placeholder in self.forms.items()}

    def swap(self, text: str) -> str:
        return self.pattern.sub(lambda match: self.forms[match[0]], text)

    def encode(self, texts: Sequence[str]) -> list[tuple[list[int], list[int]]]:
        """Each text's token ids, and the character at which each token ends."""
        return [
            ([self.real_ids.get(token, token) for token in encoded.ids], [end for _, end in encoded.offsets])
            for encoded in self.backend.encode_batch(list(texts), add_special_tokens=False)
        ]

    def count(self, texts: list[str]) -> list[int]:
        return [len(encoded) for encoded in self.backend.encode_batch_fast(texts, add_special_tokens=False)]
