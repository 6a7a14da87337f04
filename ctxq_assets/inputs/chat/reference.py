"""What Transformers itself makes of whole conversations. The `spans` gate judges by this alone."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from ctxq_assets.inputs.chat.rendering import Message, Renderer
from ctxq_assets.inputs.encoding import any_of

INERT = "xqx{}xqx"


class Reference:
    """Transformers takes a message's control-token text for tokens, so here inert words stand in for that text."""

    def __init__(
        self, renderer: Renderer, controls: Mapping[str, int], markers_in: Callable[[str], Collection[str]]
    ) -> None:
        self.tokenizer = renderer.tokenizer
        self.control_text = any_of(controls)
        self._renderer, self._ids, self._markers_in = renderer, controls, markers_in
        self._names = {token: name for name, token in controls.items()}

    def tokens(self, messages: Sequence[Message], *, header: bool = True) -> list[int]:
        """Return the conversation's tokens, or none if the template refuses it."""
        return self.encode(self._renderer.attempt([self._inert(message) for message in messages], header=header))

    def text(self, messages: Sequence[Message], *, header: bool = True) -> str:
        """Return the conversation's text. The template sees answers as they are, and may rewrite them."""
        real_answers = [message if message["role"] == "assistant" else self._inert(message) for message in messages]
        text = self._renderer.attempt(real_answers, header=header)
        if not text:
            text = self._renderer.attempt([self._inert(message) for message in messages], header=header)
        return re.sub(INERT.format("([0-9]+)"), lambda found: self._names.get(int(found[1]), found[0]), text)

    def needs_stand_ins(self, messages: Sequence[Message]) -> bool:
        return any(self._inert(message) != message for message in messages)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def solid(self, tokens: Sequence[int]) -> str:
        """Return the tokens' text without its white space, which tokenizers add and drop beside control tokens."""
        return "".join(self.decode(tokens).split())

    def first_solid(self, tokens: Sequence[int]) -> int | None:
        """Return the first token that is not white space."""
        return next((token for token in tokens if self.solid([token])), None)

    def controls_in(self, tokens: Sequence[int | None]) -> list[int]:
        return [token for token in tokens if token in self._names]

    def _inert(self, message: Message) -> Message:
        kept = self._markers_in(message["content"]) if message["role"] == "assistant" else []

        def stand_in(found: re.Match[str]) -> str:
            return found[0] if found[0] in kept else INERT.format(self._ids[found[0]])

        return {**message, "content": self.control_text.sub(stand_in, message["content"])}
