"""The `gce` block of a study file."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class GceSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    project: str = Field(pattern=r"^[a-z][a-z0-9:.-]+$")
    region: str = Field(pattern=r"^[a-z]+-[a-z]+[0-9]+$")
    bucket: str = Field(pattern=r"^(gs://)?[a-z0-9][a-z0-9._-]+(/[\w./-]*)?$")
    gpus: int = Field(1, ge=1, le=64)
    provisioning: Literal["spot", "standard", "flex_start"] = "spot"
    max_gpu_hours: float = Field(12, gt=0)
    max_run_hours: float = Field(4, gt=0)
    queue_minutes: float = Field(60, gt=0)
    retries: int = Field(2, ge=0, le=10)
    readout: bool = False
    service_account: str | None = None
    # A pattern, so that a pasted token is refused rather than sent.
    token_secret: str | None = Field(None, pattern=r"^projects/[^/]+/secrets/[^/]+/versions/[^/]+$")
    image: str = "vllm/vllm-openai:v0.36.0"
    disk_gb: int = Field(200, ge=50)
