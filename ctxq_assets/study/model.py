"""The `model` and `generation` blocks of a study file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ctxq_assets.study.block import Block, as_list


class Model(Block):
    shorthand = "name"
    name: str = Field(min_length=1)
    revision: str | None = None
    adapter: str | None = Field(None, min_length=1)
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    trust_remote_code: bool = False
    device_map: Literal["auto", "balanced", "sequential"] | None = None
    template_options: dict[str, Any] = {}
    chat_template: str | None = Field(None, min_length=1)
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)] = []


class Generation(Block):
    max_tokens: int = Field(128, ge=1, le=32_768)
    temperature: float = Field(0, ge=0, le=100)
    top_p: float = Field(1, gt=0, le=1)
    samples: int = Field(1, ge=1, le=64)

    @property
    def sampled(self) -> bool:
        return self.temperature > 0
