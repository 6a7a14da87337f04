"""Put one adapter in another's place on a base model that is in memory, without loading the base again."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ctxq_resources.model.adapter import EMBEDDINGS, AdapterFiles, merged, read_adapter
from ctxq_resources.model.checkpoint import load_network
from ctxq_resources.model.identity import Location, ModelIdentity
from ctxq_resources.model.resident import bases, release

PLAIN_STARTS = (True, False, "gaussian")  # other ways to start a LoRA, such as PiSSA, change the base as it is attached


@dataclass
class Base:
    """A network, with copies in main memory of the weights that its present adapter has changed."""

    network: Any
    originals: list[tuple[torch.nn.Module, dict[str, Tensor]]] = field(default_factory=list)

    def wear(self, adapter: AdapterFiles | None) -> bool:
        """Merge this adapter in place of the last. If that could not be undone, do nothing and return False."""
        modules = self._changed_by(adapter) if adapter else []
        if modules is None:
            return False
        # Subtracting the last adapter again would leave rounding errors, so the weights are copied back.
        for module, weights in self.originals:
            module.load_state_dict(weights)
        self.originals = [
            (module, {name: weight.to("cpu", copy=True) for name, weight in module.state_dict().items()})
            for module in modules
        ]
        if adapter:
            self.network = merged(self.network, adapter)
        return True

    def _changed_by(self, adapter: AdapterFiles) -> list[torch.nn.Module] | None:
        if any(weight.is_meta for weight in self.network.parameters()):
            return None
        paths = {key.removeprefix("base_model.model.").partition(".lora_")[0] for key in adapter.shapes}
        try:
            return [self.network.get_submodule(path) for path in paths]
        except AttributeError:  # it was trained under other names, which only peft can translate
            return None


def on_kept_base(identity: ModelIdentity, location: Location, device_map: str | None) -> Any | None:
    """Return the model's network, made from its base in memory. None means that its adapter cannot be swapped."""
    adapter = None
    if identity.adapter:
        adapter = read_adapter(identity.adapter.name, str(location.adapter), identity.adapter.commit)
        if not is_plain_lora(adapter):
            return None
    plain = replace(identity, adapter=None)
    key = plain.numerics, device_map
    # It is taken out, so that a merge which fails halfway leaves nothing behind to be used again.
    base = bases.pop(key, None)
    release()
    base = base or Base(load_network(plain, location, device_map))
    if not base.wear(adapter):
        return None
    bases[key] = base
    return base.network


def is_plain_lora(adapter: AdapterFiles) -> bool:
    """Tell whether merging it changes the layers that it names, and nothing else."""
    config = adapter.config
    return (
        all(".lora_" in key and not EMBEDDINGS.intersection(key.split(".")) for key in adapter.shapes)
        and not adapter.names_wrapper
        and getattr(config, "init_lora_weights", None) in PLAIN_STARTS
        and not any(getattr(config, key, None) for key in ("target_parameters", "layer_replication"))
    )
