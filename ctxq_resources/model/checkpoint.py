"""Load a checkpoint's weights, and refuse one that does not load whole or has no single residual stream."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, logging

from ctxq_resources.errors import InputError
from ctxq_resources.model.adapter import merged, read_adapter
from ctxq_resources.model.architecture import Unsupported, auto_class, check_causal, check_streams
from ctxq_resources.model.identity import ADAPTER_CONFIG, Location, ModelIdentity


def load_network(identity: ModelIdentity, location: Location, device_map: str | None) -> Any:
    """Return the Transformers model, with any adapter merged into it."""
    options = {"revision": identity.commit, "trust_remote_code": identity.remote_code}
    config = AutoConfig.from_pretrained(location.model, **options)
    adapter = None
    if identity.adapter:
        adapter = read_adapter(identity.adapter.name, str(location.adapter), identity.adapter.commit)
    try:
        loader = auto_class(config, whole=bool(adapter and adapter.names_wrapper))
        network = _whole(loader, location.model, dtype=getattr(torch, identity.dtype), device_map=device_map, **options)
        if getattr(config.get_text_config(), "attn_logit_softcapping", None):
            network.set_attn_implementation("eager")  # the fused kernel cannot cap scores
        if adapter:
            network = merged(network, adapter)
        check_streams(network)
        check_causal(network)
    except Unsupported as reason:
        raise InputError(f"the model `{identity.name}` cannot be studied: {reason}") from reason
    except OSError as error:
        raise InputError(f"cannot load the weights of `{identity.name}`: {str(error).splitlines()[0]}") from error
    return network


def checked_skeleton(config: Any, place: str, commit: str | None, remote_code: bool, runs_here: bool) -> Any | None:
    """Build the model from shapes alone, and make the checks of `load_network` as far as that allows.

    Where the weights are at hand, their names and shapes are checked too. Nothing is downloaded. A model that is to
    run on another machine may need libraries that only that one has, and then there is no skeleton.
    """
    loader = auto_class(config)
    options = {"dtype": torch.bfloat16, "attn_implementation": "eager", "trust_remote_code": remote_code}
    try:
        at_hand = {"revision": commit, "local_files_only": True}
        with _quietly():
            skeleton = _whole(loader, place, device_map="meta", **at_hand, **options)
    except Unsupported:
        raise
    except Exception:  # they are not here yet, or their format needs a real device
        try:
            with torch.device("meta"):
                skeleton = loader.from_config(copy.deepcopy(config), **options)
        except ImportError:
            if runs_here:
                raise
            return None
    # A forward pass may need real values, with a cache or without. If both do, only loading the model can tell.
    for cached in (False, True):
        try:
            check_streams(skeleton, cached)
            break
        except Unsupported:
            raise
        except Exception:
            continue
    return skeleton


def _whole(loader: Any, place: str, **options: Any) -> Any:
    """Load the model. Transformers only warns of a weight that it did not find, and makes up a random one."""
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    options["use_kernels"] = False  # on a GPU, it would download code from the hub to replace the model's layers
    try:
        with _without_adapter(place) as plain:
            network, report = loader.from_pretrained(plain, **options)
    except SafetensorError as error:
        raise Unsupported(f"its weights cannot be read ({error}). Copy or download them again") from error
    used = _text_weights(network)
    absent = sorted(used & set(report["missing_keys"]))
    misshapen = sorted(used & {key for key, *_ in report["mismatched_keys"]})
    unused = sorted(report["unexpected_keys"])
    if absent:
        found = f" The checkpoint has `{unused[0]}` instead." if unused else ""
        raise Unsupported(f"{len(absent)} of its weights are missing, such as `{absent[0]}`.{found}")
    if misshapen:
        raise Unsupported(f"{len(misshapen)} of its weights do not fit config.json, such as `{misshapen[0]}`")
    # Unused tensors are mostly harmless extras, but these belong to a layer that then computes without them.
    for key in unused:
        if ".lora_" in key or (key.endswith(".bias") and key.removesuffix("bias") + "weight" in used):
            raise Unsupported(f"its weights hold `{key}`, which the architecture in config.json would leave out")
    return network


def _text_weights(network: Any) -> set[str]:
    """Name the tensors that text goes through. An image-text model's others are never run."""
    parts = [network.get_decoder(), network.get_input_embeddings(), network.get_output_embeddings()]
    if "text_config" not in network.config.sub_configs:
        parts = [network]
    prefixes = tuple(f"{name}." if name else "" for name, module in network.named_modules() if module in parts)
    return {key for key in network.state_dict() if key.startswith(prefixes)}


@contextmanager
def _without_adapter(place: str) -> Iterator[str]:
    """Hide an adapter that lies in the model's own folder, which Transformers would attach without merging."""
    if not (Path(place) / ADAPTER_CONFIG).is_file():
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="ctxq-base-") as view:
        for file in Path(place).iterdir():
            if not file.name.startswith("adapter_"):
                (Path(view) / file.name).symlink_to(file.absolute())
        yield view


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep Transformers from announcing a load that reads no weights."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
