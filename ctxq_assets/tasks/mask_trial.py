"""The mask's trial on a grid, whose outcome decides whether `qry_iii` has a row a query or a row a cell.

It is kept by the model and the very prompts that were tried, so it follows from a feature pack's recipe alone.
"""

from pydantic import BaseModel

from ctxq_assets.tasks.grid import PromptGrid
from ctxq_resources.gates import Gate
from ctxq_resources.model.reads import Prompt
from ctxq_resources.store.files import Store
from ctxq_resources.store.hashing import digest
from ctxq_resources.store.shards import Shelf

TRIAL_QUERY_TOKENS = 8


class MaskOutcome(BaseModel):
    position_free: bool  # whether a masked query reads as it would with nothing before it
    gate: Gate


class MaskTrial:
    def __init__(self, store: Store, grid: PromptGrid, version: int) -> None:
        by_length = sorted((line[0] for line in grid.prompts), key=lambda prompt: (len(prompt.prefix), prompt.prefix))
        self.grid = grid
        self.prompts: list[Prompt] = [_with_trial_query(grid, by_length[0]), _with_trial_query(grid, by_length[-1])]
        if grid.model.switch:  # a query that takes its prompt past the switch reads otherwise than it does alone
            longest = max(grid.by_key.values(), key=lambda prompt: prompt.length)
            if longest.length > grid.model.switch:
                self.prompts.append(longest)
        self._shelf = Shelf(store, "probes", version, grid.model.numerics)
        self._name = digest([prompt.key for prompt in self.prompts])

    def outcome(self) -> MaskOutcome | None:
        """Returns what the trial found, if it has been passed."""
        record = self._shelf.get(self._name)
        return MaskOutcome(**record) if record else None

    def keep(self, outcome: MaskOutcome) -> None:
        self._shelf.put(self._name, {}, **outcome.model_dump(mode="json"))


def _with_trial_query(grid: PromptGrid, prompt: Prompt) -> Prompt:
    """Puts the end of the context in the query's place, so that the genres of one battery share a trial."""
    header = grid.header(prompt)
    count = min(TRIAL_QUERY_TOKENS, len(prompt.suffix) - len(header))  # a longer one might not fit the model's window
    return Prompt(prompt.prefix, prompt.prefix[-count:] + header)
