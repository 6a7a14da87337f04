"""Which reads ride along with a backlog's generation: each target, and each part that is read from a cell's prompt."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from ctxq_assets.tasks.backlog import Backlog
from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.model.reads import Prompt, Read, Tokens
from ctxq_resources.model.riders import Riders
from ctxq_resources.store.shards import places

Owner = tuple[Tokens, Tokens | None]  # the prefix and the suffix of a cell. A context's own reads have no suffix


class Riding:
    """It leaves out the rows that are stored already. `again` selects the regeneration check, which has no parts."""

    def __init__(self, backlog: Backlog, again: bool) -> None:
        self.backlog, self.again = backlog, again

    def riders(self) -> Riders:
        """Returns the riders for one more shard of answers."""
        if self.again:  # these rows need no gate, since they are compared with gated ones
            return Riders(of_answer=self._of_answer, gated=False)
        return Riders(self._of_prompt, self._of_answer)

    def mark_stored(self, reads: Iterable[Read]) -> None:
        self._stored.update((read.group, read.key) for read in reads)

    @cached_property
    def _stored(self) -> set[tuple[str, str]]:
        return set(places(self.backlog.row_shelf(self.again).by_file()))

    @cached_property
    def _grid_of_suffix(self) -> dict[Tokens, PromptGrid]:
        return {prompt.suffix: grid for grid in self.backlog.grids.values() for prompt in grid.by_key.values()}

    @cached_property
    def _parts(self) -> dict[Owner, list[Read]]:
        reads: dict[Owner, list[Read]] = defaultdict(list)
        for read in self.backlog.unstored_riders().values():
            reads[read.prefix, None if read.in_prefix else read.suffix].append(read)
        return reads

    def _of_prompt(self, prompt: Prompt) -> list[Read]:
        reads = self._parts[prompt.prefix, None] + self._parts[prompt.prefix, prompt.suffix]
        return [read for read in reads if (read.group, read.key) not in self._stored]

    def _of_answer(self, prompt: Prompt, generated: list[int]) -> Read | None:
        read = self._grid_of_suffix[prompt.suffix].target_read(prompt, generated)
        return read if read and (read.group, read.key) not in self._stored else None
