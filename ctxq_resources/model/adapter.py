"""Read a PEFT adapter, and merge it into a model's weights. Whatever runs afterwards cannot leave it out."""

import copy
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ctxq_resources.errors import InputError
from ctxq_resources.model.architecture import PROBE

EMBEDDINGS = {"embed_tokens", "wte", "embed_in", "word_embeddings", "embeddings", "lm_head"}


@dataclass(frozen=True)
class AdapterFiles:
    name: str
    place: str
    commit: str | None
    config: Any
    shapes: dict[str, torch.Size]  # of its tensors

    @property
    def vocabulary(self) -> int | None:
        """Return the size of the vocabulary, if the adapter brings whole embeddings, as one with new tokens does."""
        for key, shape in self.shapes.items():
            *_, module, tensor = key.replace(".base_layer", "").split(".")
            if module in EMBEDDINGS and tensor == "weight":
                return shape[0]
        return None

    @property
    def names_wrapper(self) -> bool:
        """Tell whether it was trained on an image-text model, rather than on that model's text half."""
        return any(".language_model." in key for key in self.shapes)


def read_adapter(name: str, place: str, commit: str | None) -> AdapterFiles:
    from peft import PeftConfig, load_peft_weights

    try:
        config = PeftConfig.from_pretrained(place, revision=commit)
        weights = load_peft_weights(place, device="cpu", revision=commit)
    except Exception as error:  # peft, the hub, JSON and safetensors each have errors of their own
        raise InputError(f"cannot read the adapter `{name}`: {_brief(error)}") from error
    if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", None):
        raise InputError(f"the adapter `{name}` is of a kind that cannot be merged into the weights, as LoRA can")
    return AdapterFiles(name, place, commit, config, {key: tensor.shape for key, tensor in weights.items()})


def merged(network: Any, adapter: AdapterFiles) -> Any:
    """Return the plain Transformers model that computes what the model with its adapter does."""
    if adapter.vocabulary and adapter.vocabulary != network.get_input_embeddings().num_embeddings:
        network.resize_token_embeddings(adapter.vocabulary, mean_resizing=False)
    _untie(network, adapter)
    try:
        tuned = _attached(network, adapter)
        # RWKV rescales its weights on its first forward pass, which must therefore follow the merge.
        attached = None if getattr(network.config, "rescale_every", 0) else _logits(tuned.eval())
        network = tuned.merge_and_unload()
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"the adapter `{adapter.name}` does not fit this model: {_brief(error)}") from error
    change = 0 if attached is None else float((_logits(network) - attached).norm() / attached.norm())
    if change > (1e-3 if network.dtype == torch.float32 else 0.2):
        raise InputError(f"merging the adapter `{adapter.name}` moves the model's logits by {change:.1e}, relative")
    return network


def _attached(network: Any, adapter: AdapterFiles) -> Any:
    """Attach the adapter. peft only warns of a weight that finds no place, and of a place that finds no weight."""
    from peft import PeftModel

    tuned = PeftModel(network, copy.deepcopy(adapter.config))
    renamed = getattr(network, "_checkpoint_conversion_mapping", {})
    report = tuned.load_adapter(
        adapter.place, "default", revision=adapter.commit, key_mapping=renamed, strict_adapter_check="ignore"
    )
    # After a change of vocabulary, peft saves the embeddings a second time under these names.
    unused = [key for key in report.unexpected_keys if not re.search(r"\.(modules_to_save|original_module)\.", key)]
    if report.missing_keys:
        raise ValueError(f"it has no weights for `{report.missing_keys[0]}`")
    if unused:
        raise ValueError(f"the model has no place for `{unused[0]}`")
    return tuned


def _untie(network: Any, adapter: AdapterFiles) -> None:
    """Give the output layer its own weights, or merging a change to it would change the embeddings too."""
    head = network.get_output_embeddings()
    touched = any(EMBEDDINGS.intersection(key.split(".")) for key in adapter.shapes)
    # With these two options, peft changes both ends alike and must still find them tied.
    stays_tied = any(getattr(adapter.config, key, None) for key in ("ensure_weight_tying", "trainable_token_indices"))
    if touched and not stays_tied and head.weight is network.get_input_embeddings().weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False


@torch.no_grad()
def _logits(network: Any) -> Tensor:
    return network(input_ids=torch.tensor([PROBE], device=network.device), use_cache=False).logits.float()


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
