"""An answer as it is written."""

from dataclasses import dataclass, field

from ctxq_resources.model.reads import Prompt, Tokens


@dataclass
class Draft:
    prompt: Prompt
    stream: int  # the seed of its random stream
    limit: int = 0  # the most tokens that it may reach for now
    shared: Tokens = ()  # how its prompt begins, as far as that is computed once for its whole context
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False

    @property
    def open(self) -> bool:
        return not self.stopped and len(self.tokens) < self.limit

    @property
    def sequence(self) -> Tokens:
        return (*self.prompt.tokens, *self.tokens)

    @property
    def length(self) -> int:
        return self.prompt.length + len(self.tokens)
