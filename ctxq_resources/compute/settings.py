"""The `gce` and `slurm` blocks of a study file."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

DEFAULT_IMAGE = "vllm/vllm-openai:v0.36.0"
# Each becomes a line of a batch script, so none may hold a space or a line break.
SlurmName = Annotated[str, Field(pattern=r"^[\w.,:@+&|*()\[\]-]+$", coerce_numbers_to_str=True)]
NetworkName = Annotated[str, Field(pattern=r"^([a-z][a-z0-9-]*|projects/[\w./:-]+)$")]


class RemoteSettings(BaseModel):
    """What every place other than this machine is told."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    key: ClassVar[str]  # in the study file
    start_up_hours: ClassVar[float]  # of each attempt; charged, but outside its time limit

    gpus: int = Field(1, ge=1, le=64)
    max_gpu_hours: float = Field(12, gt=0)
    max_run_hours: float = Field(4, gt=0)
    retries: int = Field(2, ge=0, le=10)
    readout: bool = False

    @property
    def gpus_a_share(self) -> int:
        """Returns the number of GPUs for which the cap charges each share."""
        return 1

    @property
    def most_shares(self) -> int:
        return self.gpus // self.gpus_a_share

    @property
    def has_gpus(self) -> bool:
        return True


class GceSettings(RemoteSettings):
    key = "gce"
    start_up_hours = 1 / 6  # booting, drivers and the image

    project: str = Field(pattern=r"^[a-z][a-z0-9:.-]+$")
    region: str = Field(pattern=r"^[a-z]+-[a-z]+[0-9]+$")
    bucket: str = Field(pattern=r"^(gs://)?[a-z0-9][a-z0-9._-]+(/[\w./-]*)?$")
    provisioning: Literal["spot", "standard", "flex_start"] = "spot"
    queue_minutes: float = Field(60, gt=0)
    service_account: str | None = None
    # A pattern, so that a pasted token is refused rather than sent.
    token_secret: str | None = Field(None, pattern=r"^projects/[^/]+/secrets/[^/]+/versions/[^/]+$")
    image: str = DEFAULT_IMAGE
    driver: str | None = Field("580.82.07", pattern=r"^\d+\.\d+(\.\d+)?$")  # the default image is CUDA 13
    disk_gb: int = Field(200, ge=50)
    network: NetworkName | None = None
    subnetwork: NetworkName | None = None
    external_address: bool = True

    @model_validator(mode="after")
    def _subnetwork_has_a_network(self) -> Self:
        if self.subnetwork and not self.network:
            raise ValueError("a `subnetwork` needs its `network`, which may be `default`")
        return self


class SlurmSettings(RemoteSettings):
    key = "slurm"
    start_up_hours = 0

    partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None
    constraint: SlurmName | None = None
    gpu_type: SlurmName | None = None
    gpus_per_task: int = Field(1, ge=0, le=16)
    cpus: int | None = Field(None, ge=1)
    memory_gb: int | None = Field(None, ge=1)
    max_run_hours: float = Field(4, ge=0.1)
    queue_minutes: float | None = Field(None, gt=0)
    readout: bool = True  # a login node is no place for it

    @model_validator(mode="after")
    def _room_for_a_task(self) -> Self:
        if self.gpus_per_task > self.gpus:
            raise ValueError("`gpus` counts the GPUs of all tasks together, so it must be at least `gpus_per_task`")
        return self

    @property
    def gpus_a_share(self) -> int:
        return max(1, self.gpus_per_task)

    @property
    def has_gpus(self) -> bool:
        return self.gpus_per_task > 0


Remote = GceSettings | SlurmSettings
