"""What ctxq needs to know of an architecture, read from its configuration and its modules."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
from transformers import AutoModelForCausalLM as TextModel
from transformers import AutoModelForImageTextToText as ImageTextModel

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
PROBE = [3, 4, 5, 6, 7]  # any few tokens


class Unsupported(Exception):
    """The message completes "this model cannot be studied: ..."."""


def auto_class(config: Any, whole: bool = False) -> Any:
    """Choose the class that loads this checkpoint to write text. Unless `whole`, that may leave out a vision tower."""
    if config.is_encoder_decoder:
        raise Unsupported("it has an encoder, and ctxq reads decoder-only models")
    own_code = getattr(config, "auto_map", None) or {}
    known = [(TextModel, MODEL_FOR_CAUSAL_LM_MAPPING), (ImageTextModel, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)]
    able = [loader for loader, configs in known if type(config) in configs or loader.__name__ in own_code]
    if not able:
        raise Unsupported(f"Transformers has no class that writes text with a `{config.model_type}` checkpoint")
    return able[-1] if whole else able[0]


def find_blocks(network: Any) -> torch.nn.ModuleList:
    """Return the text model's stack of decoder blocks."""
    count = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    for body in (network.get_decoder(), network.base_model):
        stacks = [part for part in body.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == count]
        if stacks:
            return max(stacks, key=lambda stack: len(list(stack.modules())))
    raise Unsupported("its layers are not one stack of blocks")


def layer_kinds(config: Any) -> set[str]:
    return set(getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or [])


def is_attention_only(config: Any, network: Any | None) -> bool:
    """Tell whether tokens reach each other through attention alone, so that a mask can hide them."""
    if layer_kinds(config) - ATTENTION_LAYERS or not hasattr(config, "num_attention_heads"):
        return False
    if network is None:
        return True
    # Not every hybrid lists its kinds of layer, but each has a convolution over time.
    return not any(isinstance(module, torch.nn.Conv1d) for module in find_blocks(network).modules())


@torch.no_grad()
def check_streams(network: Any, cached: bool = False) -> None:
    """Refuse a model unless its blocks run once each, and each gives one vector a token."""
    blocks = find_blocks(network)
    ids = torch.tensor([PROBE], device=network.device)
    expected = (*ids.shape, network.config.get_text_config().hidden_size)
    calls: list[torch.nn.Module] = []

    def check(block: torch.nn.Module, _inputs: Any, returned: Any) -> None:
        calls.append(block)
        shape = tuple(block_output(returned).shape)
        streams = math.prod(shape) / math.prod(expected)
        if streams > 1 and streams.is_integer():
            raise Unsupported(f"its blocks pass on {streams:.0f} parallel streams, so a layer has no one activation")
        if shape != expected:
            raise Unsupported(f"its blocks give values of the shape {shape} where ctxq needs {expected}")

    with ExitStack() as hooks:
        for block in dict.fromkeys(blocks):
            hooks.callback(block.register_forward_hook(check).remove)
        network.base_model(input_ids=ids, attention_mask=None if cached else torch.ones_like(ids), use_cache=cached)
    if calls != list(blocks):
        raise Unsupported(f"text makes {len(calls)} passes through its {len(blocks)} blocks, not one through each")


@torch.no_grad()
def check_causal(network: Any) -> None:
    """Refuse a model in which later tokens reach earlier ones."""
    ids = torch.tensor([PROBE, [PROBE[0], *(token + len(PROBE) for token in PROBE[1:])]], device=network.device)
    one, other = network(input_ids=ids, use_cache=False).logits[:, 0].float()
    if (one - other).norm() > (1e-4 if network.dtype == torch.float32 else 0.1) * one.norm():
        raise Unsupported("its tokens see those after them, and ctxq reads causal models")


def rotary_switch(config: Any) -> int | None:
    """Return the length past which all of a sequence's positions get other rotary factors, as under longrope."""
    declared = getattr(config, "rope_parameters", None) or {}
    by_layer_kind = [value for value in declared.values() if isinstance(value, dict)]
    for rope in by_layer_kind or [declared]:
        if "long_factor" in rope or "long_mscale" in rope:
            return rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
    return None


def block_output(returned: Any) -> torch.Tensor:
    """Take the residual stream from what a block returns."""
    return returned[0] if isinstance(returned, tuple | list) else returned
