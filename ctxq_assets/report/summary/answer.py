"""One of the few questions that a report leads with, and what the study says to it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Answer:
    question: str
    lead: str  # the answer itself, in a few words
    sentences: list[str]  # what it rests on, with each term explained, for the page
    brief: str  # the question, the answer and its evidence together, for a terminal
    shares: dict[str, float] = field(default_factory=dict)  # the parts of a whole, which the page draws as a bar
