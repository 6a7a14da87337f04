"""Which model, exactly. Resolved once and stored, so that results stay current on any machine."""

import importlib.util
import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ctxq_resources.errors import InputError
from ctxq_resources.store.hashing import digest

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".py")
MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".json", ".jinja", ".model", ".txt", ".tiktoken")
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


@dataclass(frozen=True)
class ModelIdentity:
    name: str  # as the study file has it: a hub id, or a folder relative to the study
    commit: str | None
    hashes: dict[str, str]  # of a folder's files
    dtype: str
    engine: str
    for_gpu: bool
    date: str  # what the chat template sees as today
    remote_code: bool
    layers: int
    hidden: int
    vocabulary: int
    window: int | None
    stop_ids: list[int]
    rotary: bool
    attention_only: bool  # no layer carries a recurrent state, which a mask could not hide
    parameters: int

    @property
    def numerics(self) -> str:
        """All that decides a forward pass."""
        return digest(self.commit or weight_hashes(self.hashes), self.dtype)


def weight_hashes(hashes: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in hashes.items() if name.endswith(WEIGHT_SUFFIXES) or name == "config.json"}


def resolve(
    name: str,
    location: str,
    hashes: dict[str, str],
    *,
    revision: str | None,
    dtype: str,
    engine: str,
    remote_code: bool,
    rented_gpu: bool,
) -> ModelIdentity:
    """Reads the configuration and tokenizer, never the weights."""
    import torch
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig
    from transformers.utils import cached_file

    try:
        commit = None if hashes else Path(cached_file(location, "config.json", revision=revision)).parent.name
        options = {"revision": commit, "trust_remote_code": remote_code}
        whole = AutoConfig.from_pretrained(location, **options)
        tokenizer = AutoTokenizer.from_pretrained(location, **options)
    except (OSError, ValueError) as error:
        hint = " Set `model: {name: ..., trust_remote_code: true}` to run it." if "remote_code" in str(error) else ""
        raise InputError(f"cannot load the model `{name}`: {str(error).splitlines()[0]}{hint}") from error
    if whole.is_encoder_decoder or not tokenizer.chat_template:
        raise InputError(f"`{name}` is not a decoder-only chat model: it needs a chat template and no encoder")
    config = whole.get_text_config()
    try:
        stops = GenerationConfig.from_pretrained(location, revision=commit).eos_token_id
    except OSError:
        stops = getattr(config, "eos_token_id", None)
    stop_ids = {*(stops if isinstance(stops, list) else [stops]), tokenizer.eos_token_id}

    for_gpu = rented_gpu or torch.cuda.is_available()
    if dtype == "auto":  # float16 overflows on some models, and bfloat16 is slow on most CPUs
        fast = rented_gpu or (for_gpu and torch.cuda.is_bf16_supported(including_emulation=False))
        dtype = "bfloat16" if fast else "float32"
    if engine == "auto":
        engine = "vllm" if rented_gpu or (for_gpu and has_vllm()) else "transformers"
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or [])
    hidden, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None)
    return ModelIdentity(
        name=name,
        commit=commit,
        hashes=hashes,
        dtype=dtype,
        engine=engine,
        for_gpu=for_gpu,
        date=date.today().isoformat(),
        remote_code=remote_code,
        layers=layers,
        hidden=hidden,
        vocabulary=config.vocab_size,
        window=getattr(config, "max_position_embeddings", None),
        stop_ids=sorted(stop for stop in stop_ids if stop is not None),
        rotary=bool(getattr(config, "rope_parameters", None)),
        attention_only=kinds <= ATTENTION_LAYERS and hasattr(config, "num_attention_heads"),
        parameters=layers * hidden * (3 * hidden + 3 * (inner if isinstance(inner, int) else 3 * hidden)),
    )


def load_tokenizer(identity: ModelIdentity, location: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(location, revision=identity.commit, trust_remote_code=identity.remote_code)


def has_vllm() -> bool:
    return bool(os.environ.get("CTXQ_VLLM_PYTHON") or importlib.util.find_spec("vllm"))
