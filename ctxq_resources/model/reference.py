"""What the gates compare with: Transformers' own forward pass over one sequence, with no batch and no cache.

Capture finds the blocks and hooks their outputs. Nothing here does: the layers come from the model's own record of
hidden states, and what that record's ends hold is found by trial, since architectures differ there.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ctxq_resources.model.reads import Tokens


class Reference:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.config = network.config.get_text_config()

    def logits(self, tokens: Tokens, count: int) -> Tensor:
        """Return the (count, vocabulary) logits that follow each of the last `count` tokens."""
        ids = torch.tensor([tokens], device=self.network.device)
        # Not every architecture heeds `logits_to_keep`.
        return self.network(input_ids=ids, use_cache=False, logits_to_keep=count).logits[0, -count:]

    def layers(self, tokens: Tokens, hidden: int = 0) -> list[Tensor]:
        """Return each block's (tokens, width) output. A mask hides the first `hidden` tokens from the others."""
        with _calls_outside_lists(self.network.base_model) as calls:
            record = self._record(tokens, hidden)
        layers = list(record[1:] if self._starts_with_embedding else record)
        if len(layers) > self.config.num_hidden_layers:
            layers.pop()  # the final norm has an entry of its own
        else:
            layers[-1] = _before_final_norm(layers[-1], calls)
        if every := getattr(self.config, "rescale_every", 0):  # RWKV halves its stream, and then records it
            layers = [state * 2 if number % every == 0 else state for number, state in enumerate(layers, 1)]
        return [state[0] for state in layers]

    def _record(self, tokens: Tokens, hidden: int = 0) -> tuple[Tensor, ...]:
        inputs = {"input_ids": torch.tensor([tokens], device=self.network.device)}
        if hidden:  # Transformers builds its 4D mask from this one, and keeps any sliding window
            positions = torch.arange(len(tokens), device=self.network.device)[None]
            inputs |= {"attention_mask": (positions >= hidden).long(), "position_ids": positions}
        return self.network.base_model(**inputs, use_cache=False, output_hidden_states=True).hidden_states

    @cached_property
    def _starts_with_embedding(self) -> bool:
        """Unlike a block's output, a token's embedding does not depend on the tokens before it."""
        first, second = (self._record(tokens)[0][0, -1] for tokens in [(3, 4, 5), (6, 7, 5)])
        return torch.equal(first, second)


@contextmanager
def _calls_outside_lists(body: torch.nn.Module) -> Iterator[list[tuple[Any, Any]]]:
    """Collect the first input and the output of each call of a module that is no part of a stack of blocks."""
    calls: list[tuple[Any, Any]] = []
    with ExitStack() as hooks:
        waiting = list(body.children())
        while waiting:
            module = waiting.pop()
            if not isinstance(module, torch.nn.ModuleList):
                hook = module.register_forward_hook(lambda _, inputs, out: calls.extend((x, out) for x in inputs[:1]))
                hooks.callback(hook.remove)
                waiting.extend(module.children())
        yield calls


def _before_final_norm(state: Tensor, calls: list[tuple[Any, Any]]) -> Tensor:
    """Trace the model's last state back through whichever modules follow the blocks."""
    for given, result in reversed(calls):
        if isinstance(result, Tensor) and result.data_ptr() == state.data_ptr():
            state = given
    return state
