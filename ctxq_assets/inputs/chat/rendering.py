"""Run a chat template with a study's options, on a fixed date."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

Message = Mapping[str, str]
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")

# These stand for the words of messages, so that what the template writes around them can be told apart.
SYSTEM, QUESTION, REASONING, ANSWER, QUERY = (f"Zq7ctxq{name}7qZ" for name in "SURAQ")


class Inexpressible(Exception):
    """The template cannot show this. The message says why."""


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def assistant(text: str, **fields: str) -> Message:
    return {"role": "assistant", "content": text, **fields}


class Renderer:
    """Gives the text that Transformers makes of a conversation."""

    def __init__(self, tokenizer: Any, source: str, options: Mapping[str, Any], date: str) -> None:
        today = datetime.fromisoformat(date)
        self.tokenizer = tokenizer
        self.source = TODAY.sub(lambda call: repr(today.strftime(call[2])), source)
        self.options = {"enable_thinking": False, "chat_template": self.source, **options}
        # The templates of some image-text models take a message only as a list of parts.
        self.takes_parts = False
        if QUERY not in self.attempt([user(QUERY)]):
            self.takes_parts = True
            self.takes_parts = QUERY in self.attempt([user(QUERY)])
        if QUERY not in self.render([user(QUERY)]):
            raise Inexpressible("the chat template does not write the user's words")

    def render(self, messages: Sequence[Message], *, header: bool = True, **options: Any) -> str:
        """Return the conversation's text. With `header`, the template is asked to prompt for an answer."""
        turns: list[dict[str, Any]] = [dict(message) for message in messages]
        if self.takes_parts:
            turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
        try:
            return self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=header, **self.options | options
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise Inexpressible(f"the chat template refuses it ({error})") from None

    def attempt(self, messages: Sequence[Message], *, header: bool = True, **options: Any) -> str:
        """Render a conversation, or return no text if the template refuses it."""
        try:
            return self.render(messages, header=header, **options)
        except Inexpressible:
            return ""
