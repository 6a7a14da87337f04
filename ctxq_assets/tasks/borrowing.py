"""Teacher-force a compared model's answers on the study's own model, each after that model's own prompt."""

from collections.abc import Mapping, Sequence

from ctxq_assets.tasks.grid import PromptGrid, ReadGrid
from ctxq_resources.model.reads import Prompt, Read


def borrowed_reads(
    reader: PromptGrid, writer: PromptGrid, answers: Mapping[str, list[int]], sample: int, shared_tokens: int
) -> ReadGrid:
    """Lays the reads out on the reader's grid. A cell has none if the reader cannot take the writer's answer.

    Both models must spell every token under `shared_tokens` alike.
    """
    written = dict(zip(writer.contexts, writer.sample(sample)))
    grid: ReadGrid = []
    for context, prompts in zip(reader.contexts, reader.sample(sample)):
        theirs = [writer.target_read(prompt, answers.get(prompt.key)) for prompt in written.get(context, [])]
        line = [_borrowed(reader, prompt, read, shared_tokens) for prompt, read in zip(prompts, theirs)]
        grid.append(line or [None] * len(prompts))
    return grid


def _borrowed(reader: PromptGrid, prompt: Prompt, theirs: Read | None, shared_tokens: int) -> Read | None:
    """Returns a read of just the answer's tokens. The reasoning comes along if the reader too takes it for that."""
    if theirs is None or max(theirs.answer) >= shared_tokens:
        return None
    answer = _span(theirs)
    for forced in (theirs.answer, answer):
        read = reader.target_read(prompt, list(forced))
        if read and _span(read) == answer and read.length <= (reader.model.window or read.length):
            return read
    return None


def _span(read: Read) -> Sequence[int]:
    return read.answer[read.start - read.stop :]
