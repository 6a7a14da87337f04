"""Name this machine's device without torch, which takes seconds to import."""

import os
import socket
import subprocess
from dataclasses import dataclass
from importlib import metadata


@dataclass(frozen=True)
class Device:
    name: str
    is_gpu: bool


def local_device() -> Device:
    """Returns the device that torch would take, as far as the driver and torch's version can tell."""
    card = installed_card()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if card and not hidden and not metadata.version("torch").endswith("+cpu"):
        return Device(card, is_gpu=True)
    return Device(f"the CPU of {socket.gethostname()}", is_gpu=False)


def installed_card() -> str | None:
    """Returns the name of the first GPU that the driver knows, whether or not torch can use it."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
    except OSError, subprocess.SubprocessError:
        return None
    return names.strip().partition("\n")[0] or None
