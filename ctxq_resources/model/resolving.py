"""Turn a study's `model` block into an identity, or refuse it. No weights are read, other than an adapter's."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig
from transformers.utils import cached_file

from ctxq_resources.errors import InputError
from ctxq_resources.model.adapter import AdapterFiles, read_adapter
from ctxq_resources.model.architecture import Unsupported, is_attention_only, rotary_switch
from ctxq_resources.model.checkpoint import checked_skeleton
from ctxq_resources.model.doubts import doubts_about
from ctxq_resources.model.folders import Folders
from ctxq_resources.model.identity import ADAPTER_CONFIG, CONFIG, Adapter, Location, ModelIdentity, read_tokenizer
from ctxq_resources.model.vllm_engine import has_vllm

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


@dataclass(frozen=True)
class Request:
    """What a study asks for."""

    name: str
    revision: str | None = None
    adapter: str | None = None
    dtype: str = "auto"
    engine: str = "auto"
    remote_code: bool = False
    rented_gpu: bool = False


@dataclass(frozen=True)
class Found:
    """A folder, or one commit of a hub repository."""

    name: str
    place: str
    commit: str | None
    hashes: dict[str, str]

    def has(self, file: str) -> bool:
        quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
        return bool(cached_file(self.place, file, revision=self.commit, **quiet))


def resolve(request: Request, folders: Folders) -> ModelIdentity:
    try:
        return _resolve(request, folders)
    except Unsupported as reason:
        raise InputError(f"the model `{request.name}` cannot be studied: {reason}") from reason
    except InputError:
        raise
    except Exception as error:  # a faulty configuration or tokenizer can raise anything
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if "remote_code" in str(error):
            cause += " Set `model: {name: ..., trust_remote_code: true}` to run it."
        raise InputError(f"cannot load the model `{request.name}`: {cause}") from error


def completed(stored: ModelIdentity, request: Request, folders: Folders) -> ModelIdentity:
    """Add what a record from release 0.1.0 lacks. All that it settled stays as it is."""
    fresh = resolve(replace(request, revision=stored.commit, dtype=stored.dtype, engine=stored.engine), folders)
    return replace(fresh, date=stored.date, for_gpu=stored.for_gpu)


def _resolve(request: Request, folders: Folders) -> ModelIdentity:
    base, tuning, files = _base_and_adapter(request, folders)
    location = Location(base.place, tuning.place if tuning else None)
    adapter = None
    if tuning:
        adapter = Adapter(tuning.name, tuning.commit, tuning.hashes, any(map(tuning.has, TOKENIZER_FILES)))
    whole = AutoConfig.from_pretrained(base.place, revision=base.commit, trust_remote_code=request.remote_code)
    tokenizer = read_tokenizer(location, base.commit, adapter, request.remote_code)
    skeleton = checked_skeleton(whole, base.place, base.commit, request.remote_code, runs_here=not request.rented_gpu)
    config = whole.get_text_config()

    stops = _generation_stops(base) | _wrapper_stops(whole) | _ids(tokenizer)
    if tuning:
        stops |= _generation_stops(tuning)
    for_gpu = request.rented_gpu or torch.cuda.is_available()
    engine = request.engine
    if engine == "auto":
        engine = "vllm" if request.rented_gpu or (for_gpu and has_vllm()) else "transformers"
    hidden, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None)
    return ModelIdentity(
        name=base.name,
        commit=base.commit,
        hashes=base.hashes,
        dtype=_dtype(request),
        engine=engine,
        for_gpu=for_gpu,
        date=date.today().isoformat(),
        remote_code=request.remote_code,
        layers=layers,
        hidden=hidden,
        vocabulary=(files and files.vocabulary) or config.vocab_size,
        window=_window(config),
        stop_ids=sorted(stops),
        rotary=bool(getattr(config, "rope_parameters", None)),
        attention_only=is_attention_only(config, skeleton),
        parameters=layers * hidden * (3 * hidden + 3 * (inner if isinstance(inner, int) else 3 * hidden)),
        architecture=config.model_type or "custom",
        adapter=adapter,
        switch=rotary_switch(config),
        doubts=doubts_about(config, engine),
    )


def _base_and_adapter(request: Request, folders: Folders) -> tuple[Found, Found | None, AdapterFiles | None]:
    named = _find("model", request.name, request.revision, folders)
    if request.adapter:
        if named.has(ADAPTER_CONFIG):
            raise InputError(f"model: `{request.name}` is an adapter itself. Name its base model, or drop `adapter`")
        tuning = _find("model.adapter", request.adapter, None, folders)
        if not tuning.has(ADAPTER_CONFIG):
            raise InputError(f"model.adapter: `{request.adapter}` has no {ADAPTER_CONFIG}, so it is no PEFT adapter")
        return named, tuning, read_adapter(tuning.name, tuning.place, tuning.commit)
    if not named.has(ADAPTER_CONFIG):
        return named, None, None
    files = read_adapter(named.name, named.place, named.commit)
    declared = files.config.base_model_name_or_path or ""
    name = folders.base_of(named.name, declared) if named.hashes else declared
    try:
        # A folder has no revisions, so one that the study gives with it is its base model's.
        base = _find("model", name, (named.hashes and request.revision) or files.config.revision, folders)
    except InputError as error:
        raise InputError(
            f"model: `{request.name}` is an adapter, and its base model `{declared}` was not found. "
            f"Write `model: {{name: THE_BASE, adapter: {request.name}}}`"
        ) from error
    if base.name != named.name and base.has(ADAPTER_CONFIG):
        raise InputError(f"model: `{request.name}` is an adapter on another adapter, `{name}`. Merge that one first")
    return base, named, files


def _find(key: str, name: str, revision: str | None, folders: Folders) -> Found:
    hashes = folders.hashes(name) if name else {}
    if hashes:
        return Found(name, folders.place(name, hashes), None, hashes)
    if name.startswith((".", "/", "~")) or folders.path(name).is_dir():
        raise InputError(f"{key}: `{name}` is not a folder that holds a {CONFIG} or an {ADAPTER_CONFIG}")
    errors = []
    for file in (ADAPTER_CONFIG, CONFIG) if key == "model.adapter" else (CONFIG, ADAPTER_CONFIG):
        try:
            return Found(name, name, Path(cached_file(name, file, revision=revision)).parent.name, {})
        except (OSError, ValueError) as error:
            errors.append(error)
    raise InputError(f"{key}: cannot load `{name}`: {str(errors[0]).splitlines()[0]}") from errors[0]


def _ids(holder: Any) -> set[int]:
    """Return the ids that a configuration or a tokenizer calls the end of a sequence."""
    declared = getattr(holder, "eos_token_id", None)
    return {token for token in (declared if isinstance(declared, list) else [declared]) if token is not None}


def _generation_stops(found: Found) -> set[int]:
    try:
        return _ids(GenerationConfig.from_pretrained(found.place, revision=found.commit))
    except OSError:
        return set()


def _wrapper_stops(config: Any) -> set[int]:
    """Gather the stops of a configuration and of each that it wraps, down to the text model's.

    An image or a speech model's are left out, since they belong to another vocabulary.
    """
    text = config.get_text_config()
    stops = _ids(config) | _ids(text)
    for name in config.sub_configs:
        part = getattr(config, name, None)
        if part is not None and part.get_text_config() is text:
            stops |= _ids(part)
    return stops


def _window(config: Any) -> int | None:
    window = getattr(config, "max_position_embeddings", None)
    return window if window and window > 0 else None


def _dtype(request: Request) -> str:
    if request.dtype != "auto":
        return request.dtype
    return "bfloat16" if request.rented_gpu else usual_dtype()


def usual_dtype() -> str:
    """Never choose float16, which overflows on some models, nor bfloat16 on a CPU, where it is mostly slow."""
    fast = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if fast else "float32"
