"""How much of some orders the store still lacks. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ctxq_assets.tasks.answer_shelf import AnswerShelf
from ctxq_assets.tasks.borrowing import borrowed_reads
from ctxq_assets.tasks.grid import PromptGrid, ReadGrid
from ctxq_assets.tasks.mask_trial import MaskTrial
from ctxq_assets.tasks.model_order import ModelOrder
from ctxq_resources.model.answer_format import AnswerFormat
from ctxq_resources.model.decoding import Decoding
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.model.reads import Prompt, Read
from ctxq_resources.store.files import Store
from ctxq_resources.store.shards import Rows, places


@dataclass(frozen=True)
class Unanswered:
    """Prompts to generate under the same settings."""

    shelf: AnswerShelf
    decoding: Decoding
    answer_format: AnswerFormat
    prompts: list[Prompt] = field(default_factory=list)
    earlier: dict[str, list[int]] = field(default_factory=dict)  # what those that are generated again gave before


class Backlog:
    """It looks at the store anew on each call. All orders are for one model.

    `again` selects the work of the regeneration check, which has shelves of its own.
    """

    def __init__(self, store: Store, orders: Sequence[ModelOrder]) -> None:
        self.store, self.orders = store, orders

    @cached_property
    def grids(self) -> Mapping[str, PromptGrid]:
        """Returns each order's grid, by its file."""
        return {file: PromptGrid.of(self.store.get_json(file)) for file in dict.fromkeys(o.grid for o in self.orders)}

    @property
    def model(self) -> ModelIdentity:
        return self.grids[self.orders[0].grid].model

    def row_shelf(self, again: bool = False) -> Rows:
        return self.orders[0].row_shelf(self.store, self.model, again)

    def answers(self, order: ModelOrder, again: bool = False) -> dict[str, list[int]]:
        """Returns the answers so far, by the key of their prompt."""
        known = order.answer_shelf(self.store, self.grids[order.grid], again).known()
        if order.settled and not again:
            known |= self.store.get_json(order.settled)
        return known

    def unanswered(self, again: bool = False) -> list[Unanswered]:
        by_shelf: dict[str, Unanswered] = {}
        for order in self.orders:
            if order.generation is None or not (order.again if again else order.generate):
                continue
            grid = self.grids[order.grid]
            shelf = order.answer_shelf(self.store, grid, again)
            prompts = {key: grid.by_key[key] for key in order.again} if again else grid.with_samples(order.samples)
            work = Unanswered(shelf, order.generation.decoding, grid.answer_format)
            work = by_shelf.setdefault(shelf.folder, work)
            settled = self.answers(order, again).keys() | {prompt.key for prompt in work.prompts}
            work.prompts.extend(prompt for key, prompt in prompts.items() if key not in settled)
            if again and work.prompts:
                work.earlier.update((key, tokens) for key, tokens in self.answers(order).items() if key in prompts)
        return [work for work in by_shelf.values() if work.prompts]

    def untried_masks(self) -> dict[str, MaskTrial]:
        """Returns the trials that are still to make, by the owner of the order that needs each."""
        trials = {order.owner: self.mask_trial(order) for order in self.orders}
        return {owner: trial for owner, trial in trials.items() if trial and not trial.outcome()}

    def mask_trial(self, order: ModelOrder) -> MaskTrial | None:
        """Returns the trial that an order needs, if it has a masked read."""
        grid = self.grids[order.grid]
        if "qry_iii" in grid.left_out or all(wanted.part != "qry_iii" for wanted in order.parts):
            return None
        return MaskTrial(self.store, grid, order.versions.capture)

    def reads_of(self, order: ModelOrder, again: bool = False) -> list[Read]:
        """Lists all of an order's reads, stored or not, as far as the answers so far allow."""
        grid, reads = self.grids[order.grid], list[Read | None]()
        if order.targets:
            prompts = grid.with_samples(1 if again else order.samples)
            keys = order.again if again else prompts.keys() - set(order.imported)
            answers = self.answers(order, again) if keys else {}
            reads += [grid.target_read(prompts[key], answers.get(key)) for key in sorted(keys)]
        if not again:
            reads += [read for sample in self.borrowed_reads(order) for line in sample for read in line]
            trial = self.mask_trial(order)
            outcome = trial.outcome() if trial else None
            position_free = outcome.position_free if outcome else grid.model.rotary  # a guess, for estimates
            for wanted in order.parts:
                if wanted.part not in grid.left_out:
                    reads += [read for line in grid.reads(wanted, position_free) for read in line]
        return [read for read in reads if read]

    def borrowed_reads(self, order: ModelOrder) -> list[ReadGrid]:
        """Returns an order's reads of a compared model's answers, by sample. There are none until it has answered."""
        borrowed = order.borrowed
        if borrowed is None or borrowed.answers is None:
            return []
        writer, answers = PromptGrid.of(self.store.get_json(borrowed.grid)), self.store.get_json(borrowed.answers)
        reader = self.grids[order.grid]
        return [borrowed_reads(reader, writer, answers, n, borrowed.shared_tokens) for n in range(order.samples)]

    def still_to_borrow(self) -> list[tuple[Prompt, int]]:
        """Lists each prompt after which a compared model's answer will be read once it is there, with its cap."""
        return [
            (prompt, order.generation.max_tokens)
            for order in self.orders
            if order.generation and order.borrowed and order.borrowed.answers is None
            for prompt in self.grids[order.grid].with_samples(order.samples).values()
        ]

    def uncaptured(self, again: bool = False) -> list[Read]:
        wanted = {(read.group, read.key): read for order in self.orders for read in self.reads_of(order, again)}
        stored = places(self.row_shelf(again).by_file()) if wanted else {}
        return [read for key, read in wanted.items() if key not in stored]

    def unstored_riders(self) -> dict[tuple[str, str], Read]:
        """Returns, by group and key, the reads of prompts that generation is to keep. vLLM can give none."""
        parts = dict.fromkeys((order.grid, part) for order in self.orders for part in order.riders)
        if not parts or self.model.engine == "vllm" or not self.unanswered():
            return {}
        stored = places(self.row_shelf().by_file())
        lines = (line for file, part in parts for line in self.grids[file].reads(part, position_free=False))
        reads = {(read.group, read.key): read for line in lines for read in line if read}
        return {key: read for key, read in reads.items() if key not in stored}
