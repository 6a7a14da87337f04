"""The `model` and `generation` blocks of a study file."""

from typing import Any, Literal

from pydantic import Field

from ctxq_assets.study.block import Block


class Model(Block):
    shorthand = "name"
    name: str = Field(min_length=1)
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    trust_remote_code: bool = False
    device_map: Literal["auto", "balanced", "sequential"] | None = None
    template_options: dict[str, Any] = {}


class Generation(Block):
    max_tokens: int = Field(128, ge=1, le=32_768)
