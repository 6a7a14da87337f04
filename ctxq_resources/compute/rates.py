"""How fast a device runs a model: as `ctxq doctor` has measured it, or else as is assumed of an A100."""

import os
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from ctxq_resources.compute.device import local_device
from ctxq_resources.compute.settings import GceSettings, Remote
from ctxq_resources.store.backends import write_atomically

VLLM_SPEED_UP = 4  # assumed, over ctxq's own decoding


class Rates(BaseModel, frozen=True):
    device: str
    is_gpu: bool
    capture_tflops: float
    decode_tflops: float
    measured_on: str | None = None  # a date

    def hours(self, parameters: int, captured: int, generated: int, engine: str) -> float:
        """Returns the time to capture and to generate so many tokens."""
        decode_tflops = self.decode_tflops * (VLLM_SPEED_UP if engine == "vllm" else 1)
        return 2e-12 * parameters * (captured / self.capture_tflops + generated / decode_tflops) / 3600


ASSUMED = Rates(device="an A100", is_gpu=True, capture_tflops=120, decode_tflops=10)
_LIST = TypeAdapter(list[Rates])


def rates_file() -> Path:
    if chosen := os.environ.get("CTXQ_RATES"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ctxq", "rates.json")


def keep_rates(rates: Rates) -> None:
    others = [one for one in _measured() if one.device != rates.device]
    write_atomically(rates_file(), _LIST.dump_json([rates, *others], indent=1))


def rates_for(remote: Remote | None) -> Rates:
    """Returns the latest rates of the device on which a study would run. A cluster's is any GPU measured here."""
    measured = _measured()
    if isinstance(remote, GceSettings):
        measured = [one for one in measured if "A100" in one.device]
    elif remote:
        measured = [one for one in measured if one.is_gpu == remote.has_gpus]
    elif measured:
        device = local_device().name
        measured = [one for one in measured if one.device == device]
    return measured[0] if measured else ASSUMED


def _measured() -> list[Rates]:
    try:
        return _LIST.validate_json(rates_file().read_bytes())
    except OSError, ValidationError:  # it is only a cache
        return []
